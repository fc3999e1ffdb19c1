//! How a scope's last instance ended: what its user is told, and how long the next start waits.

use std::time::Duration;

use tokio::time::Instant;

use super::instance::Instance;
use super::{Requester, Scope, Server};
use crate::wire::Failure;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// An instance that lived this long was not in a crash loop.
const STABLE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Trouble {
    /// Failures in a row.
    pub streak: u32,
    pub pause: Option<(Instant, Failure)>,
    pub lost: Option<&'static str>,
}

/// Why an instance left against its user's will.
pub enum Loss {
    Evicted,
    Crashed(Failure),
    NeverStarted(Failure),
}

impl Server {
    pub(super) fn remember(&self, instance: &Instance, key: Scope, loss: Loss) {
        let proven = instance.proven.load(std::sync::atomic::Ordering::Relaxed);
        let before = self.pool.troubles.get(&key).filter(|_| !proven && instance.born.elapsed() < STABLE);
        let mut trouble = Trouble {
            streak: before.map_or(0, |before| before.streak),
            pause: None,
            lost: instance.tenancy.lock().lost,
        };
        let (how, failure, free_failures) = match loss {
            Loss::Evicted => (Some("was stopped to make room for others"), None, 0),
            Loss::Crashed(failure) => {
                (Some(if self.origin.is_some() { "lost its session" } else { "crashed" }), Some(failure), 2)
            }
            Loss::NeverStarted(failure) => (None, Some(failure).filter(Self::is_sickness), 0),
        };
        if key.owner.is_some() && self.is_per_user() {
            trouble.lost = how.or(trouble.lost);
        }
        if let Some(failure) = failure {
            self.health.note(Some(&failure));
            trouble.streak = trouble.streak.saturating_add(1);
            // Trying an HTTP server costs little, so its recovery is noticed soon.
            let most_doublings = if self.origin.is_some() { 2 } else { 7 };
            trouble.pause = trouble.streak.checked_sub(free_failures + 1).map(|doublings| {
                let failure = Failure { message: format!("{failure}; backing off before the next start"), ..failure };
                (Instant::now() + FIRST_BACKOFF * (1 << doublings.min(most_doublings)), failure)
            });
        }
        self.pool.troubles.insert(key, trouble);
    }

    /// Has `from`'s next tool result say that their instance was lost, elsewhere.
    pub(super) fn note_loss(&self, from: &Requester, how: &'static str) {
        if let Some(key) = self.key(self.era(), from).ok().filter(|_| self.is_per_user()) {
            self.pool.troubles.insert(key, Trouble { lost: Some(how), ..Trouble::default() });
        }
    }

    pub(super) fn is_sickness(failure: &Failure) -> bool {
        failure.code.fault() == crate::wire::Fault::Server
    }
}

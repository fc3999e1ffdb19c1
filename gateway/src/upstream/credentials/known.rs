//! This replica's memory of users' stored accounts, and what follows when one changes.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use http::HeaderValue;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::record::{Owner, Record};
use super::setback::Setback;
use crate::identity::{Caller, Digest};
use crate::upstream::Server;
use crate::wire::Failure;

/// How long a connected account is used before the store is asked again, should news of a change have been lost.
const RECHECK: Duration = Duration::from_secs(5);
/// How long calls under a replaced credential get to end by themselves.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Slot {
    pub known: ArcSwapOption<Known>,
    /// Held from a reading or writing of the store until `known` has its result, so that none overtakes another.
    pub turn: Mutex<Setback>,
}

pub struct Known {
    pub record: Option<Record>,
    pub header: Option<HeaderValue>,
    read: Instant,
}

impl Known {
    pub fn id(&self) -> Option<Digest> {
        self.record.as_ref().map(|record| record.id)
    }
}

impl Server {
    pub(super) fn slot(&self, owner: Owner) -> Arc<Slot> {
        let made = || Ok::<_, !>(Arc::default());
        let Ok(slot) = self.credentials().accounts.get_or_insert_with(&owner.user, made);
        slot
    }

    pub(super) async fn known(self: &Arc<Self>, caller: &Caller) -> Result<Arc<Known>, Failure> {
        self.known_if(caller, |_| true).await
    }

    /// From memory if that is recent and `will_do`, or if the store is away.
    pub(super) async fn known_if(
        self: &Arc<Self>,
        caller: &Caller,
        will_do: fn(&Known) -> bool,
    ) -> Result<Arc<Known>, Failure> {
        let owner = Owner::of(caller);
        let slot = self.slot(owner);
        let is_recent = |known: &Known| known.read.elapsed() < RECHECK || slot.turn.try_lock().is_err();
        match slot.known.load_full() {
            Some(known) if will_do(&known) && is_recent(&known) => Ok(known),
            cached => self.reload(owner).boxed().await.or_else(|failure| cached.ok_or(failure)),
        }
    }

    pub(super) async fn reload(self: &Arc<Self>, owner: Owner) -> Result<Arc<Known>, Failure> {
        self.change(owner, |_| false).await
    }

    /// [`Self::edit_record`], with memory kept in step.
    pub(super) async fn change(
        self: &Arc<Self>,
        owner: Owner,
        edit: impl FnMut(&mut Option<Record>) -> bool,
    ) -> Result<Arc<Known>, Failure> {
        let slot = self.slot(owner);
        let _turn = slot.turn.lock().await;
        Ok(self.learn(owner, &slot, self.edit_record(owner, edit).await?))
    }

    /// Call it with the slot's turn held.
    pub(super) fn learn(self: &Arc<Self>, owner: Owner, slot: &Slot, mut record: Option<Record>) -> Arc<Known> {
        let before = slot.known.load_full();
        if let (Some(ours), Some(stored)) = (before.as_ref().and_then(|known| known.record.as_ref()), &mut record)
            && ours.id == stored.id
            && ours.serial > stored.serial
        {
            // Our last refresh is yet to be written.
            *stored = ours.clone();
        }
        let header = record.as_ref().and_then(|record| self.credentials().auth.header_value(&record.secret));
        let known = Arc::new(Known { record, header, read: Instant::now() });
        if before.is_some_and(|before| before.id().is_some() && before.id() != known.id()) {
            self.dismiss_instances(owner);
        }
        slot.known.store(Some(known.clone()));
        known
    }

    fn dismiss_instances(self: &Arc<Self>, owner: Owner) {
        for instance in self.instances().into_iter().filter(|instance| instance.user() == owner.user) {
            tokio::spawn(async move {
                let began = Instant::now();
                while instance.is_held() && began.elapsed() < GRACE {
                    sleep(POLL).await;
                }
                instance.server.withdraw(&instance, None);
            });
        }
    }
}

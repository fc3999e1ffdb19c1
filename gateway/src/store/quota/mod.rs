//! Counts calls against rate limits: in memory on one node, in Redis for several.

mod lasting;
mod rate;
mod shared;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use self::rate::Level;
pub use self::rate::Rate;
use super::records::Records;
use crate::identity::Digest;

/// How often counts go to disk on one node, and so how much a crash can forget.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const CONCURRENT_SAVES: usize = 256;

#[derive(Clone)]
pub struct Quotas(Arc<Inner>);

struct Inner {
    records: Arc<Records>,
    counters: Mutex<Counters>,
    /// The counters that the store may not be up to date with. A task runs while this is `Some`.
    unsettled: Mutex<Option<Vec<Quota>>>,
    settling: tokio::sync::Mutex<()>,
    replicas: AtomicUsize,
}

#[derive(Default)]
struct Counters {
    by_key: HashMap<Digest, Arc<Counter>>,
    prune_at: usize,
}

/// One limit, and the count that it applies to.
#[derive(Clone)]
pub struct Quota {
    rate: Rate,
    counter: Arc<Counter>,
}

struct Counter {
    tenant: Digest,
    key: Digest,
    is_calendar: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With Redis, what it last reported, and what has been admitted without it since.
    level: Level,
    loaded: bool,
    unsettled: bool,
    shared: Option<Box<shared::Standing>>,
}

/// The limit that refused a call, by its position among those given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spent {
    pub index: usize,
    pub wait: Duration,
}

/// A locked counter, with its quota and that quota's position.
type Locked<'a> = (usize, &'a Quota, MutexGuard<'a, State>);

impl Quotas {
    pub(super) fn new(records: Arc<Records>) -> Self {
        let (counters, unsettled, settling) = Default::default();
        Self(Arc::new(Inner { records, counters, unsettled, settling, replicas: AtomicUsize::new(1) }))
    }

    /// Equal keys share one count across reloads and replicas. This takes a global lock, so keep the result.
    pub fn quota(&self, tenant: Digest, key: Digest, rate: Rate) -> Quota {
        let kind = match rate {
            Rate::Even { .. } => "even",
            Rate::Daily(_) => "day",
            Rate::Monthly(_) => "month",
        };
        let key = Digest::of(&[tenant.as_ref(), key.as_ref(), kind.as_bytes()]);
        let counters = &mut *self.0.counters.lock();
        if counters.by_key.len() >= counters.prune_at {
            let now = now();
            // A calendar count can be read back from the store.
            counters.by_key.retain(|_, counter| {
                Arc::strong_count(counter) > 1 || !counter.is_calendar && counter.state.lock().level.ends > now
            });
            counters.prune_at = 2 * counters.by_key.len() + 1024;
        }
        let new = || Arc::new(Counter { tenant, key, is_calendar: rate.refill().is_none(), state: Mutex::default() });
        Quota { rate, counter: counters.by_key.entry(key).or_insert_with(new).clone() }
    }

    /// Counts one call against all of `quotas`, which belong to one tenant, or against none.
    pub async fn take(&self, quotas: &[&Quota]) -> Result<(), Spent> {
        if let Some(redis) = self.0.records.backend.redis() {
            return shared::take(self, redis, quotas).await;
        }
        for quota in quotas {
            lasting::load(&self.0.records, quota).await;
        }
        let mut locked = lock(quotas);
        count(&mut locked, 1.0)?;
        for (_, quota, state) in locked.iter_mut().filter(|(_, quota, _)| quota.counter.is_calendar) {
            self.settle_later(quota, state);
        }
        Ok(())
    }

    /// Takes back a call that was counted but never sent.
    pub fn refund(&self, quotas: &[&Quota]) {
        let is_shared = self.0.records.backend.redis().is_some();
        for (_, quota, mut state) in lock(quotas) {
            if is_shared {
                shared::refund(quota.rate, &mut state, self.replicas());
            } else {
                state.level.advance(quota.rate, now()).add(quota.rate, -1.0);
            }
            if is_shared || quota.counter.is_calendar {
                self.settle_later(quota, &mut state);
            }
        }
    }

    /// How many calls would be admitted now.
    pub async fn remaining(&self, quota: &Quota) -> u64 {
        match self.0.records.backend.redis() {
            Some(redis) => shared::refresh(self, redis, quota).await,
            None => lasting::load(&self.0.records, quota).await,
        }
        quota.counter.state.lock().level.advance(quota.rate, now()).remaining(quota.rate)
    }

    pub(super) fn set_replicas(&self, count: usize) {
        self.0.replicas.store(count.max(1), Ordering::Relaxed);
    }

    pub(super) async fn close(&self) {
        self.settle(true).await;
    }

    fn replicas(&self) -> f64 {
        self.0.replicas.load(Ordering::Relaxed) as f64
    }

    fn settle_later(&self, quota: &Quota, state: &mut State) {
        if std::mem::replace(&mut state.unsettled, true) {
            return;
        }
        let mut unsettled = self.0.unsettled.lock();
        if unsettled.is_none()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.clone().keep_settling());
        }
        unsettled.get_or_insert_default().push(quota.clone());
    }

    async fn keep_settling(self) {
        let interval = self.0.records.backend.redis().map_or(SAVE_INTERVAL, |_| shared::LEASE);
        while self.0.unsettled.lock().take_if(|quotas| quotas.is_empty()).is_none() {
            tokio::time::sleep(interval).await;
            self.settle(false).await;
        }
    }

    async fn settle(&self, closing: bool) {
        let _turn = self.0.settling.lock().await;
        let redis = self.0.records.backend.redis();
        if redis.is_some_and(|redis| !redis.is_up()) {
            return;
        }
        let quotas = self.0.unsettled.lock().as_mut().map(std::mem::take).unwrap_or_default();
        let settle = |quota: Quota| async move {
            quota.counter.state.lock().unsettled = false;
            match redis {
                Some(redis) => shared::settle(self, redis, &quota, closing).await,
                None => lasting::save(&self.0.records, &quota).await,
            }
        };
        futures_util::stream::iter(quotas).for_each_concurrent(CONCURRENT_SAVES, settle).await;
    }
}

/// Locks in the order of the keys, so that two calls never wait for each other.
fn lock<'a>(quotas: &[&'a Quota]) -> SmallVec<Locked<'a>, 4> {
    let mut ordered: SmallVec<_, 4> = quotas.iter().copied().enumerate().collect();
    // Of two limits on one count, the tighter decides.
    ordered.sort_by_key(|(_, quota)| (quota.counter.key, quota.rate.capacity() as u64));
    ordered.dedup_by_key(|(_, quota)| quota.counter.key);
    ordered.into_iter().map(|(index, quota)| (index, quota, quota.counter.state.lock())).collect()
}

/// Counts a call `weight` times in memory, or names the limit with the longest wait.
fn count(locked: &mut [Locked<'_>], weight: f64) -> Result<(), Spent> {
    let now = now();
    let refusals = locked.iter_mut().filter_map(|(index, quota, state)| {
        Some(Spent { index: *index, wait: state.level.advance(quota.rate, now).wait(quota.rate, weight)? })
    });
    if let Some(spent) = refusals.max_by_key(|spent| spent.wait) {
        return Err(spent);
    }
    locked.iter_mut().for_each(|(_, quota, state)| state.level.add(quota.rate, weight));
    Ok(())
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().map_or(0.0, |since| since.as_secs_f64())
}

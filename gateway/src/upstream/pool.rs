//! A server's instances by scope: finding one, starting one, and taking one out of service.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::connection::Connection;
use super::instance::{Held, Instance, Tenancy, Use};
use super::trouble::{Loss, Trouble};
use super::{Requester, Scope, Server, start};
use crate::config::{Era, Isolation};
use crate::wire::{Code, Failure};

/// Spares for other profiles than the latest few are stopped.
const MAX_SPARES: usize = 2;
/// How many scopes' troubles are remembered.
const REMEMBERED: usize = 10_000;

pub type Ready = SetOnce<Result<Arc<Connection>, Failure>>;

pub struct Pool {
    slots: RwLock<HashMap<Scope, Slot>>,
    pub troubles: quick_cache::sync::Cache<Scope, Trouble>,
}

impl Default for Pool {
    fn default() -> Self {
        Self { slots: RwLock::default(), troubles: quick_cache::sync::Cache::new(REMEMBERED) }
    }
}

struct Slot {
    instance: Arc<Instance>,
    ready: Arc<Ready>,
}

impl Server {
    /// The scope of the instance that serves `from`, if the server is of this era.
    pub(super) fn key(&self, era: Option<Era>, from: &Requester) -> Result<Scope, Failure> {
        let scope = self.scope_in(era, from)?;
        Ok(if era == Some(Era::Modern) { scope.any_profile() } else { scope })
    }

    pub(super) async fn acquire(self: &Arc<Self>, from: &Requester) -> Result<Held, Failure> {
        // A start can show that the era, and so the key, was wrong.
        for _ in 0..3 {
            let era = self.era();
            let key = self.key(era, from)?;
            let found = self.pool.slots.read().get(&key).map(|slot| (Use::of(&slot.instance), slot.ready.clone()));
            let (in_use, ready) = match found {
                Some(found) => found,
                None => self.fill(era, key, from)?,
            };
            let was_ready = ready.initialized();
            let connection = ready.wait().await.clone()?;
            let actual = Some(if connection.is_modern() { Era::Modern } else { Era::Legacy });
            let fits = || Ok::<_, Failure>(self.key(actual, from)? == connection.instance.scope());
            if (was_ready && actual == era) || fits()? {
                return Ok(Held::new(connection, in_use));
            }
            if was_ready {
                self.withdraw(&connection.instance, None);
            }
        }
        Err(self.failure(Code::ServerFault, "keeps changing its era; pin it with `era`"))
    }

    pub(super) fn running(&self, from: &Requester) -> Result<Option<Arc<Connection>>, Failure> {
        let key = self.key(self.era(), from)?;
        Ok(self.pool.slots.read().get(&key).and_then(|slot| slot.ready.get()?.clone().ok()))
    }

    pub(super) fn instances(&self) -> Vec<Arc<Instance>> {
        self.pool.slots.read().values().map(|slot| slot.instance.clone()).collect()
    }

    pub(super) fn instance_count(&self) -> usize {
        self.pool.slots.read().len()
    }

    /// Gives `key` an instance: one that came meanwhile, a spare, or a new one.
    fn fill(self: &Arc<Self>, era: Option<Era>, key: Scope, from: &Requester) -> Result<(Use, Arc<Ready>), Failure> {
        let mut slots = self.pool.slots.write();
        if !slots.contains_key(&key) {
            let trouble = self.pool.troubles.get(&key).unwrap_or_default();
            if let Some((until, failure)) = trouble.pause.filter(|(until, _)| *until > Instant::now()) {
                return Err(failure.may_have_run(false).retry_after(until - Instant::now()));
            }
            let spare_key = key.common().filter(|_| key.owner.is_some());
            let adopted = spare_key
                .as_ref()
                .filter(|spare| slots.get(spare).is_some_and(|slot| self.adopt(slot, &key, from, trouble.lost)));
            let slot = adopted.and_then(|spare| slots.remove(spare)).unwrap_or_else(|| {
                let spare = key.owner.is_none() && self.is_isolated(era);
                self.launch(Tenancy {
                    scope: key.clone(),
                    from: from.clone(),
                    spare,
                    scratch: None,
                    lost: trouble.lost,
                })
            });
            if trouble.lost.is_some() {
                self.pool.troubles.insert(key.clone(), Trouble { streak: trouble.streak, ..Trouble::default() });
            }
            slots.insert(key.clone(), slot);
            if let Some(scope) = spare_key.filter(|spare| self.keeps_spare() && !slots.contains_key(spare)) {
                let from = Requester::nobody(scope.profile.clone());
                slots.insert(
                    scope.clone(),
                    self.launch(Tenancy { scope, from, spare: true, scratch: None, lost: None }),
                );
            }
        }
        let slot = &slots[&key];
        Ok((Use::of(&slot.instance), slot.ready.clone()))
    }

    pub(super) fn keeps_spare(&self) -> bool {
        self.config.warm_spare && !self.retired.is_cancelled()
    }

    fn launch(self: &Arc<Self>, tenancy: Tenancy) -> Slot {
        let slot = Slot { instance: Instance::new(self, tenancy), ready: Arc::default() };
        tokio::spawn(start::supervise(slot.instance.clone(), slot.ready.clone()));
        slot
    }

    /// A spare that is still being listed stays nobody's, because what it lists goes to everyone.
    fn adopt(&self, slot: &Slot, key: &Scope, from: &Requester, lost: Option<&'static str>) -> bool {
        let mut tenancy = slot.instance.tenancy.lock();
        let alive =
            slot.ready.get().is_some_and(|ready| ready.as_ref().is_ok_and(|connection| !connection.inbox.is_closed()));
        if !tenancy.spare || !alive || slot.instance.is_held() {
            return false;
        }
        if let (Some(scratch), Some(owner)) = (&mut tenancy.scratch, key.owner)
            && !self.is_passing(from)
            && !self.upstream.folders.adopt(scratch, self.name(), Some(from.tenant()), owner)
        {
            return false;
        }
        slot.instance.hand_over(&mut tenancy, key.clone(), from, lost);
        true
    }

    /// Whether `from`'s instance, and so its folder, ends with its session.
    pub(super) fn is_passing(&self, from: &Requester) -> bool {
        self.config.isolation == Isolation::Session && from.session.is_some()
    }

    /// Files a new instance under the key that its era gives it; false if another holds that key already.
    pub(super) fn settle(&self, instance: &Arc<Instance>, era: Era) -> bool {
        self.health.started(era);
        let mut slots = self.pool.slots.write();
        let mut tenancy = instance.tenancy.lock();
        let Ok(key) = self.key(Some(era), &tenancy.from) else { return false };
        if key != tenancy.scope {
            if slots.contains_key(&key) || instance.withdrawn.is_cancelled() {
                return false;
            }
            let moved = slots.remove(&tenancy.scope);
            slots.extend(moved.map(|slot| (key.clone(), slot)));
        }
        tenancy.spare = key.owner.is_none() && self.is_isolated(Some(era));
        tenancy.scope = key;
        true
    }

    /// Stops the oldest idle spares, so that hosts' many profiles do not each keep one.
    pub(super) fn trim_spares(&self) {
        let mut spares = self.instances();
        spares.retain(|instance| instance.is_spare());
        spares.sort_by_key(|spare| std::cmp::Reverse(spare.born));
        for spare in spares.iter().skip(MAX_SPARES) {
            self.withdraw_if(spare, None, || spare.is_spare() && !spare.is_held());
        }
    }

    /// Takes an instance out of service, after which its supervisor stops it.
    pub(super) fn withdraw(&self, instance: &Arc<Instance>, loss: Option<Loss>) -> bool {
        self.withdraw_if(instance, loss, || true)
    }

    /// `still` is checked while no call can take the instance.
    pub(super) fn withdraw_if(
        &self,
        instance: &Arc<Instance>,
        loss: Option<Loss>,
        still: impl FnOnce() -> bool,
    ) -> bool {
        let mut slots = self.pool.slots.write();
        if instance.withdrawn.is_cancelled() || !still() {
            return false;
        }
        let key = instance.scope();
        slots.remove(&key);
        match loss {
            Some(loss) => self.remember(instance, key, loss),
            None => drop(self.pool.troubles.remove(&key)),
        }
        instance.withdrawn.cancel();
        true
    }
}

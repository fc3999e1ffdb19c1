//! Whether there is room for another instance, and whose idle one makes way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::instance::Instance;
use super::trouble::Loss;
use crate::identity::Digest;
use crate::process;
use crate::wire::{Code, Failure};

/// What a process that has only just started is expected to grow by.
const YOUNG_GROWTH: u64 = 64 << 20;
const YOUNG: Duration = Duration::from_secs(2);

/// Every instance that was admitted and has not stopped, by server name.
#[derive(Default)]
pub struct Census(Mutex<State>);

#[derive(Default)]
struct State {
    servers: HashMap<String, HashMap<usize, Arc<Instance>>>,
    closed: bool,
}

/// An instance's place in the census.
pub struct Place(Arc<Instance>);

/// A limit that is reached, and the instances that count against it.
struct Full {
    setting: String,
    crowd: Vec<Arc<Instance>>,
}

impl Census {
    pub async fn admit(&self, instance: &Arc<Instance>) -> Result<Place, Failure> {
        loop {
            let leaving = {
                let mut state = self.0.lock();
                if state.closed {
                    return Err(Failure::new(Code::Overloaded, "the gateway is shutting down"));
                }
                let Some(Full { setting, crowd }) = state.full(instance) else {
                    let own = state.servers.entry(instance.server.name().to_owned()).or_default();
                    own.insert(Arc::as_ptr(instance).addr(), instance.clone());
                    return Ok(Place(instance.clone()));
                };
                make_room(instance, crowd).ok_or_else(|| {
                    instance.server.failure(Code::Overloaded, format!("has no room for another instance ({setting})"))
                })?
            };
            leaving.stopped.cancelled().await;
        }
    }

    /// Stops the instances that `doomed` picks, and waits until they are gone.
    pub async fn stop(&self, doomed: impl Fn(&Arc<Instance>) -> bool) {
        let all: Vec<_> = self.0.lock().servers.values().flat_map(HashMap::values).cloned().collect();
        let doomed: Vec<_> = all.into_iter().filter(doomed).collect();
        for instance in &doomed {
            instance.server.withdraw(instance, None);
        }
        for instance in doomed {
            instance.stopped.cancelled().await;
        }
    }

    pub async fn stop_all(&self) {
        self.0.lock().closed = true;
        self.stop(|_| true).await;
    }
}

impl State {
    fn full(&self, instance: &Instance) -> Option<Full> {
        let server = &instance.server;
        let settings = server.upstream.settings.load();
        let limits = &settings.limits;
        let own = || self.servers.get(server.name()).into_iter().flat_map(HashMap::values);
        let own_count = self.servers.get(server.name()).map_or(0, HashMap::len);
        let full = |setting: String, crowd: Vec<_>| Some(Full { setting, crowd });
        if server.config.max_instances.is_some_and(|most| own_count >= most) {
            return full(format!("servers.{}.max_instances", server.name()), own().cloned().collect());
        }
        if server.origin.is_some() {
            let crowded = own_count >= limits.sessions_per_server;
            return if crowded { full("limits.sessions_per_server".into(), own().cloned().collect()) } else { None };
        }
        let programs =
            self.servers.values().filter(|own| own.values().next().is_some_and(|one| one.server.origin.is_none()));
        let processes: Vec<_> = programs.flat_map(HashMap::values).cloned().collect();
        // The last tenth is kept from a tenant that holds most of the rest, so that others can still start.
        let tenant = instance.tenant();
        let dominant = || processes.iter().filter(|other| other.tenant() == tenant).count() > limits.processes / 2;
        let reserved = if settings.several_tenants && dominant() { limits.processes / 10 } else { 0 };
        if processes.len() + reserved >= limits.processes {
            return full("limits.processes".into(), processes);
        }
        let growth = processes.iter().filter(|other| other.born.elapsed() < YOUNG).count() as u64 * YOUNG_GROWTH;
        let short = process::memory_available().is_some_and(|left| left < limits.min_free_memory as u64 + growth);
        // With no process to stop, refusing would leave a small machine serving nothing at all.
        if short && !processes.is_empty() { full("limits.min_free_memory".into(), processes) } else { None }
    }
}

/// An instance that is leaving, or that was idle and now is.
fn make_room(newcomer: &Instance, crowd: Vec<Arc<Instance>>) -> Option<Arc<Instance>> {
    if let Some(leaving) = crowd.iter().find(|other| other.withdrawn.is_cancelled()) {
        return Some(leaving.clone());
    }
    let (user, tenant) = (newcomer.user(), newcomer.tenant());
    let mut held = HashMap::<Digest, usize>::from([(tenant, 0)]);
    crowd.iter().for_each(|other| *held.entry(other.tenant()).or_default() += 1);
    // A spare that nobody is waiting for displaces nobody.
    let wanted = newcomer.is_held();
    let rank = |other: &Instance| match other.tenant() {
        _ if !wanted => None,
        _ if other.is_spare() => Some(0),
        _ if other.user() == user && other.is_private() => Some(1),
        theirs if theirs == tenant && other.scope().owner.is_some() => Some(2),
        theirs if held.get(&theirs).is_some_and(|held_by_them| held_by_them * held.len() > crowd.len()) => Some(3),
        _ => None,
    };
    let mut idle: Vec<_> = crowd.iter().filter_map(|other| Some((rank(other)?, other.idle_for()?, other))).collect();
    idle.sort_by_key(|(rank, idle_for, _)| (*rank, std::cmp::Reverse(*idle_for)));
    let evict =
        |other: &&Arc<Instance>| other.server.withdraw_if(other, Some(Loss::Evicted), || other.idle_for().is_some());
    idle.into_iter().map(|(.., other)| other).find(evict).cloned()
}

impl Drop for Place {
    fn drop(&mut self) {
        let server = &self.0.server;
        let mut state = server.upstream.census.0.lock();
        let Some(own) = state.servers.get_mut(server.name()) else { return };
        own.remove(&Arc::as_ptr(&self.0).addr());
        if own.is_empty() {
            state.servers.remove(server.name());
        }
    }
}

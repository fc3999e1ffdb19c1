//! Which replica owns an instance. A lease names a replica and is good for as long as that one lives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Cluster;
use super::op::Op;
use super::peer::Reach;
use crate::identity::Digest;
use crate::store;
use crate::upstream::Server;
use crate::wire::Raw;

const SPACE: &str = "leases";
const FORMAT: u32 = 1;
/// Only so that the store forgets a dead replica's leases.
const TTL: Duration = Duration::from_hours(3);
/// A lease with no instance is given up after one or two of these.
const RENEWAL: Duration = Duration::from_hours(1);
const KNOWN: usize = 100_000;
const MAX_UNUSED: usize = 100_000;

/// A server's name, and the owner of one of its instances.
pub type Key = (String, Digest);

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    replica: Digest,
}

pub struct Leases {
    /// Ours, each with whether it was used since the last renewal.
    held: RwLock<HashMap<Key, AtomicBool>>,
    /// Others', as far as we know. The owner itself tells us when we are wrong. Tunnels have no owner in their key.
    pub known: Cache<(String, Option<Digest>), Digest>,
    /// The store may have lost ours, or never have had them.
    in_doubt: AtomicBool,
}

impl Default for Leases {
    fn default() -> Self {
        Self { held: RwLock::default(), known: Cache::new(KNOWN), in_doubt: AtomicBool::new(false) }
    }
}

impl Leases {
    pub fn is_held(&self, key: &Key) -> bool {
        self.held.read().get(key).inspect(|used| used.store(true, Ordering::Relaxed)).is_some()
    }

    pub fn doubt(&self) {
        self.in_doubt.store(true, Ordering::Relaxed);
    }
}

pub enum Claim {
    Ours { taken_over: bool },
    Theirs(Digest),
}

impl Cluster {
    pub(super) fn holds(&self, server: &Server, owner: Option<Digest>) -> bool {
        !self.left.is_cancelled()
            && owner.map_or_else(
                || server.tunnel.current().is_some(),
                |owner| self.leases.is_held(&(server.name().to_owned(), owner)),
            )
    }

    /// The replica that says that it has this instance or tunnel.
    pub(super) async fn ask_around(&self, server: &str, owner: Option<Digest>) -> Option<Digest> {
        let answers = self.ask_all::<bool>(&Op::Holds { server: server.to_owned(), owner }).await;
        answers.into_iter().find(|(_, holds)| *holds).map(|(replica, _)| replica)
    }

    /// Takes the lease unless a live replica has it; `disowned_by` has told us that it does not.
    pub(super) async fn claim(&self, key: &Key, disowned_by: Option<Digest>) -> Claim {
        let claim = match self.claim_in_store(key, disowned_by).await {
            Ok(claim) => claim,
            Err(_) => {
                self.leases.doubt();
                self.ask_around(&key.0, Some(key.1))
                    .await
                    .map_or(Claim::Ours { taken_over: disowned_by.is_some() }, Claim::Theirs)
            }
        };
        if matches!(claim, Claim::Ours { .. }) {
            self.leases.held.write().insert(key.clone(), AtomicBool::new(true));
        }
        claim
    }

    /// Whoever asks next is told that we do not have it, and takes it.
    pub(super) fn release(&self, key: &Key) {
        self.leases.held.write().remove(key);
    }

    async fn claim_in_store(&self, key: &Key, disowned_by: Option<Digest>) -> store::Result<Claim> {
        let name = name(key);
        loop {
            let stored = self.store.get(SPACE, &name).await?;
            let holder = stored.as_deref().and_then(holder);
            match holder {
                Some(holder) if holder == self.id => return Ok(Claim::Ours { taken_over: false }),
                Some(holder) if Some(holder) != disowned_by && !matches!(self.reach(holder).await, Reach::Dead) => {
                    return Ok(Claim::Theirs(holder));
                }
                // A store that has just come back may not yet have been told again who holds what.
                None if self.leases.in_doubt.load(Ordering::Relaxed) => {
                    if let Some(holder) = self.ask_around(&key.0, Some(key.1)).await {
                        return Ok(Claim::Theirs(holder));
                    }
                }
                _ => {}
            }
            if self.store.swap(SPACE, &name, stored.as_deref(), Some(self.record().bytes()), Some(TTL)).await? {
                return Ok(Claim::Ours { taken_over: holder.is_some() });
            }
        }
    }

    pub(super) async fn keep_leases(self: Arc<Self>) {
        let mut renewed = Instant::now();
        while self.left.run_until_cancelled(sleep(Duration::from_secs(1))).await.is_some() {
            let is_crowded = self.leases.held.read().len() > MAX_UNUSED && renewed.elapsed() > RENEWAL / 60;
            let is_due = renewed.elapsed() >= RENEWAL || is_crowded;
            if !(is_due || self.leases.in_doubt.load(Ordering::Relaxed)) || !self.store.is_up() {
                continue;
            }
            if is_due {
                renewed = Instant::now();
                self.give_up_unused().await;
            }
            let is_sure = self.renew().await.is_ok();
            self.leases.in_doubt.store(!is_sure, Ordering::Relaxed);
        }
    }

    async fn give_up_unused(&self) {
        let running: foldhash::HashSet<Key> = self
            .upstream
            .current_servers()
            .iter()
            .flat_map(|server| {
                server
                    .instances()
                    .into_iter()
                    .filter_map(|instance| Some((server.name().to_owned(), instance.scope().owner?)))
            })
            .collect();
        let is_unused = |key: &Key, used: &mut AtomicBool| !std::mem::take(used.get_mut()) && !running.contains(key);
        let unused: Vec<_> = self.leases.held.write().extract_if(is_unused).collect();
        for (key, _) in unused {
            self.store.swap(SPACE, &name(&key), Some(self.record().bytes()), None, None).await.ok();
        }
    }

    /// Where another replica took a lease while we could not be heard, it stays with that one.
    async fn renew(&self) -> store::Result<()> {
        let keys: Vec<Key> = self.leases.held.read().keys().cloned().collect();
        for key in keys {
            let stored = self.store.get(SPACE, &name(&key)).await?;
            let rival = stored.as_deref().and_then(holder).filter(|holder| *holder != self.id);
            if rival.is_some() && self.ask_around(&key.0, Some(key.1)).await == rival {
                self.release(&key);
            } else {
                self.store.swap(SPACE, &name(&key), stored.as_deref(), Some(self.record().bytes()), Some(TTL)).await?;
            }
        }
        Ok(())
    }

    fn record(&self) -> Raw {
        Raw::of(&Record { format: FORMAT, replica: self.id })
    }
}

fn name((server, owner): &Key) -> String {
    format!("{server}/{owner}")
}

fn holder(stored: &[u8]) -> Option<Digest> {
    serde_json::from_slice::<Record>(stored).ok().map(|record| record.replica)
}

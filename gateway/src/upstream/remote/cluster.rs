//! The other replicas: finding them through the store, asking them, and leaving them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::leases::Leases;
use super::op::{self, Op};
use super::peer::{Peer, Reach};
use super::serve::Role;
use crate::identity::Digest;
use crate::link::{Link, batched, tls};
use crate::net;
use crate::store::Store;
use crate::upstream::{Questions, Upstream};
use crate::wire::{Message, Reply};

const SPACE: &str = "replicas";
const FORMAT: u32 = 1;
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A replica that neither answers us nor renews its record for this long is dead.
pub const LIFETIME: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 256;

type Listener = dyn Fn(serde_json::Value) -> BoxFuture<'static, ()> + Send + Sync;

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    format: u32,
    /// New at every start, so that no lease outlives the process that took it.
    pub id: Digest,
    pub address: String,
    draining: bool,
}

pub struct Cluster {
    pub(super) upstream: Arc<Upstream>,
    pub(super) store: Store,
    pub(super) leases: Leases,
    pub(super) id: Digest,
    pub(super) address: String,
    /// Calls that we serve for other replicas: those that began before the drain, and all of them.
    pub(super) early_calls: TaskTracker,
    pub(super) calls: TaskTracker,
    draining: AtomicBool,
    /// Cancelled when we give up all that we own.
    pub(super) left: CancellationToken,
    pub(super) keys: tls::Keys,
    peers: RwLock<HashMap<Digest, Arc<Peer>>>,
    listener: OnceLock<Box<Listener>>,
}

impl Cluster {
    /// Returns once every replica that answers knows of us.
    pub async fn join(
        upstream: &Arc<Upstream>,
        store: &Store,
        listener: TcpListener,
        address: String,
    ) -> Result<Arc<Self>, String> {
        let cluster = Arc::new(Self {
            upstream: upstream.clone(),
            store: store.clone(),
            leases: Leases::default(),
            id: Digest::random(),
            address,
            early_calls: TaskTracker::new(),
            calls: TaskTracker::new(),
            draining: AtomicBool::new(false),
            left: CancellationToken::new(),
            keys: tls::Keys::derive(store.sealer())
                .map_err(|error| format!("cannot make the keys for other replicas: {error}"))?,
            peers: RwLock::default(),
            listener: OnceLock::new(),
        });
        upstream.questions.set_tag(cluster.id.to_string());
        upstream.cluster.get_or_init(|| cluster.clone());
        tokio::spawn(cluster.clone().accept(listener));
        // The second look follows our own record, so of two replicas that start together one finds the other.
        cluster.beat().await;
        cluster.beat().await;
        cluster.greet_all().await;
        tokio::spawn(cluster.clone().keep_beating());
        tokio::spawn(cluster.clone().keep_leases());
        Ok(cluster)
    }

    /// From now on we take no new lease, and give up each that is idle when it is next asked for.
    pub async fn begin_drain(self: &Arc<Self>) {
        self.draining.store(true, Ordering::Relaxed);
        self.greet_all().await;
    }

    /// Gives up all that we own. Calls that are running or parked here go on.
    pub async fn leave(&self) {
        self.left.cancel();
        self.store.delete(SPACE, &self.id.to_string()).await.ok();
    }

    /// Returns once no replica can still send us a call, which our exit would leave in doubt.
    pub async fn say_goodbye(&self) {
        self.ask_all::<()>(&Op::Goodbye { replica: self.id }).await;
    }

    /// Opens no more channels to a replica that is about to exit, and lets those that are open end.
    pub(super) async fn part_with(&self, replica: Digest) {
        let Some(peer) = self.peer(replica) else { return };
        peer.gone.store(true, Ordering::Relaxed);
        if let Some(link) = peer.link.swap(None) {
            // Its answer follows those to all the calls that were on their way.
            self.upstream.ask::<Digest>(&link, &Op::Identify, None).await;
        }
    }

    pub fn early_calls(&self) -> usize {
        self.early_calls.len()
    }

    pub fn calls(&self) -> usize {
        self.calls.len()
    }

    pub fn on_signal(&self, listener: impl Fn(serde_json::Value) -> BoxFuture<'static, ()> + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    /// Returns once every replica that answers has acted on it.
    pub async fn signal(&self, signal: &impl Serialize) {
        self.ask_all::<()>(&Op::Signal(serde_json::json!(signal))).await;
    }

    /// Takes a host's answer to the replica that asked.
    pub async fn answer(&self, user: Digest, id: &str, reply: Reply) {
        let Ok(asker) = Digest::try_from(Questions::tag_of(id).to_owned()) else { return };
        let Some(peer) = self.peer(asker) else { return };
        if let Reach::Linked(link) = self.dial(&peer).await {
            self.upstream.ask::<()>(&link, &Op::Answer { user }, Some(&Message::response(id.into(), reply))).await;
        }
    }

    pub(super) async fn signalled(&self, signal: serde_json::Value) {
        if let Some(listener) = self.listener.get() {
            listener(signal).await;
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    pub(super) fn is_draining_peer(&self, id: Digest) -> bool {
        self.peer(id).is_some_and(|peer| peer.draining.load(Ordering::Relaxed))
    }

    pub(super) fn links(&self) -> Vec<Link> {
        self.peers.read().values().filter_map(|peer| Some((*peer.link()?).clone())).collect()
    }

    pub(super) fn peers(&self) -> Vec<Arc<Peer>> {
        self.peers.read().values().cloned().collect()
    }

    /// The answers of the replicas that we have a link to.
    pub(super) async fn ask_all<T: serde::de::DeserializeOwned>(&self, op: &Op) -> Vec<(Digest, T)> {
        let ask = async |peer: Arc<Peer>| Some((peer.id, self.upstream.ask(&*peer.link()?, op, None).await?));
        join_all(self.peers().into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    /// A replica that can take over what `key` names, the same one for the same key.
    pub(super) fn heir(&self, key: Digest) -> Option<Digest> {
        let willing =
            self.peers().into_iter().filter(|peer| !peer.draining.load(Ordering::Relaxed) && peer.link().is_some());
        willing.map(|peer| peer.id).max_by_key(|id| Digest::of(&[key.as_ref(), id.as_ref()]))
    }

    pub(super) async fn reach(&self, id: Digest) -> Reach {
        if self.peer(id).is_none() {
            // It may have joined since our last look.
            if let Ok(Some(member)) = self.store.get_json(SPACE, &id.to_string()).await {
                self.note(member);
            }
        }
        match self.peer(id) {
            Some(peer) => self.dial(&peer).await,
            None => Reach::Dead,
        }
    }

    pub(super) async fn meet(&self, member: Member) {
        if let Some(peer) = self.note(member) {
            self.dial(&peer).await;
        }
    }

    fn peer(&self, id: Digest) -> Option<Arc<Peer>> {
        self.peers.read().get(&id).cloned()
    }

    fn me(&self) -> Member {
        Member { format: FORMAT, id: self.id, address: self.address.clone(), draining: self.is_draining() }
    }

    /// A record with our own address is that of our last run.
    fn note(&self, member: Member) -> Option<Arc<Peer>> {
        let Member { id, address, draining, .. } =
            Some(member).filter(|member| member.id != self.id && member.address != self.address)?;
        let new = || Arc::new(Peer::new(id, address));
        let peer = self.peers.write().entry(id).or_insert_with(new).clone();
        peer.draining.fetch_or(draining, Ordering::Relaxed);
        *peer.seen.lock() = Instant::now();
        Some(peer)
    }

    async fn greet_all(&self) {
        join_all(self.peers().into_iter().map(async |peer| self.dial(&peer).await)).await;
        self.ask_all::<()>(&Op::Hello(self.me())).await;
    }

    async fn keep_beating(self: Arc<Self>) {
        while self.left.run_until_cancelled(sleep(HEARTBEAT)).await.is_some() {
            self.beat().await;
            for peer in self.peers().into_iter().filter(|peer| peer.link().is_none()) {
                let cluster = self.clone();
                tokio::spawn(async move {
                    if matches!(cluster.dial(&peer).await, Reach::Dead) && peer.seen.lock().elapsed() > LIFETIME {
                        cluster.peers.write().remove(&peer.id);
                    }
                });
            }
        }
    }

    async fn beat(&self) {
        let members = async {
            let members = self.store.list_json::<Member>(SPACE, "").await?;
            self.store.put_json(SPACE, &self.id.to_string(), &self.me(), Some(LIFETIME)).await.map(|()| members)
        };
        // While Redis is away, the replicas that we knew still share each quota.
        let Ok(members) = members.await else { return self.leases.doubt() };
        if !members.iter().any(|(_, member)| member.id == self.id) {
            self.leases.doubt();
        }
        members.into_iter().for_each(|(_, member)| drop(self.note(member)));
        let is_alive = |peer: &&Arc<Peer>| peer.link().is_some() || peer.seen.lock().elapsed() < 2 * HEARTBEAT;
        self.store.set_replicas(1 + self.peers().iter().filter(is_alive).count());
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(tokio::sync::Semaphore::new(MAX_HANDSHAKES));
        while let Ok(turn) = handshakes.clone().acquire_owned().await {
            let socket = net::accept(&listener).await;
            let cluster = self.clone();
            tokio::spawn(async move {
                socket.set_nodelay(true).ok()?;
                let stream = timeout(op::PATIENCE, cluster.keys.acceptor.accept(socket)).await.ok()?.ok()?;
                drop(turn);
                cluster.upstream.serve_link(batched(stream), LIFETIME, Role::Replica(cluster.clone())).await;
                Some(())
            });
        }
    }
}

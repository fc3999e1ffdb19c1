//! One other replica: the link to it, and whether it is alive.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::cluster::{Cluster, HEARTBEAT, LIFETIME};
use super::op::Op;
use crate::identity::Digest;
use crate::link::{Link, batched};

const DIAL: Duration = Duration::from_secs(2);

pub struct Peer {
    pub id: Digest,
    pub address: String,
    pub draining: AtomicBool,
    pub gone: AtomicBool,
    /// When we last saw its record, or it greeted us.
    pub seen: Mutex<Instant>,
    pub link: ArcSwapOption<Link>,
    dialing: tokio::sync::Mutex<()>,
}

pub enum Reach {
    Linked(Arc<Link>),
    /// It may be alive, and own what it owned.
    Unreachable,
    Dead,
}

impl Peer {
    pub fn new(id: Digest, address: String) -> Self {
        let (link, dialing, draining, gone) = Default::default();
        Self { id, address, draining, gone, seen: Instant::now().into(), link, dialing }
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        self.link.load_full().filter(|link| link.is_open())
    }
}

impl Cluster {
    pub(super) async fn dial(&self, peer: &Peer) -> Reach {
        if let Some(link) = peer.link() {
            return Reach::Linked(link);
        }
        if peer.gone.load(Ordering::Relaxed) {
            return Reach::Dead;
        }
        let connect = async {
            let _turn = peer.dialing.lock().await;
            if let Some(link) = peer.link() {
                return Reach::Linked(link);
            }
            let link = match self.keys.connect(&peer.address).await {
                Ok(stream) => Link::over(batched(stream), LIFETIME).await.ok(),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Reach::Dead,
                Err(_) => None,
            };
            let Some(link) = link else { return Reach::Unreachable };
            match self.upstream.ask::<Digest>(&link, &Op::Identify, None).await {
                Some(id) if id == peer.id => {
                    let link = Arc::new(link);
                    peer.link.store(Some(link.clone()));
                    Reach::Linked(link)
                }
                other => {
                    link.closed().cancel();
                    // Another process has its address now.
                    if other.is_some() { Reach::Dead } else { Reach::Unreachable }
                }
            }
        };
        match timeout(DIAL, Box::pin(connect)).await.unwrap_or(Reach::Unreachable) {
            Reach::Unreachable if peer.seen.lock().elapsed() > 2 * HEARTBEAT && self.store.is_up() => Reach::Dead,
            Reach::Unreachable if peer.seen.lock().elapsed() > LIFETIME => Reach::Dead,
            reach => reach,
        }
    }
}

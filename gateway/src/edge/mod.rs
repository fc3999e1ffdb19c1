//! The way in for hosts: Streamable HTTP in both eras, on one URL.

pub mod admin;
mod answer;
mod cancel;
mod drain;
mod events;
mod gate;
mod legacy;
mod listener;
mod live;
mod mcp;
mod modern;
mod records;
mod respond;
mod session;
mod signal;
mod stream;
pub mod tunnel;
mod visit;
mod watch;

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use drain::Drain;
pub use listener::{Peer, listen};

use crate::auth::Auth;
use crate::config::Config;
use crate::dispatch::Dispatcher;
use crate::policy::Policy;

/// Everything that is built from one reading of the file. A request keeps the one that it began under.
pub struct Snapshot {
    pub config: Arc<Config>,
    pub policy: Arc<Policy>,
    pub auth: Auth,
    pub dispatcher: Arc<Dispatcher>,
    /// Whatever is not an MCP endpoint.
    pub pages: axum::Router,
}

pub struct Edge {
    current: ArcSwap<Snapshot>,
    /// Counts the snapshots installed.
    generation: tokio::sync::watch::Sender<u64>,
    /// Why the file, as it now stands, was not loaded.
    pub config_error: Mutex<Option<String>>,
    pub drain: Drain,
    sessions: session::Sessions,
    lives: live::Lives,
    records: records::Records,
    cancels: cancel::Cancels,
}

impl Edge {
    pub fn new(snapshot: Snapshot) -> Arc<Self> {
        Arc::new(Self {
            records: records::Records::new(&snapshot.dispatcher.store),
            current: ArcSwap::from_pointee(snapshot),
            generation: tokio::sync::watch::Sender::new(1),
            config_error: Mutex::default(),
            drain: Drain::default(),
            sessions: session::Sessions::default(),
            lives: live::Lives::default(),
            cancels: cancel::Cancels::default(),
        })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// New requests get `snapshot` at once, and open streams are checked against it.
    pub fn install(&self, snapshot: Snapshot) {
        self.current.store(Arc::new(snapshot));
        self.generation.send_modify(|generation| *generation += 1);
    }

    /// Stores what is yet to be stored.
    pub async fn close(&self) {
        self.records.flush().await;
    }
}

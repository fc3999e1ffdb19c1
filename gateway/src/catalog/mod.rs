//! What exists, and where: each server's cached lists, and the merged view of them that a caller gets.

mod entry;
mod greeting;
mod listing;
mod names;
mod render;
mod resources;
pub mod search;
mod shelf;
mod stored;
mod survey;
mod view;

use std::sync::Arc;

use foldhash::HashMap;
use quick_cache::sync::Cache;
use tokio::sync::broadcast;

pub use entry::Entry;
pub use listing::Listing;
use names::Naming;
pub use names::SEPARATOR;
pub use resources::{Resources, unqualify};
pub use shelf::News;
use shelf::Shelf;
pub use survey::{Hosts, Survey, survey};
pub use view::{Found, Offer, View};

use crate::config::Config;
use crate::identity::Digest;
use crate::store::Store;
use crate::telemetry::Telemetry;
use crate::upstream::Server;
use crate::wire::Raw;

/// Bytes of rendered lists that are kept.
const RENDERED_BYTES: u64 = 128 << 20;
/// Links and opened apps that are remembered, over all users.
const REMEMBERED_LINKS: usize = 50_000;

pub struct Catalog {
    config: Arc<Config>,
    /// In the order of the file.
    shelves: Vec<Arc<Shelf>>,
    by_name: HashMap<String, usize>,
    by_prefix: HashMap<String, usize>,
    unprefixed: Vec<usize>,
    rendered: Cache<Digest, Raw, BySize>,
    /// Of rendered lists, by the same key.
    digests: Cache<Digest, Digest>,
    lasting: Arc<Lasting>,
}

/// What outlives a reload.
struct Lasting {
    store: Store,
    telemetry: Telemetry,
    news: broadcast::Sender<Arc<News>>,
    /// From a user and a URI that no server lists, to the server that gave the link.
    links: Cache<Digest, Arc<str>>,
    /// The users and servers for which an app was read.
    opened_apps: Cache<(Digest, String), ()>,
}

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<Digest, Raw> for BySize {
    fn weight(&self, _: &Digest, list: &Raw) -> u64 {
        list.bytes().len() as u64 + 4096
    }
}

impl Catalog {
    /// Starts listing the servers that `previous` did not have, and waits for none of them.
    pub async fn new(
        config: &Arc<Config>,
        servers: &[Arc<Server>],
        store: &Store,
        telemetry: &Telemetry,
        previous: Option<&Self>,
    ) -> Self {
        let lasting = previous.map_or_else(|| Lasting::new(store, telemetry), |previous| previous.lasting.clone());
        let old: HashMap<_, _> = previous
            .iter()
            .flat_map(|previous| &previous.shelves)
            .map(|shelf| (Arc::as_ptr(&shelf.server).addr(), shelf))
            .collect();
        let mut shelves = Vec::new();
        for (server, naming) in servers.iter().zip(Naming::all(config)) {
            shelves.push(match old.get(&Arc::as_ptr(server).addr()) {
                Some(shelf) => shelf.renamed(naming),
                None => Shelf::open(server, naming, &lasting).await,
            });
        }
        let prefixes = || config.servers.iter().map(|server| &server.prefix).enumerate();
        Self {
            config: config.clone(),
            shelves,
            by_name: config.servers.iter().map(|server| server.name.clone()).zip(0..).collect(),
            by_prefix: prefixes()
                .filter(|(_, prefix)| !prefix.is_empty())
                .map(|(at, prefix)| (prefix.clone(), at))
                .collect(),
            unprefixed: prefixes().filter(|(_, prefix)| prefix.is_empty()).map(|(at, _)| at).collect(),
            rendered: Cache::with_weighter(64, RENDERED_BYTES, BySize),
            digests: Cache::new(4096),
            lasting,
        }
    }

    pub fn server(&self, index: usize) -> &Arc<Server> {
        &self.shelves[index].server
    }

    /// Unlike [`Config::server_index`], it takes no longer with more servers.
    pub fn server_index(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn servers(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.shelves.iter().map(|shelf| &shelf.server)
    }

    /// What the server lists for a host with no capabilities, as far as is known.
    pub fn listing(&self, index: usize) -> Option<Arc<Listing>> {
        self.shelves[index].baseline()
    }

    /// Tells of lists that changed, across reloads.
    pub fn news(&self) -> broadcast::Receiver<Arc<News>> {
        self.lasting.news.subscribe()
    }

    /// Waits until each server has been listed once or has failed to be.
    pub async fn filled(&self) {
        for shelf in &self.shelves {
            shelf.filled().await;
        }
    }
}

impl Lasting {
    fn new(store: &Store, telemetry: &Telemetry) -> Arc<Self> {
        Arc::new(Self {
            store: store.clone(),
            telemetry: telemetry.clone(),
            news: broadcast::Sender::new(1024),
            links: Cache::new(REMEMBERED_LINKS),
            opened_apps: Cache::new(REMEMBERED_LINKS),
        })
    }
}

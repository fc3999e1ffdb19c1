//! Legacy sessions, which live in their sealed id and so cost nothing while idle.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::visit::Visit;
use crate::dispatch::{Feed, Followed, Interests};
use crate::identity::Digest;
use crate::upstream::{Host, Outlet, Requester};
use crate::wire::{Code, Failure, LogLevel, Message, Object, Raw, Revision, headers};

/// Larger capabilities are reduced to those that we know, to keep the id within what proxies allow a header.
const MAX_CAPABILITIES: usize = 1024;
const CACHED: usize = 20_000;
/// How long subscriptions are held open for a host that has no stream to hear them on.
const UNATTENDED: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Sealed(Digest, Revision, String, Option<(String, String)>);

#[derive(Clone)]
struct Opened {
    user: Digest,
    path: String,
    transparent: bool,
    id: Digest,
    host: Arc<Host>,
}

pub struct Sessions {
    opened: Cache<String, Arc<Opened>>,
    live: Arc<Mutex<HashMap<Digest, Weak<Live>>>>,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { opened: Cache::new(CACHED), live: Arc::default() }
    }
}

#[derive(Clone)]
pub struct Session {
    /// Unique to its user. Requests that send no session share one for each user and endpoint.
    pub id: Digest,
    pub from: Requester,
    pub log_level: Option<LogLevel>,
}

/// A session that has subscriptions or a GET stream on this replica.
pub struct Live {
    id: Digest,
    registry: Arc<Mutex<HashMap<Digest, Weak<Live>>>>,
    feed: tokio::sync::Mutex<Feed>,
    pub updates: tokio::sync::Mutex<mpsc::Receiver<Box<Message>>>,
    /// The open GET streams, of which the last speaks: a message must go to one stream only.
    pub streams: watch::Sender<Vec<Digest>>,
    /// The latest visit, under whose rights the feed runs.
    visit: Mutex<(Visit, Requester)>,
    pub ended: tokio_util::sync::CancellationToken,
    keeper: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Session {
    /// A new session's id, and who its host is.
    pub fn begin(
        visit: &Visit,
        revision: Revision,
        capabilities: Option<&Raw>,
        client: Option<&Raw>,
    ) -> (String, Requester) {
        let mut capabilities = capabilities.filter(|all| all.is_object()).cloned().unwrap_or(Raw::EMPTY_OBJECT);
        if capabilities.bytes().len() > MAX_CAPABILITIES {
            capabilities = Host::new(revision, capabilities, None, false).profile.capabilities(revision);
        }
        let client = client.and_then(Raw::object).and_then(|client| {
            let short = |key| Some(client.str(key)?.chars().take(64).collect());
            short("name").zip(short("version"))
        });
        let sealed = Sealed(Digest::random(), revision, capabilities.to_string(), client);
        let token = visit.dispatcher().store.sealer().seal_token(&seal_context(visit), &sealed);
        let opened = remember(visit, &token, sealed);
        (token, visit.requester(opened.host.clone(), Some(opened.id)))
    }

    pub async fn of(visit: &Visit, headers: &HeaderMap) -> Result<Self, Failure> {
        let unknown = || Failure::new(Code::UnknownSession, "Session not found");
        let user = visit.caller().user_id;
        let (id, from) = match headers.get(headers::SESSION) {
            Some(token) => {
                let opened = token.to_str().ok().and_then(|token| open(visit, token)).ok_or_else(unknown)?;
                (opened.id, visit.requester(opened.host.clone(), Some(opened.id)))
            }
            None => {
                let named = headers.get(headers::VERSION).and_then(|name| Revision::parse(name.to_str().ok()?));
                let host = Host::new(named.unwrap_or(Revision::V2025_03_26), Raw::EMPTY_OBJECT, None, false);
                (Digest::of(&seal_context(visit)), visit.requester(Arc::new(host), None))
            }
        };
        let log_level = visit.edge.records.read(user, id, |settings| settings.level).await.ok_or_else(unknown)?;
        Ok(Self { id, from, log_level })
    }

    pub fn live(&self, visit: &Visit) -> Arc<Live> {
        let registry = &visit.edge.sessions.live;
        let mut all = registry.lock();
        let live = all.get(&self.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (outlet, updates) = Outlet::channel();
            Arc::new(Live {
                id: self.id,
                registry: registry.clone(),
                feed: Feed::new(outlet).into(),
                updates: updates.into(),
                streams: watch::Sender::default(),
                visit: Mutex::new((visit.clone(), self.from.clone())),
                ended: Default::default(),
                keeper: Mutex::default(),
            })
        });
        all.insert(self.id, Arc::downgrade(&live));
        drop(all);
        live.visited(visit);
        live
    }

    /// Opens the subscription now, so that the host hears the server's own verdict on it.
    pub async fn subscribe(&self, visit: &Visit, uri: String) -> Result<String, Failure> {
        let live = self.live(visit);
        live.keep_awhile(visit)?;
        let refused = live.follow(Some(&uri)).await?.refused;
        let Some((_, why)) = refused.into_iter().find(|(other, _)| *other == uri) else { return Ok(uri) };
        live.follow(None).await?;
        Err(why)
    }
}

impl Sessions {
    pub fn live(&self, session: Digest) -> Option<Arc<Live>> {
        self.live.lock().get(&session).and_then(Weak::upgrade)
    }
}

impl Live {
    pub fn visited(&self, visit: &Visit) {
        self.visit.lock().0 = visit.clone();
    }

    /// Brings the feed in line with the session's record, and with one URI more.
    pub async fn follow(&self, also: Option<&String>) -> Result<Followed, Failure> {
        let mut feed = self.feed.lock().await;
        let (visit, from) = self.visit.lock().clone();
        let mut uris =
            visit.edge.records.read(from.user(), self.id, |settings| settings.uris.clone()).await.unwrap_or_default();
        uris.extend(also.filter(|uri| !uris.contains(uri)).cloned());
        feed.follow(visit.dispatcher(), &visit.context, &from, &Interests { uris, tasks: Vec::new() }).await
    }

    /// Keeps the feed open for a stream that is yet to come. It counts as one, so a user cannot pile them up.
    fn keep_awhile(self: &Arc<Self>, visit: &Visit) -> Result<(), Failure> {
        let mut keeper = self.keeper.lock();
        let (live, slot) = (self.clone(), visit.context.access.enter_stream()?);
        *keeper = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut streams = live.streams.subscribe();
            let attended = live.ended.run_until_cancelled(streams.wait_for(|streams| !streams.is_empty()));
            tokio::time::timeout(UNATTENDED, attended).await.ok();
            drop(slot);
        })));
        Ok(())
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let mut all = self.registry.lock();
        if all.get(&self.id).is_some_and(|live| live.strong_count() == 0) {
            all.remove(&self.id);
        }
    }
}

fn seal_context(visit: &Visit) -> [&[u8]; 3] {
    [b"session", visit.caller().user_id.as_ref(), visit.context.path.as_bytes()]
}

fn open(visit: &Visit, token: &str) -> Option<Arc<Opened>> {
    let fits = |opened: &Arc<Opened>| {
        opened.user == visit.caller().user_id
            && opened.path == visit.context.path
            && opened.transparent == visit.context.is_transparent()
    };
    let unseal =
        || Some(remember(visit, token, visit.dispatcher().store.sealer().open_token(&seal_context(visit), token)?));
    visit.edge.sessions.opened.get(token).filter(fits).or_else(unseal)
}

fn remember(visit: &Visit, token: &str, Sealed(id, revision, capabilities, client): Sealed) -> Arc<Opened> {
    let capabilities = Raw::parse(capabilities.into(), usize::MAX).unwrap_or(Raw::EMPTY_OBJECT);
    let client = client
        .map(|(name, version)| Object::default().with("name", name.as_str()).with("version", version.as_str()).into());
    let transparent = visit.context.is_transparent();
    let host = Arc::new(Host::new(revision, capabilities, client, transparent));
    let opened =
        Arc::new(Opened { user: visit.caller().user_id, path: visit.context.path.clone(), transparent, id, host });
    visit.edge.sessions.opened.insert(token.to_owned(), opened.clone());
    opened
}

//! Legacy sessions, which live in their sealed id and so cost nothing while idle.

use std::sync::Arc;

use http::HeaderMap;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::visit::Visit;
use crate::identity::Digest;
use crate::upstream::{Host, Requester};
use crate::wire::{Code, Failure, LogLevel, Object, Raw, Revision, headers};

/// Larger capabilities are reduced to those that we know, to keep the id within what proxies allow a header.
const MAX_CAPABILITIES: usize = 1024;
const CACHED: usize = 20_000;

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

/// The ids that were opened lately.
pub struct Sessions(Cache<String, Arc<Opened>>);

impl Default for Sessions {
    fn default() -> Self {
        Self(Cache::new(CACHED))
    }
}

#[derive(Clone)]
pub struct Session {
    /// Unique to its user. Requests that send no session share one for each user and endpoint.
    pub id: Digest,
    pub from: Requester,
    pub log_level: Option<LogLevel>,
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
    visit.edge.sessions.0.get(token).filter(fits).or_else(unseal)
}

fn remember(visit: &Visit, token: &str, Sealed(id, revision, capabilities, client): Sealed) -> Arc<Opened> {
    let capabilities = Raw::parse(capabilities.into(), usize::MAX).unwrap_or(Raw::EMPTY_OBJECT);
    let client = client
        .map(|(name, version)| Object::default().with("name", name.as_str()).with("version", version.as_str()).into());
    let transparent = visit.context.is_transparent();
    let host = Arc::new(Host::new(revision, capabilities, client, transparent));
    let opened =
        Arc::new(Opened { user: visit.caller().user_id, path: visit.context.path.clone(), transparent, id, host });
    visit.edge.sessions.0.insert(token.to_owned(), opened.clone());
    opened
}

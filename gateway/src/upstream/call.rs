//! The one kind of call, shaped like a modern request whichever era its host speaks.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use super::Profile;
use crate::identity::{Caller, Digest};
use crate::wire::{Kind, LogLevel, Object, Raw, Revision};

/// What a host said of itself, in `initialize` or in a request's `_meta`.
#[derive(Clone, Debug)]
pub struct Host {
    pub revision: Revision,
    pub capabilities: Raw,
    pub client: Option<Raw>,
    /// The name in `client`.
    pub name: Option<String>,
    pub profile: Profile,
}

impl Host {
    /// On a `transparent` endpoint, extensions that we do not know reach a legacy server too.
    pub fn new(revision: Revision, capabilities: Raw, client: Option<Raw>, transparent: bool) -> Self {
        let name = client.as_ref().and_then(|client| Some(client.object()?.str("name")?.chars().take(128).collect()));
        Self { revision, profile: Profile::of(revision, &capabilities, transparent), capabilities, client, name }
    }

    pub fn with_profile(revision: Revision, profile: Profile) -> Self {
        Self { revision, capabilities: profile.capabilities(revision), client: None, name: None, profile }
    }
}

/// On whose behalf a server is reached.
#[derive(Clone, Debug)]
pub struct Requester {
    /// `None` when we list a server for ourselves.
    pub caller: Option<Arc<Caller>>,
    pub host: Arc<Host>,
    /// The legacy session, if the host keeps one.
    pub session: Option<Digest>,
}

impl Requester {
    pub fn nobody(profile: Profile) -> Self {
        Self { caller: None, host: Arc::new(Host::with_profile(Revision::MODERN, profile)), session: None }
    }

    pub fn user(&self) -> Digest {
        self.caller.as_ref().map_or_else(Digest::default, |caller| caller.user_id)
    }

    pub fn tenant(&self) -> Digest {
        self.caller.as_ref().map_or_else(Digest::default, |caller| caller.tenant_id)
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub from: Requester,
    pub method: String,
    /// Without `_meta`.
    pub params: Object,
    /// Without the keys that describe the host, which each hop sets anew.
    pub meta: Object,
    /// Members of the envelope that JSON-RPC does not define.
    pub extra: Object,
    pub log_level: Option<LogLevel>,
    /// `Mcp-Param-*` and trace context, for an HTTP server.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl Call {
    /// Methods under this prefix are our own, and never taken from a host.
    pub const INTERNAL: &str = "portico/";
    /// Asks for a server's [`super::Lists`].
    pub const LISTS: &str = "portico/lists";
    /// Stops the instances that belong to the requester's session.
    pub const END_SESSION: &str = "portico/end-session";
    /// Sends the notification whose `method` and `params` it holds.
    pub const NOTIFY: &str = "portico/notify";
    pub const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
    pub const LISTEN: &str = "subscriptions/listen";
    pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
    /// The member of a listen filter that holds URIs.
    pub const SUBSCRIBED_URIS: &str = "resourceSubscriptions";

    pub fn new(from: Requester, method: &str, params: Object) -> Self {
        let (meta, extra) = Default::default();
        Self { from, method: method.to_owned(), params, meta, extra, log_level: None, headers: Vec::new() }
    }

    /// See [`Kind::used_by`].
    pub fn is_use(&self) -> bool {
        Kind::used_by(&self.method).is_some()
    }

    /// Whether the host wants a log message of this level during the call.
    pub fn hears(&self, level: Option<LogLevel>) -> bool {
        match self.log_level {
            Some(least) => level.is_some_and(|level| level >= least),
            None => !self.from.host.revision.is_modern(),
        }
    }
}

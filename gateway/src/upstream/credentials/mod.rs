//! The credentials that servers get: how each kind is obtained, kept, renewed and sent.

mod accounts;
mod challenge;
mod client;
mod connect;
mod discovery;
mod endpoint;
mod invitation;
mod known;
mod minted;
mod news;
mod reach;
mod record;
mod refresh;
mod send;
mod setback;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use http::HeaderName;
use quick_cache::sync::Cache;
use url::{Position, Url};

pub use accounts::Account;
pub use client::client_document;
pub use connect::Prospect;

use super::{Server, Upstream};
use crate::config::{self, Config, ServerAuth, Transport};
use crate::identity::{Digest, Signer};
use crate::store::Store;

/// Users, or callers' tokens, whose credentials for one server are held in memory.
const CACHED: usize = 100_000;

/// What all servers' credentials share.
pub struct Keeper {
    store: Store,
    signer: Signer,
    site: ArcSwap<Site>,
    keeps_accounts: AtomicBool,
}

/// Where our pages are, and who can sign in to them.
#[derive(Default)]
struct Site {
    base_url: String,
    /// Without one, people sign in with an API key.
    login_issuer: Option<String>,
}

impl Keeper {
    pub fn new(config: &Config, store: &Store) -> Self {
        let (site, keeps_accounts) = Default::default();
        let keeper = Self { store: store.clone(), signer: Signer::new(store.sealer()), site, keeps_accounts };
        keeper.reconfigure(config);
        keeper
    }

    pub fn reconfigure(&self, config: &Config) {
        let site = Site { base_url: config.base_url().into(), login_issuer: config.auth.login().issuer.clone() };
        self.site.store(Arc::new(site));
        let any = config.servers.iter().any(|server| server.auth.as_ref().is_some_and(ServerAuth::is_stored));
        self.keeps_accounts.store(any, Ordering::Relaxed);
    }
}

/// One server's `auth`, and what has been obtained under it.
pub struct Credentials {
    auth: ServerAuth,
    header: HeaderName,
    /// The server's URL as OAuth names it; empty for a program.
    canonical_url: String,
    /// Where credentials go. A stored one is good only there, whatever the file later calls by the server's name.
    destination: Digest,
    reach: reach::Reach,
    minted: minted::Minted,
    accounts: Cache<Digest, Arc<known::Slot>>,
}

impl Credentials {
    pub fn new(server: &config::Server) -> Result<Option<Box<Self>>, String> {
        let Some(auth) = &server.auth else { return Ok(None) };
        let url = if let Transport::Http(http) = &server.transport { Some(&http.url) } else { None };
        let canonical_url = url.map(canonical).unwrap_or_default();
        let place = auth.env.as_ref().unwrap_or(&canonical_url);
        Ok(Some(Box::new(Self {
            header: auth.header_name().ok_or("auth.header: not a valid header name")?,
            destination: Digest::of(&[&[u8::from(auth.kind == config::CredentialKind::Oauth)], place.as_bytes()]),
            reach: reach::Reach::new(auth, url)?,
            minted: minted::Minted::default(),
            accounts: Cache::new(CACHED),
            auth: auth.clone(),
            canonical_url,
        })))
    }

    /// The resource indicator to send, given the one that the server's metadata names.
    fn resource(&self, named: Option<&str>) -> Option<String> {
        let resource = self.auth.resource.as_deref().or(named).unwrap_or(&self.canonical_url);
        (!resource.is_empty()).then(|| resource.to_owned())
    }
}

impl Upstream {
    /// Whether users connect accounts of their own to any server.
    pub fn keeps_accounts(&self) -> bool {
        self.keeper.keeps_accounts.load(Ordering::Relaxed)
    }
}

impl Server {
    /// Whether each user connects an account of their own to it.
    pub fn keeps_accounts(&self) -> bool {
        self.credentials.as_ref().is_some_and(|credentials| credentials.auth.is_stored())
    }

    fn credentials(&self) -> &Credentials {
        self.credentials.as_ref().expect("credentials are sought only for a server with `auth`")
    }

    fn credential_store(&self) -> &Store {
        &self.upstream.keeper.store
    }

    fn base_url(&self) -> String {
        self.upstream.keeper.site.load().base_url.clone()
    }
}

fn canonical(url: &Url) -> String {
    url[..if url.path() == "/" { Position::AfterPort } else { Position::AfterPath }].to_owned()
}

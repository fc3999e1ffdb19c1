//! Client ID Metadata Documents: a client's id is the URL of its description, which anyone can make us fetch.

use std::time::{Duration, Instant};

use http::HeaderMap;
use quick_cache::sync::Cache;
use serde_json::Value;
use tokio::sync::Semaphore;
use url::Url;

use super::clients::{self, Client, Credential, Origin};
use crate::auth::Refusal;
use crate::auth::fetch::{self, Fetcher};
use crate::auth::jwt::{self, KeySet};
use crate::config::{ClientDocuments, Login};
use crate::identity::Claims;
use crate::wire::read_document;

const MAX_BYTES: usize = 16 * 1024;
const MAX_URL: usize = 512;
const FETCHES: usize = 32;
const CACHED: usize = 256;
const DEFAULT_AGE: u64 = 300;
const MAX_AGE: u64 = 24 * 3600;

pub struct Documents {
    settings: ClientDocuments,
    public: Fetcher,
    private: Fetcher,
    turns: Semaphore,
    cache: Cache<String, (bytes::Bytes, Instant)>,
}

impl Documents {
    pub fn new(settings: &ClientDocuments) -> Result<Self, String> {
        Ok(Self {
            settings: settings.clone(),
            public: Fetcher::new(None, true, MAX_BYTES)?,
            private: Fetcher::new(settings.ca.as_ref(), false, MAX_BYTES)?,
            turns: Semaphore::new(FETCHES),
            cache: Cache::new(CACHED),
        })
    }

    pub fn is_on(&self) -> bool {
        self.settings.hosts.as_ref().is_none_or(|hosts| !hosts.is_empty()) || !self.settings.private_hosts.is_empty()
    }

    pub(super) async fn client(&self, id: &str, login: &Login) -> Result<Client, Refusal> {
        let document = self.get(id).await?;
        if jwt::text(&document, "client_id") != Some(id) {
            return Err(Refusal::invalid("the `client_id` in the client's document is not the document's own URL"));
        }
        let credential = match jwt::text(&document, "token_endpoint_auth_method") {
            None | Some("none") if !document.contains_key("client_secret") => Credential::None,
            Some("private_key_jwt") => Credential::Keys {
                jwks: document.get("jwks").or(document.get("jwks_uri")).cloned().unwrap_or_default(),
                optional: jwt::texts(&document, "token_endpoint_auth_methods_supported").any(|method| method == "none"),
            },
            _ => return Err(Refusal::invalid("a client's document is public, so it cannot use a shared secret")),
        };
        let (name, redirect_uris) = (clients::name_in(&document), clients::redirects_in(&document, login));
        Ok(Client { id: id.into(), name, redirect_uris, origin: Origin::Document, credential })
    }

    /// `jwks` is a key set or its URL.
    pub(super) async fn keys(&self, jwks: &Value) -> Result<KeySet, Refusal> {
        match jwks.as_str() {
            Some(url) => KeySet::new(&self.get(url).await?.into()),
            None => KeySet::new(jwks),
        }
        .map_err(Refusal::Invalid)
    }

    async fn get(&self, url: &str) -> Result<Claims, Refusal> {
        let body = match self.cache.get(url).filter(|(_, until)| Instant::now() < *until) {
            Some((body, _)) => body,
            None => self.fetch(url).await?,
        };
        read_document(&body).ok_or_else(|| Refusal::invalid("the client's document is not a JSON object"))
    }

    async fn fetch(&self, url: &str) -> Result<bytes::Bytes, Refusal> {
        let fetcher = self.fetcher_for(url)?;
        let busy = |_| unavailable("too many clients' documents are being fetched".into());
        let _turn = self.turns.try_acquire().map_err(busy)?;
        let response = fetcher.get_raw(url, None).await.map_err(|error| match error {
            fetch::Error::Forbidden => Refusal::invalid(
                "the client's document is at a private address that `auth.login.documents.private_hosts` does not list",
            ),
            other => unavailable(other.into()),
        })?;
        match response.status().as_u16() {
            200 => {}
            status @ (429 | 500..) => return Err(unavailable(format!("{url} answered with status {status}"))),
            status => return Err(Refusal::invalid(format!("the client's document answered with status {status}"))),
        }
        self.cache.insert(url.into(), (response.body().clone(), Instant::now() + max_age(response.headers())));
        Ok(response.into_body())
    }

    fn fetcher_for(&self, text: &str) -> Result<&Fetcher, Refusal> {
        let plain = |url: &Url| {
            let bare = url.username().is_empty() && url.password().is_none() && url.fragment().is_none();
            bare && url.scheme() == "https" && url.path() != "/" && url.as_str() == text && text.len() <= MAX_URL
        };
        let url = Url::parse(text).ok().filter(plain).ok_or_else(|| {
            Refusal::invalid("a client's document needs an https URL with a path, and no user, fragment or dot segment")
        })?;
        let listed = |hosts: &Vec<String>| hosts.iter().any(|host| url.host_str() == Some(&host.to_ascii_lowercase()));
        if listed(&self.settings.private_hosts) {
            Ok(&self.private)
        } else if self.settings.hosts.as_ref().is_none_or(listed) {
            Ok(&self.public)
        } else {
            Err(Refusal::invalid("the client's site is not in `auth.login.documents.hosts`"))
        }
    }
}

fn unavailable(cause: String) -> Refusal {
    Refusal::Unavailable("the client's metadata document", cause)
}

fn max_age(headers: &HeaderMap) -> Duration {
    let values = headers.get_all(http::header::CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    let ages =
        values.flat_map(|value| value.split(',')).filter_map(|rule| match rule.trim().to_ascii_lowercase().as_str() {
            "no-store" | "no-cache" => Some(0),
            rule => rule.strip_prefix("max-age=")?.parse().ok(),
        });
    Duration::from_secs(ages.min().unwrap_or(DEFAULT_AGE).min(MAX_AGE))
}

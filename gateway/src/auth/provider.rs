//! What an identity provider publishes: its endpoints, and keys that it may rotate at any time.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::Refusal;
use super::fetch::{self, Fetcher};
use super::jwt::{Jwt, KeySet};
use crate::config::{Config, FilePath, Issuer, is_secure};
use crate::identity::Claims;
use crate::wire::read_document;

/// Older keys are fetched again in the background, so that a withdrawn one stops working.
const STALE_AFTER: Duration = Duration::from_secs(600);
/// The pause after a fetch that did not bring the key that a token named.
const PAUSE_AFTER_MISS: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct Provider {
    pub issuer: String,
    source: KeySource,
    pub fetcher: Fetcher,
    metadata: ArcSwapOption<Metadata>,
    keys: ArcSwapOption<Fetched>,
    /// Held during a fetch, so that all who wait share it.
    pause: Mutex<Option<Pause>>,
    discovery_pause: Mutex<Option<Pause>>,
}

#[derive(PartialEq)]
enum KeySource {
    Discovery,
    Url(Url),
    File(FilePath),
}

#[derive(Deserialize)]
pub struct Metadata {
    issuer: String,
    jwks_uri: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub userinfo_endpoint: Option<String>,
    pub introspection_endpoint: Option<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
    #[serde(default)]
    pub token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
}

struct Fetched {
    keys: KeySet,
    at: Instant,
}

struct Pause {
    until: Instant,
    failure: Option<String>,
}

impl Provider {
    /// The provider of an entry in `auth.issuers`.
    pub fn of_issuer(issuer: &Issuer, previous: &[Arc<Self>]) -> Result<Arc<Self>, String> {
        let source = match (&issuer.jwks_file, &issuer.jwks_url) {
            (Some(path), _) => KeySource::File(path.clone()),
            (_, Some(url)) => KeySource::Url(url.clone()),
            _ => KeySource::Discovery,
        };
        Self::new(&issuer.issuer, source, issuer.ca.as_ref(), previous)
    }

    /// The provider of `auth.login`, if it names one.
    pub fn of_login(config: &Config, previous: &[Arc<Self>]) -> Option<Result<Arc<Self>, String>> {
        let login = config.auth.login();
        Some(Self::new(login.issuer.as_ref()?, KeySource::Discovery, login.ca.as_ref(), previous))
    }

    /// Takes over what the last snapshot fetched, so that a reload during an outage loses nothing.
    fn new(
        issuer: &str,
        source: KeySource,
        ca: Option<&FilePath>,
        previous: &[Arc<Self>],
    ) -> Result<Arc<Self>, String> {
        let in_issuer = |error| format!("issuer {issuer}: {error}");
        let same = previous.iter().find(|provider| provider.issuer == issuer && provider.source == source);
        let keys = match &source {
            KeySource::File(path) => {
                let keys = read_keys(path).map_err(|error| in_issuer(format!("{}: {error}", path.display())))?;
                Some(Arc::new(Fetched { keys, at: Instant::now() }))
            }
            _ => same.and_then(|same| same.keys.load_full()),
        };
        Ok(Arc::new(Self {
            issuer: issuer.into(),
            source,
            fetcher: Fetcher::trusted(ca).map_err(in_issuer)?,
            metadata: same.and_then(|same| same.metadata.load_full()).into(),
            keys: keys.into(),
            pause: Mutex::new(None),
            discovery_pause: Mutex::new(None),
        }))
    }

    pub async fn verify(self: &Arc<Self>, jwt: &Jwt<'_>) -> Result<Claims, Refusal> {
        let issuer = &self.issuer;
        let seen = self.keys.load_full();
        if let Some(seen) = &seen {
            let verdict = jwt.verify(&seen.keys, issuer);
            if matches!(self.source, KeySource::File(_)) {
                return verdict;
            }
            if verdict.is_ok() || seen.keys.knows(jwt) {
                self.renew_if_stale(seen);
                return verdict;
            }
        }
        let mut pause = self.pause.lock().await;
        if let Some(Ok(claims)) = self.keys.load().as_ref().map(|current| jwt.verify(&current.keys, issuer)) {
            return Ok(claims);
        }
        let fetched = self.renew(&mut pause).await.map_err(|error| self.unavailable(&error))?;
        let Some(current) = self.keys.load_full() else { return Err(self.unavailable("it has published no keys")) };
        let verdict = jwt.verify(&current.keys, issuer);
        if fetched && verdict.is_err() && !current.keys.knows(jwt) {
            *pause = Some(Pause { until: Instant::now() + PAUSE_AFTER_MISS, failure: None });
        }
        verdict
    }

    /// Fetches the keys now, and says how many there are.
    pub async fn probe(&self) -> Result<usize, String> {
        self.renew(&mut *self.pause.lock().await).await?;
        Ok(self.keys.load().as_ref().map_or(0, |current| current.keys.count()))
    }

    pub async fn metadata(&self) -> Result<Arc<Metadata>, Refusal> {
        if let Some(metadata) = self.metadata.load_full() {
            return Ok(metadata);
        }
        let mut pause = self.discovery_pause.lock().await;
        if self.metadata.load().is_none() {
            let discovery = async { self.discover().await.map(drop) };
            self.unless_paused(&mut pause, discovery).await.map_err(|error| self.unavailable(&error))?;
        }
        self.metadata.load_full().ok_or_else(|| self.unavailable("it has published no metadata"))
    }

    pub fn unavailable(&self, cause: &str) -> Refusal {
        Refusal::Unavailable("an answer from its identity provider", format!("issuer {}: {cause}", self.issuer))
    }

    fn renew_if_stale(self: &Arc<Self>, seen: &Fetched) {
        if seen.at.elapsed() > STALE_AFTER {
            let provider = self.clone();
            tokio::spawn(async move {
                let Ok(mut pause) = provider.pause.try_lock() else { return };
                if provider.keys.load().as_ref().is_some_and(|current| current.at.elapsed() > STALE_AFTER) {
                    // A failure is logged, and the keys that we have go on.
                    let _ = provider.renew(&mut pause).await;
                }
            });
        }
    }

    async fn renew(&self, pause: &mut Option<Pause>) -> Result<bool, String> {
        self.unless_paused(pause, self.fetch_keys()).await
    }

    /// Says whether the fetch was made.
    async fn unless_paused(
        &self,
        pause: &mut Option<Pause>,
        fetch: impl Future<Output = Result<(), String>>,
    ) -> Result<bool, String> {
        if let Some(pause) = pause.as_ref().filter(|pause| pause.until > Instant::now()) {
            return pause.failure.clone().map_or(Ok(false), Err);
        }
        // Set first, so that a caller who hangs up mid-fetch cannot cause one fetch after another.
        let pause_with =
            |failure: &str| Pause { until: Instant::now() + PAUSE_AFTER_FAILURE, failure: Some(failure.into()) };
        *pause = Some(pause_with("the last request to it was interrupted"));
        if let Err(error) = fetch.await {
            tracing::warn!(issuer = self.issuer, error, "cannot fetch the issuer's keys or metadata");
            *pause = Some(pause_with(&error));
            return Err(error);
        }
        *pause = None;
        Ok(true)
    }

    async fn fetch_keys(&self) -> Result<(), String> {
        let url = match &self.source {
            KeySource::File(_) => return Ok(()),
            KeySource::Url(url) => url.to_string(),
            KeySource::Discovery => self.discover().await?.jwks_uri.clone().ok_or("its metadata has no `jwks_uri`")?,
        };
        let keys = KeySet::new(&self.fetcher.get(&url, None).await?)?;
        self.keys.store(Some(Arc::new(Fetched { keys, at: Instant::now() })));
        Ok(())
    }

    async fn discover(&self) -> Result<Arc<Metadata>, String> {
        let issuer = &self.issuer;
        let url = Url::parse(issuer).map_err(|error| format!("it is not a URL to discover from: {error}"))?;
        let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let mut location = format!("{origin}{path}/.well-known/openid-configuration");
        let mut response = self.fetcher.get_raw(&location, None).await?;
        if response.status().is_client_error() {
            location = format!("{origin}/.well-known/oauth-authorization-server{path}");
            response = self.fetcher.get_raw(&location, None).await?;
        }
        let metadata: Arc<Metadata> = fetch::json(&location, &response)?;
        metadata.check(issuer)?;
        self.metadata.store(Some(metadata.clone()));
        Ok(metadata)
    }
}

fn read_keys(path: &FilePath) -> Result<KeySet, String> {
    let json = std::fs::read(path).map_err(|error| error.to_string())?;
    KeySet::new(&read_document(&json).ok_or("it is not JSON")?)
}

impl Metadata {
    fn check(&self, issuer: &str) -> Result<(), String> {
        if self.issuer != issuer {
            return Err(format!("it calls itself {:?}; `issuer` must be exactly that", self.issuer));
        }
        let urls = [
            &self.jwks_uri,
            &self.authorization_endpoint,
            &self.token_endpoint,
            &self.userinfo_endpoint,
            &self.introspection_endpoint,
        ];
        // The file's own check has ruled on an issuer with plain HTTP.
        let fits = |url: Url| is_secure(&url) || url.scheme() == "http" && issuer.starts_with("http:");
        match urls.into_iter().flatten().find(|url| !Url::parse(url).is_ok_and(fits)) {
            Some(url) => Err(format!("its metadata names {url:?}, which is not an https URL")),
            None => Ok(()),
        }
    }
}

//! Who is calling, and the sign-in server that hosts and browsers use to prove it.

mod api_keys;
mod bearer;
mod challenge;
mod cookies;
mod cut_off;
mod fetch;
mod issuer;
mod jwt;
mod offline;
pub mod pages;
mod proof;
mod provider;
mod refusal;
mod resource;
mod revocations;
mod routes;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod users;

use std::sync::Arc;

use quick_cache::sync::Cache;
use tokio::sync::watch;

use self::api_keys::Keys;
pub use self::api_keys::{default_key_path, key_identity, new_key};
pub use self::bearer::{Authenticated, Rejection};
pub use self::cut_off::{Action, CutOff, Target, revoke};
use self::issuer::Issuers;
pub use self::offline::{identify, identity_from_claims, probe};
pub use self::proof::groups_overage;
use self::provider::Provider;
pub use self::refusal::Refusal;
pub use self::resource::endpoint_path;
use self::revocations::Revocations;
pub use self::routes::{any_origin, deadline};
pub use self::server::grants::Approval;
pub use self::session::Browser;
pub use self::users::User;
use crate::config::{self, Config};
use crate::identity::{Digest, Sealer, Signer};
use crate::policy::Policy;
use crate::process::Folders;
use crate::store::Store;
use crate::telemetry::Telemetry;

/// Past this many, some users are recorded more than once a day.
const NOTED_USERS: usize = 50_000;

/// Authentication under one snapshot of the file.
#[derive(Clone)]
pub struct Auth(Arc<Inner>);

struct Inner {
    config: Arc<Config>,
    policy: Arc<Policy>,
    store: Store,
    telemetry: Telemetry,
    keys: Keys,
    issuers: Issuers,
    /// The provider behind our sign-in; without one, people sign in with an API key.
    login: Option<server::oidc::Oidc>,
    documents: server::documents::Documents,
    signer: Arc<Signer>,
    tokens: bearer::TokenCache,
    revocations: Arc<Revocations>,
    /// The day on which each user was last recorded.
    noted: Arc<Cache<Digest, u64>>,
}

impl Auth {
    /// Does not wait for any provider.
    pub async fn new(
        config: &Arc<Config>,
        policy: &Arc<Policy>,
        store: &Store,
        telemetry: &Telemetry,
        previous: Option<&Self>,
    ) -> Result<Self, String> {
        let providers: Vec<_> = previous.iter().flat_map(|auth| auth.providers()).cloned().collect();
        let login = Provider::of_login(config, &providers).transpose()?;
        Ok(Self(Arc::new(Inner {
            config: config.clone(),
            policy: policy.clone(),
            store: store.clone(),
            telemetry: telemetry.clone(),
            keys: Keys::open(config)?,
            issuers: Issuers::new(config, &providers)?,
            login: login.map(|provider| server::oidc::Oidc::new(provider, config)),
            documents: server::documents::Documents::new(&config.auth.login().documents)?,
            signer: Arc::new(Signer::new(store.sealer())),
            tokens: bearer::new_cache(),
            revocations: match previous {
                Some(previous) => previous.0.revocations.clone(),
                None => Revocations::start(store, telemetry, Folders::new(&config.state_dir)).await,
            },
            noted: previous.map_or_else(|| Arc::new(Cache::new(NOTED_USERS)), |previous| previous.0.noted.clone()),
        })))
    }

    /// Changes when someone is cut off or a token is revoked, so that open streams authenticate again.
    pub fn revocations(&self) -> watch::Receiver<u64> {
        self.0.revocations.subscribe()
    }

    fn providers(&self) -> impl Iterator<Item = &Arc<Provider>> {
        self.0.issuers.providers().chain(self.0.login.iter().map(|login| &login.provider))
    }

    fn settings(&self) -> &config::Auth {
        &self.0.config.auth
    }

    /// Our public URL, which is also our name as an issuer.
    fn base(&self) -> &str {
        self.0.config.base_url()
    }

    fn sealer(&self) -> &Sealer {
        self.0.store.sealer()
    }
}

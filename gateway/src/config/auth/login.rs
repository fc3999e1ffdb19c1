//! `auth.login`: the gateway's own sign-in, for hosts and browsers.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::default_user_claim;
use crate::config::{Config, FilePath, Mistake, Secret, is_secure, urls};

/// What we send to the provider ourselves.
const OWN_PARAMETERS: &[&str] = &[
    "response_type",
    "response_mode",
    "client_id",
    "redirect_uri",
    "scope",
    "state",
    "nonce",
    "code_challenge",
    "code_challenge_method",
];
/// Schemes that a browser would run or read itself.
const UNSAFE_SCHEMES: &[&str] = &["http", "https", "javascript", "vbscript", "data", "file", "blob", "about"];

/// The gateway as the authorization server of its hosts.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Login {
    /// The OpenID Connect provider at which people sign in. Without it, they sign in with an API key.
    pub issuer: Option<String>,
    /// The gateway's client id there. Register `PUBLIC_URL/oauth/callback` as its redirect URI.
    pub client_id: String,
    /// The gateway's client secret there.
    pub client_secret: Option<Secret>,
    /// Certificates of a private CA to trust for it, in PEM.
    pub ca: Option<FilePath>,
    /// What to ask it for. By default `openid`, `profile`, `email` and, if it offers that, `offline_access`.
    pub scopes: Option<Vec<String>>,
    /// More parameters for its authorization endpoint, such as `prompt` or `access_type`.
    pub parameters: IndexMap<String, String>,
    /// The claim that identifies a user.
    pub user_claim: String,
    /// Adds the claims of its userinfo endpoint to those of the ID token.
    pub userinfo: bool,
    /// The top-level claims that access tokens carry, and so that rules can read. By default all that describe the user.
    pub claims: Option<Vec<String>>,
    /// Accepts its identity assertions (ID-JAG) at the token endpoint, with no consent page.
    pub id_jag: bool,
    /// Hosts that are registered in advance.
    pub clients: Vec<PresetClient>,
    /// Lets hosts register themselves (RFC 7591).
    pub registration: bool,
    /// Hosts whose client id is the URL of a metadata document.
    pub documents: ClientDocuments,
    /// Schemes of desktop applications to allow in redirect URIs, besides https and loopback http.
    pub app_schemes: Vec<String>,
    /// How long an access token lasts, and so how soon a change at the provider takes effect. By default 10m, at most 1h.
    #[schemars(with = "Option<String>", skip_serializing)]
    pub access_token_lifetime: Duration,
    /// How long a sign-in lasts without a refresh. By default 30d.
    #[schemars(with = "Option<String>", skip_serializing)]
    pub refresh_token_lifetime: Duration,
    /// How long a replaced refresh token still works, for hosts that refresh several times at once. By default 30s.
    #[schemars(with = "Option<String>", skip_serializing)]
    pub refresh_grace: Duration,
    /// How long a host's own registration lasts without use. By default 90d.
    #[schemars(with = "Option<String>", skip_serializing)]
    pub registration_lifetime: Duration,
}

/// A host that is registered in advance.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PresetClient {
    /// The id to enter in the host.
    pub client_id: String,
    /// The secret to enter in the host, if it can keep one.
    pub client_secret: Option<Secret>,
    /// What the consent page calls it. By default its id.
    pub name: Option<String>,
    /// Where its codes may go. On loopback, any port matches.
    #[serde(default)]
    pub redirect_uris: Vec<String>,
}

/// Where Client ID Metadata Documents are fetched from.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ClientDocuments {
    /// The only public hosts to fetch from. By default any; `[]` for none.
    pub hosts: Option<Vec<String>>,
    /// Hosts to fetch from although their address is private.
    pub private_hosts: Vec<String>,
    /// Certificates of the CA of `private_hosts`, in PEM.
    pub ca: Option<FilePath>,
}

impl Default for Login {
    fn default() -> Self {
        Self {
            issuer: None,
            client_id: String::new(),
            client_secret: None,
            ca: None,
            scopes: None,
            parameters: IndexMap::new(),
            user_claim: default_user_claim(),
            userinfo: true,
            claims: None,
            id_jag: false,
            clients: Vec::new(),
            registration: true,
            documents: ClientDocuments::default(),
            app_schemes: ["cursor", "vscode", "vscode-insiders"].map(Into::into).into(),
            access_token_lifetime: Duration::from_mins(10),
            refresh_token_lifetime: Duration::from_hours(30 * 24),
            refresh_grace: Duration::from_secs(30),
            registration_lifetime: Duration::from_hours(90 * 24),
        }
    }
}

impl Login {
    pub const MAX_ACCESS_TOKEN_LIFETIME: Duration = Duration::from_hours(1);

    /// Whether a code may be sent there: HTTPS, HTTP on the user's own machine, or a listed desktop application.
    pub fn allows_redirect(&self, uri: &str) -> bool {
        uri.len() <= 512
            && Url::parse(uri).is_ok_and(|url| {
                let plain = url.fragment().is_none() && url.username().is_empty() && url.password().is_none();
                plain && (is_secure(&url) || self.app_schemes.iter().any(|scheme| scheme == url.scheme()))
            })
    }

    pub(super) fn validate(&self, config: &Config) -> Result<(), Mistake> {
        self.validate_provider(config)?;
        if !(Duration::from_secs(1)..=Self::MAX_ACCESS_TOKEN_LIFETIME).contains(&self.access_token_lifetime) {
            return Err(Mistake::at("access_token_lifetime", "must be from 1s to 1h"));
        }
        if self.refresh_token_lifetime < self.access_token_lifetime {
            return Err(Mistake::at("refresh_token_lifetime", "must be at least `access_token_lifetime`"));
        }
        let is_own = |scheme: &str| {
            !UNSAFE_SCHEMES.contains(&scheme)
                && Url::parse(&format!("{scheme}://app")).is_ok_and(|url| url.scheme() == scheme)
        };
        if let Some(index) = self.app_schemes.iter().position(|scheme| !is_own(scheme)) {
            let cause = "expected an application's own scheme in lower case, such as `cursor`";
            return Err(Mistake::at(index, cause).under("app_schemes"));
        }
        let ClientDocuments { hosts, private_hosts, .. } = &self.documents;
        for (key, hosts) in [("hosts", hosts.as_deref().unwrap_or_default()), ("private_hosts", private_hosts)] {
            if let Some(index) = hosts.iter().position(|host| host.contains('*') || url::Host::parse(host).is_err()) {
                let cause = "expected a host such as apps.example.com, with no scheme, port or wildcard";
                return Err(Mistake::at(index, cause).under(key).under("documents"));
            }
        }
        (0..self.clients.len())
            .try_for_each(|index| self.validate_client(index).map_err(|mistake| mistake.under(index).under("clients")))
    }

    fn validate_provider(&self, config: &Config) -> Result<(), Mistake> {
        let Some(issuer) = &self.issuer else {
            if !self.client_id.is_empty() || self.client_secret.is_some() || self.id_jag {
                return Err(Mistake::new("`client_id`, `client_secret` and `id_jag` need the provider's `issuer`"));
            }
            return match config.auth.api_keys() {
                [] => Err(Mistake::new("nobody could sign in; give an `issuer` here, or `api_keys` in `auth`")),
                _ => Ok(()),
            };
        };
        urls::check_provider(issuer, config).map_err(|mistake| mistake.under("issuer"))?;
        if self.client_id.is_empty() {
            return Err(Mistake::new("`client_id` is missing; register the gateway at the provider to get one"));
        }
        if self.scopes.as_ref().is_some_and(|scopes| !scopes.iter().any(|scope| scope == "openid")) {
            return Err(Mistake::at("scopes", "must include `openid`"));
        }
        match self.parameters.keys().find(|name| OWN_PARAMETERS.contains(&name.as_str())) {
            Some(name) => Err(Mistake::at(name, "the gateway sets this parameter itself").under("parameters")),
            None => Ok(()),
        }
    }

    fn validate_client(&self, index: usize) -> Result<(), Mistake> {
        let client = &self.clients[index];
        if client.client_id.is_empty() || self.clients[..index].iter().any(|other| other.client_id == client.client_id)
        {
            return Err(Mistake::at("client_id", "each client needs an id of its own"));
        }
        if client.client_secret.as_ref().is_some_and(|secret| secret.expose().len() < 16) {
            return Err(Mistake::at("client_secret", "must be at least 16 characters"));
        }
        let cause = "expected an https URL, an http URL on loopback, or a scheme in `app_schemes`, with no fragment";
        match client.redirect_uris.iter().position(|uri| !self.allows_redirect(uri)) {
            Some(index) => Err(Mistake::at(index, cause).under("redirect_uris")),
            None => Ok(()),
        }
    }
}

//! `auth.issuers`: identity providers whose access tokens are accepted as they are.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::default_user_claim;
use crate::config::{Config, FilePath, Mistake, OneOrMany, Secret, urls};

/// An identity provider.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// The `iss` of its tokens, exactly.
    pub issuer: String,
    /// Accepted values of `aud`. By default the URL of the endpoint called, or of `/mcp`.
    #[serde(default)]
    pub audience: OneOrMany<String>,
    /// For Cognito, whose tokens have no `aud`: accepts those whose `client_id` is listed and `token_use` is `access`.
    #[serde(default)]
    pub client_ids: OneOrMany<String>,
    /// The claim that identifies a user.
    #[serde(default = "default_user_claim")]
    pub user_claim: String,
    /// Where its keys are, in place of discovery.
    #[serde(default, deserialize_with = "urls::http_url")]
    #[schemars(with = "Option<String>")]
    pub jwks_url: Option<Url>,
    /// A file with its keys, in place of discovery.
    pub jwks_file: Option<FilePath>,
    /// Certificates of a private CA to trust for it, in PEM.
    pub ca: Option<FilePath>,
    /// Put before each scope that hosts are told to ask it for. Entra ID needs `api://APPLICATION/`.
    #[serde(default)]
    pub scope_prefix: String,
    /// Asks it about tokens that are not JWTs. Only one issuer may have this.
    pub introspection: Option<Introspection>,
}

/// Token introspection (RFC 7662).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Introspection {
    /// The gateway's client id at the issuer.
    pub client_id: String,
    /// The gateway's client secret there.
    pub client_secret: Secret,
    /// The endpoint, in place of discovery.
    #[serde(default, deserialize_with = "urls::http_url")]
    #[schemars(with = "Option<String>")]
    pub url: Option<Url>,
    /// How long an answer is believed, and so how long a revoked token may go on working. By default 1m.
    #[serde(default = "one_minute")]
    #[schemars(with = "Option<String>", skip_serializing)]
    pub cache: Duration,
}

impl Issuer {
    pub(super) fn validate(&self, earlier: &[Self], config: &Config) -> Result<(), Mistake> {
        if self.issuer == config.base_url() || earlier.iter().any(|other| other.issuer == self.issuer) {
            return Err(Mistake::at("issuer", "this issuer is listed already, or is the gateway itself"));
        }
        match (&self.jwks_url, &self.jwks_file) {
            (Some(_), Some(_)) => return Err(Mistake::at("jwks_file", "give `jwks_url` or `jwks_file`, not both")),
            (Some(url), None) => {
                urls::check_provider(url.as_str(), config).map_err(|mistake| mistake.under("jwks_url"))?
            }
            (None, None) => urls::check_provider(&self.issuer, config).map_err(|mistake| mistake.under("issuer"))?,
            (None, Some(_)) => {}
        }
        if !self.audience.is_empty() && !self.client_ids.is_empty() {
            return Err(Mistake::at("client_ids", "it takes the place of `audience`; give only one of them"));
        }
        if !self.scope_prefix.bytes().all(super::scopes::is_scope_byte) {
            return Err(Mistake::at("scope_prefix", "a scope holds no spaces, quotes or backslashes"));
        }
        let Some(introspection) = &self.introspection else { return Ok(()) };
        if earlier.iter().any(|other| other.introspection.is_some()) {
            let cause = "only one issuer may have it, or we would show one issuer's tokens to another";
            return Err(Mistake::at("introspection", cause));
        }
        let url = introspection.url.as_ref().map_or(&*self.issuer, Url::as_str);
        urls::check_provider(url, config).map_err(|mistake| mistake.under("introspection"))
    }
}

fn one_minute() -> Duration {
    Duration::from_mins(1)
}

//! The `auth` section: who may call.

mod api_key;
mod issuer;
mod login;
mod scopes;

use std::borrow::Cow;
use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};

pub use self::api_key::ApiKey;
pub use self::issuer::{Introspection, Issuer};
pub use self::login::{ClientDocuments, Login, PresetClient};
pub use self::scopes::{Scope, Scopes};
use super::values::WordOr;
use super::{Config, Mistake};

#[derive(Clone, Debug, Default)]
pub enum Auth {
    /// The section is absent: one key, made on first start.
    #[default]
    DefaultKey,
    None,
    Configured(Box<AuthSettings>),
}

/// The credentials that the gateway accepts.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AuthSettings {
    /// Identity providers whose access tokens are accepted.
    pub issuers: Vec<Issuer>,
    /// API keys, kept as hashes.
    pub api_keys: Vec<ApiKey>,
    /// Lets hosts sign in to the gateway itself. With no `issuers` they can do so anyway, by API key.
    pub login: Option<Login>,
    /// OAuth scopes that tokens must have, by name. They hold back clients, so a bare API key needs none.
    pub scopes: Scopes,
}

impl Auth {
    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    /// Empty unless the section is given.
    fn settings(&self) -> &AuthSettings {
        static EMPTY: LazyLock<AuthSettings> = LazyLock::new(AuthSettings::default);
        if let Self::Configured(settings) = self { settings } else { &EMPTY }
    }

    pub fn api_keys(&self) -> &[ApiKey] {
        &self.settings().api_keys
    }

    pub fn issuers(&self) -> &[Issuer] {
        &self.settings().issuers
    }

    pub fn scopes(&self) -> &Scopes {
        &self.settings().scopes
    }

    /// The defaults unless `login` is given.
    pub fn login(&self) -> &Login {
        static DEFAULT: LazyLock<Login> = LazyLock::new(Login::default);
        self.settings().login.as_ref().unwrap_or(&DEFAULT)
    }

    /// Whether the gateway is an authorization server.
    pub fn serves_hosts(&self) -> bool {
        !self.is_none() && (self.settings().login.is_some() || self.settings().issuers.is_empty())
    }

    /// Each distinct issuer that an identity can come from.
    pub fn providers(&self) -> Vec<&str> {
        let issuers = self.settings().issuers.iter().map(|issuer| issuer.issuer.as_str());
        let all: indexmap::IndexSet<_> = issuers.chain(self.login().issuer.as_deref()).collect();
        all.into_iter().collect()
    }

    pub(super) fn multi_user(&self) -> bool {
        self.api_keys().len() > 1 || !self.providers().is_empty()
    }

    pub(super) fn validate(&self, config: &Config) -> Result<(), Mistake> {
        if matches!(self, Self::DefaultKey) && config.cluster.is_some() {
            return Err(Mistake::new(
                "with `cluster`, give `api_keys`, `issuers` or `login`; otherwise each replica would make a key of its own",
            ));
        }
        let Self::Configured(settings) = self else { return Ok(()) };
        if settings.api_keys.is_empty() && settings.issuers.is_empty() && settings.login.is_none() {
            return Err(Mistake::new(
                "nobody could call; give `api_keys`, `issuers` or `login`, or remove `auth` to get a key",
            ));
        }
        for (index, key) in settings.api_keys.iter().enumerate() {
            key.validate(&settings.api_keys[..index], config)
                .map_err(|mistake| mistake.under(index).under("api_keys"))?;
        }
        for (index, issuer) in settings.issuers.iter().enumerate() {
            issuer
                .validate(&settings.issuers[..index], config)
                .map_err(|mistake| mistake.under(index).under("issuers"))?;
        }
        settings.login.iter().try_for_each(|login| login.validate(config)).map_err(|mistake| mistake.under("login"))?;
        settings.scopes.validate(config).map_err(|mistake| mistake.under("scopes"))
    }
}

impl<'de> Deserialize<'de> for Auth {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match WordOr::read(deserializer, &["none"])? {
            WordOr::Word(_) => Self::None,
            WordOr::Section(settings) => Self::Configured(settings),
        })
    }
}

impl JsonSchema for Auth {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Auth".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        WordOr::<AuthSettings>::schema(generator, "none")
    }
}

fn default_user_claim() -> String {
    "sub".into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Sha256;

    #[test]
    fn an_unsafe_or_useless_section_is_refused_with_its_cause() {
        let key = format!("{{name: a, sha256: '{}'}}", Sha256::of(b"key"));
        let opaque = "introspection: {client_id: a, client_secret: b}";
        let login = |more: &str| format!("{{login: {{issuer: 'https://a.example', client_id: a, {more}}}}}");
        let scopes = |scopes: &str| format!("{{api_keys: [{key}], scopes: {scopes}}}");
        for (auth, cause) in [
            ("{}".into(), "nobody could call"),
            ("{login: {}}".into(), "nobody could sign in"),
            (format!("{{api_keys: [{key}, {key}]}}"), "a name of its own"),
            (format!("{{api_keys: [{key}, {}]}}", key.replace("name: a", "name: a, tenant: t")), "a name of its own"),
            (format!("{{api_keys: [{key}, {}]}}", key.replace("name: a", "name: b")), "the same hash"),
            (format!("{{api_keys: [{}]}}", key.replace("name: a", "name: a, expires: soon")), "expected a date"),
            ("{issuers: [{issuer: 'http://a.example'}]}".into(), "https URL"),
            ("{issuers: [{issuer: a, jwks_url: 'http://a.example'}]}".into(), "https URL"),
            ("{issuers: [{issuer: 'https://a.example'}, {issuer: 'https://a.example'}]}".into(), "listed already"),
            (
                format!(
                    "{{issuers: [{{issuer: 'https://a.example', {opaque}}}, {{issuer: 'https://b.example', {opaque}}}]}}"
                ),
                "only one issuer",
            ),
            ("{login: {issuer: 'https://a.example'}}".into(), "`client_id` is missing"),
            (login("scopes: [email]"), "`openid`"),
            (login("parameters: {state: a}"), "sets this parameter itself"),
            (login("app_schemes: [javascript]"), "own scheme"),
            (login("access_token_lifetime: 2h"), "1s to 1h"),
            (login("documents: {hosts: ['https://a.example']}"), "no scheme"),
            (login("clients: [{client_id: a, redirect_uris: ['http://a.example']}]"), "loopback"),
            (scopes("{'a b': {}}"), "no spaces"),
            (scopes("{a: {includes: [a]}}"), "listed above"),
            (scopes("{a: {tools: [b]}}"), "`server` too"),
        ] {
            let error =
                Config::from_yaml(&format!("servers: {{}}\ntenants: {{}}\nauth: {auth}")).unwrap_err().to_string();
            assert!(error.contains(cause), "{auth}: {error}");
        }
    }

    #[test]
    fn replicas_must_be_given_credentials_that_all_of_them_know() {
        let file = format!("servers: {{}}\ncluster: {{redis: 'redis://redis', secret: {}}}", "s".repeat(32));
        assert!(Config::from_yaml(&file).unwrap_err().cause.contains("a key of its own"));
    }
}

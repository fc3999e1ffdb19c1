//! A server's `auth`: how the gateway gets a credential for it.

use http::{HeaderName, HeaderValue};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::transport::check_variable_name;
use super::{Config, FilePath, Isolation, Mistake, Secret, Server, Transport, urls};
use crate::identity::{Identity, Source};

/// Parameters that the protocol needs the gateway to set.
const RESERVED_PARAMETERS: &str = "response_type response_mode grant_type client_id client_secret redirect_uri scope \
                                   state resource code_challenge code_challenge_method subject_token";
/// Claims that the gateway's JWT sets itself.
const RESERVED_CLAIMS: &str = "iss sub aud exp iat nbf jti tenant tenant_id user idp client_id";

/// How the gateway signs in to a server.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerAuth {
    /// Each user's own OAuth grant or secret, the gateway's own token, the caller's token exchanged, or a JWT of ours.
    #[serde(rename = "type")]
    pub kind: CredentialKind,
    /// The authorization server. With `oauth` and no `client_id`, by default the one that the server names.
    pub issuer: Option<String>,
    /// Its token endpoint, if it publishes no metadata.
    pub token_url: Option<String>,
    /// Its authorization endpoint, if it publishes no metadata.
    pub authorization_url: Option<String>,
    /// Certificates of a private CA to trust for it, in PEM.
    pub ca: Option<FilePath>,
    /// The gateway's client id there. With `oauth`, register `PUBLIC_URL/connect/NAME/callback` as its redirect URI.
    pub client_id: Option<String>,
    /// The gateway's client secret there.
    pub client_secret: Option<Secret>,
    /// Where that secret goes. By default `basic`, unless the metadata offers only `post`.
    pub client_auth: Option<ClientAuth>,
    /// The URL of our client metadata document. By default `PUBLIC_URL/connect/NAME/client.json`; `""` to register.
    pub client_document: Option<String>,
    /// What to ask for. With `oauth`, by default what the server says that it needs.
    pub scopes: Option<Vec<String>>,
    /// The resource indicator (RFC 8707). By default `url` without its query; `""` sends none.
    pub resource: Option<String>,
    /// More parameters for the authorization request with `oauth`, otherwise for the token request.
    pub parameters: Option<IndexMap<String, String>>,
    /// The `aud` of a `jwt`, by default `url` without its query; or the `audience` of a token request.
    pub audience: Option<String>,
    /// The caller's claims that a `jwt` carries.
    pub claims: Option<Vec<String>>,
    /// The header that carries the credential. By default `Authorization`.
    pub header: Option<String>,
    /// The word before the credential in that header. By default `Bearer` in `Authorization`, otherwise none.
    pub scheme: Option<String>,
    /// The variable in which a `command` gets the user's `secret`.
    pub env: Option<String>,
    /// Tells users which `secret` to enter, and where to get it.
    pub help: Option<String>,
    /// Static credentials for API keys, by the key's name, or by `TENANT/NAME`.
    pub api_keys: Option<IndexMap<String, Secret>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CredentialKind {
    Oauth,
    Secret,
    ClientCredentials,
    TokenExchange,
    Jwt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    Basic,
    Post,
}

impl ServerAuth {
    /// Whether the caller's own token is traded for the server's (RFC 8693), and so must be kept.
    pub fn exchanges_token(&self) -> bool {
        self.kind == CredentialKind::TokenExchange
    }

    pub fn is_per_user(&self) -> bool {
        self.kind != CredentialKind::ClientCredentials
    }

    /// Whether each user connects an account, which the gateway stores.
    pub fn is_stored(&self) -> bool {
        matches!(self.kind, CredentialKind::Oauth | CredentialKind::Secret)
    }

    pub fn header_name(&self) -> Option<HeaderName> {
        self.header.as_deref().unwrap_or("authorization").parse().ok()
    }

    /// `None` if `credential` cannot go in a header.
    pub fn header_value(&self, credential: &str) -> Option<HeaderValue> {
        let usual = if self.header_name()? == http::header::AUTHORIZATION { "Bearer" } else { "" };
        let scheme = self.scheme.as_deref().unwrap_or(usual);
        let mut value = HeaderValue::try_from(format!("{scheme} {credential}").trim()).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// The static credential that the file gives this API key.
    pub fn given_to(&self, identity: &Identity) -> Option<&Secret> {
        let (Some(given), Source::ApiKey { tenant }) = (&self.api_keys, &identity.source) else { return None };
        given.get(&identity.subject).or_else(|| given.get(&format!("{}/{}", tenant.as_ref()?, identity.subject)))
    }

    pub(super) fn validate(&self, server: &Server, config: &Config) -> Result<(), Mistake> {
        self.validate_keys()?;
        self.validate_place(server)?;
        self.validate_client(config)?;
        self.validate_api_keys(config).map_err(|mistake| mistake.under("api_keys"))?;
        let problem = if !self.is_per_user() {
            return Ok(());
        } else if matches!(server.isolation, Isolation::Tenant | Isolation::Shared) {
            "each user has a credential of their own, so `isolation` must be `user` or `session`"
        } else if server.warm_spare {
            "each user has a credential of their own, so there can be no `warm_spare`"
        } else if self.exchanges_token() && config.auth.providers().is_empty() {
            "only a user's OAuth token can be exchanged, so this needs `auth.issuers` or `auth.login.issuer`"
        } else if self.is_stored() && !config.auth.issuers().is_empty() && config.auth.login().issuer.is_none() {
            "users connect their accounts on a page that must know who they are, so this needs `auth.login.issuer`"
        } else {
            return Ok(());
        };
        Err(Mistake::at("type", problem))
    }

    fn validate_keys(&self) -> Result<(), Mistake> {
        use CredentialKind::{ClientCredentials, Jwt, Oauth, Secret, TokenExchange};
        let clients = &[Oauth, ClientCredentials, TokenExchange][..];
        let keys = [
            ("issuer", self.issuer.is_some(), clients),
            ("token_url", self.token_url.is_some(), clients),
            ("authorization_url", self.authorization_url.is_some(), &[Oauth]),
            ("ca", self.ca.is_some(), clients),
            ("client_id", self.client_id.is_some(), clients),
            ("client_secret", self.client_secret.is_some(), clients),
            ("client_auth", self.client_auth.is_some(), clients),
            ("client_document", self.client_document.is_some(), &[Oauth]),
            ("scopes", self.scopes.is_some(), clients),
            ("resource", self.resource.is_some(), clients),
            ("parameters", self.parameters.is_some(), clients),
            ("audience", self.audience.is_some(), &[ClientCredentials, TokenExchange, Jwt]),
            ("claims", self.claims.is_some(), &[Jwt]),
            ("env", self.env.is_some(), &[Secret]),
            ("help", self.help.is_some(), &[Secret]),
            ("api_keys", self.api_keys.is_some(), &[Oauth, Secret, TokenExchange]),
        ];
        if let Some((key, ..)) = keys.iter().find(|(_, is_set, kinds)| *is_set && !kinds.contains(&self.kind)) {
            return Err(Mistake::at(key, "means nothing for this `type`"));
        }
        let among = |words: &'static str| move |name: &&String| words.split_whitespace().any(|word| word == *name);
        if let Some(name) = self.parameters.iter().flat_map(IndexMap::keys).find(among(RESERVED_PARAMETERS)) {
            return Err(Mistake::at(name, "the gateway sets this parameter itself").under("parameters"));
        }
        match self.claims.iter().flatten().find(among(RESERVED_CLAIMS)) {
            Some(name) => Err(Mistake::at("claims", format!("the gateway sets `{name}` itself"))),
            None => Ok(()),
        }
    }

    fn validate_place(&self, server: &Server) -> Result<(), Mistake> {
        let (key, problem) = match (&server.transport, self.env.as_deref()) {
            (Transport::Tunnel(_), _) => ("type", "no credential crosses a tunnel; set it where the server runs"),
            (Transport::Stdio(_), _) if self.kind != CredentialKind::Secret => {
                ("type", "a server with `command` can only take a `secret`")
            }
            (Transport::Stdio(_), _) if self.header.is_some() || self.scheme.is_some() => {
                ("env", "a server with `command` takes its secret in `env`, with no `header` or `scheme`")
            }
            (Transport::Stdio(stdio), Some(name)) if stdio.env.iter().any(|(other, _)| other == name) => {
                ("env", "the server's `env` sets this variable too")
            }
            (Transport::Stdio(_), Some(name)) if check_variable_name(name).is_ok() => return Ok(()),
            (Transport::Stdio(_), _) => ("env", "name the variable in which the program gets the secret"),
            (Transport::Http(_), Some(_)) => ("env", "only for a server with `command`"),
            (Transport::Http(http), None) => match self.header_name() {
                None => ("header", "not a valid header name"),
                Some(name) if http.headers.iter().any(|(other, _)| *other == name) => {
                    ("header", "the server's `headers` set this header too")
                }
                Some(_) if self.header_value("").is_none() => ("scheme", "this cannot go in a header"),
                Some(_) => return Ok(()),
            },
        };
        Err(Mistake::at(key, problem))
    }

    fn validate_client(&self, config: &Config) -> Result<(), Mistake> {
        let endpoints =
            [("issuer", &self.issuer), ("token_url", &self.token_url), ("authorization_url", &self.authorization_url)];
        for (key, url) in endpoints {
            url.iter().try_for_each(|url| urls::check_provider(url, config)).map_err(|mistake| mistake.under(key))?;
        }
        let is_oauth = self.kind == CredentialKind::Oauth;
        let needs_client = matches!(self.kind, CredentialKind::ClientCredentials | CredentialKind::TokenExchange)
            || self.client_secret.is_some()
            || self.token_url.is_some();
        let is_document = |url: &str| url.is_empty() || Url::parse(url).is_ok_and(|url| url.scheme() == "https");
        let (key, problem) = if needs_client && self.client_id.is_none() {
            ("client_id", "give the gateway's client id at the authorization server")
        } else if self.client_id.is_some() && self.issuer.is_none() && (is_oauth || self.token_url.is_none()) {
            ("issuer", "name the authorization server that issued `client_id`, so that no other is sent its secret")
        } else if is_oauth && self.token_url.is_some() != self.authorization_url.is_some() {
            ("token_url", "give both `token_url` and `authorization_url`, or neither")
        } else if !self.client_document.as_deref().is_none_or(is_document) {
            ("client_document", "expected an https URL, or \"\"")
        } else if self.scopes.iter().flatten().any(|scope| scope.is_empty() || scope.contains(' ')) {
            ("scopes", "give each scope as an item of its own")
        } else {
            return Ok(());
        };
        Err(Mistake::at(key, problem))
    }

    fn validate_api_keys(&self, config: &Config) -> Result<(), Mistake> {
        let keys = config.auth.api_keys();
        for (name, credential) in self.api_keys.iter().flatten() {
            let in_full = |key: &super::ApiKey| Some(format!("{}/{}", key.tenant.as_ref()?, key.name));
            match keys.iter().filter(|key| key.name == *name || in_full(key).as_ref() == Some(name)).count() {
                0 => {
                    return Err(Mistake::unknown("API key", name, keys.iter().map(|key| key.name.as_str())).under(name));
                }
                1 if credential.expose().is_empty() || self.header_value(credential.expose()).is_none() => {
                    return Err(Mistake::at(name, "a credential is one line of text"));
                }
                1 => {}
                _ => return Err(Mistake::at(name, "several API keys have this name; write it as TENANT/NAME")),
            }
        }
        Ok(())
    }
}

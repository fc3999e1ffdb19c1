//! An authorization server's token endpoint, through the `oauth2` crate.

use std::borrow::Cow;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use http::StatusCode;
use oauth2::basic::{BasicClient, BasicErrorResponse, BasicTokenResponse};
use oauth2::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet, EndpointSet, HttpRequest,
    HttpResponse, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::{Client, ClientKind};
use super::discovery::is_same_issuer;
use super::{Credentials, challenge, reach};
use crate::identity::unix_ms;
use crate::net;
use crate::wire::Payload;

const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
/// A token is renewed this long before its end, or after three quarters of a shorter life.
const MARGIN_MS: u64 = 30_000;

type OauthClient = BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

/// Where tokens come from, as whom, and for what.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub issuer: String,
    pub url: String,
    pub revocation_url: Option<String>,
    pub client: Client,
    pub resource: Option<String>,
}

pub struct Issued {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub life: Life,
    pub scopes: Option<Vec<String>>,
}

/// In milliseconds since the Unix epoch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Life {
    pub renew_at: u64,
    pub ends_at: u64,
}

impl Life {
    pub const ENDLESS: Self = Self { renew_at: u64::MAX, ends_at: u64::MAX };

    pub fn of(began: u64, seconds: u64) -> Self {
        let length = seconds.saturating_mul(1000);
        let ends_at = began.saturating_add(length);
        Self { renew_at: ends_at - MARGIN_MS.min(length / 4), ends_at }
    }
}

/// Its text holds nothing that was sent, and nothing that came but an error's code.
pub enum TokenError {
    Refused(String),
    Failed(String),
}

impl TokenError {
    pub fn is(&self, codes: &[&str]) -> bool {
        matches!(self, Self::Refused(code) if codes.contains(&code.as_str()))
    }
}

impl fmt::Display for TokenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(code) => write!(f, "its authorization server answered with {code}"),
            Self::Failed(cause) => write!(f, "its authorization server failed: {cause}"),
        }
    }
}

impl Credentials {
    pub(super) async fn redeem(
        &self,
        endpoint: &Endpoint,
        code: &str,
        verifier: &str,
        redirect_uri: String,
    ) -> Result<Issued, TokenError> {
        let client = self.oauth_client(endpoint)?;
        let mut request = client
            .exchange_code(AuthorizationCode::new(code.into()))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier.into()))
            .set_redirect_uri(Cow::Owned(RedirectUrl::new(redirect_uri).map_err(invalid_url)?));
        if let Some(resource) = &endpoint.resource {
            request = request.add_extra_param("resource", resource);
        }
        self.issued(unix_ms(), request.request_async(&self.courier(None)).await)
    }

    pub(super) async fn refresh(&self, endpoint: &Endpoint, token: &str) -> Result<Issued, TokenError> {
        let (client, token) = (self.oauth_client(endpoint)?, RefreshToken::new(token.into()));
        let mut request = client.exchange_refresh_token(&token);
        if let Some(resource) = &endpoint.resource {
            request = request.add_extra_param("resource", resource);
        }
        self.issued(unix_ms(), request.request_async(&self.courier(None)).await)
    }

    /// A token of our own or, given a caller's, one in exchange for it.
    pub(super) async fn obtain(&self, endpoint: &Endpoint, subject: Option<&str>) -> Result<Issued, TokenError> {
        let mut parameters = indexmap::IndexMap::new();
        parameters.extend(endpoint.resource.as_deref().map(|resource| ("resource", resource)));
        parameters.extend(self.auth.audience.as_deref().map(|audience| ("audience", audience)));
        if let Some(subject) = subject {
            let kinds = ["subject_token_type", "requested_token_type"].map(|name| (name, ACCESS_TOKEN));
            parameters.extend(kinds.into_iter().chain([("subject_token", subject)]));
        }
        parameters.extend(self.auth.parameters.iter().flatten().map(|(name, value)| (name.as_str(), value.as_str())));
        let client = self.oauth_client(endpoint)?;
        let mut request = client.exchange_client_credentials();
        request = request.add_scopes(self.auth.scopes.iter().flatten().cloned().map(Scope::new));
        for (name, value) in parameters {
            request = request.add_extra_param(name, value);
        }
        let issued =
            self.issued(unix_ms(), request.request_async(&self.courier(subject.map(|_| TOKEN_EXCHANGE))).await)?;
        match subject == Some(&issued.access_token) {
            true => Err(TokenError::Failed("it gave back the caller's own token, which no server is sent".into())),
            false => Ok(issued),
        }
    }

    /// RFC 7009, where the provider offers it.
    pub(super) async fn revoke(&self, endpoint: &Endpoint, token: oauth2::StandardRevocableToken) -> Option<()> {
        let mut url = self.reach.checked("revocation endpoint", endpoint.revocation_url.as_ref()?).ok()?;
        let courier = Courier { uri: Some(url.as_str().parse().ok()?), ..self.courier(None) };
        url.set_scheme("https").ok()?;
        let client = self.oauth_client(endpoint).ok()?.set_revocation_url(oauth2::RevocationUrl::from_url(url));
        client.revoke_token(token).ok()?.request_async(&courier).await.ok()
    }

    /// Whether the file still stands behind a stored endpoint.
    pub(super) fn stands_behind(&self, endpoint: &Endpoint) -> bool {
        let is_preset = matches!(endpoint.client.kind, ClientKind::Preset);
        self.auth.issuer.as_ref().is_none_or(|issuer| is_same_issuer(issuer, &endpoint.issuer))
            && (!is_preset || self.auth.client_id.as_ref() == Some(&endpoint.client.id))
    }

    fn oauth_client(&self, endpoint: &Endpoint) -> Result<OauthClient, TokenError> {
        if !self.stands_behind(endpoint) {
            return Err(TokenError::Failed("the file now names another issuer or client".into()));
        }
        let secret = match &endpoint.client.kind {
            ClientKind::Preset => self.auth.client_secret.as_ref().map(|secret| secret.expose()),
            ClientKind::Document => None,
            ClientKind::Registered { secret, .. } => secret.as_deref(),
        };
        let client = BasicClient::new(ClientId::new(endpoint.client.id.clone()))
            .set_token_uri(TokenUrl::new(endpoint.url.clone()).map_err(invalid_url)?)
            .set_auth_type(if endpoint.client.secret_in_body { AuthType::RequestBody } else { AuthType::BasicAuth });
        Ok(match secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.into())),
            None => client,
        })
    }

    fn courier(&self, grant_type: Option<&'static str>) -> Courier {
        Courier { client: self.reach.for_provider().clone(), grant_type, uri: None }
    }

    fn issued(
        &self,
        asked_at: u64,
        outcome: Result<BasicTokenResponse, RequestTokenError<io::Error, BasicErrorResponse>>,
    ) -> Result<Issued, TokenError> {
        let unreadable = || TokenError::Failed("its answer holds no bearer token".into());
        let response = outcome.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => {
                TokenError::Refused(reach::error_code(refusal.error().as_ref()).into())
            }
            RequestTokenError::Request(error) => TokenError::Failed(error.to_string()),
            RequestTokenError::Parse(..) | RequestTokenError::Other(_) => unreadable(),
        })?;
        let access_token = response.access_token().secret().clone();
        let needs_proof = ["dpop", "mac"].contains(&response.token_type().as_ref());
        if needs_proof || access_token.is_empty() || self.auth.header_value(&access_token).is_none() {
            return Err(unreadable());
        }
        let seconds = response.expires_in().map(|life| life.as_secs()).filter(|seconds| *seconds > 0);
        Ok(Issued {
            access_token,
            refresh_token: response
                .refresh_token()
                .map(|token| token.secret().clone())
                .filter(|token| !token.is_empty()),
            life: seconds.map_or(Life::ENDLESS, |seconds| Life::of(asked_at, seconds)),
            scopes: response.scopes().map(|all| challenge::scopes(all.iter().flat_map(|scope| scope.split(',')))),
        })
    }
}

fn invalid_url(error: url::ParseError) -> TokenError {
    TokenError::Failed(format!("a URL is not valid: {error}"))
}

/// Carries the crate's requests over our client.
struct Courier {
    client: net::Client,
    /// Replaces `client_credentials`: the crate has no token exchange, which differs in nothing else.
    grant_type: Option<&'static str>,
    /// Replaces the request's: the crate revokes only over https, even on loopback.
    uri: Option<http::Uri>,
}

impl<'c> AsyncHttpClient<'c> for Courier {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let mut request = request.map(|body| {
            let mut form = url::form_urlencoded::Serializer::new(String::new());
            for (name, value) in url::form_urlencoded::parse(&body) {
                form.append_pair(&name, self.grant_type.filter(|_| name == "grant_type").unwrap_or(&value));
            }
            Payload::from(form.finish())
        });
        if let Some(uri) = &self.uri {
            *request.uri_mut() = uri.clone();
        }
        Box::pin(async move {
            let response = reach::fetch(&self.client, request).await.map_err(io::Error::other)?;
            let status = response.status();
            let answer = reach::json::<Value>(&response).filter(Value::is_object);
            if !status.is_success() && (answer.is_none() || status.is_server_error()) {
                return Err(io::Error::other(format!("HTTP {status}")));
            }
            Ok(standard(status, answer.unwrap_or_else(|| serde_json::json!({}))))
        })
    }
}

/// Mends what well-known providers get wrong: an error under 200, a lifetime in quotes, no token type.
fn standard(status: StatusCode, mut answer: Value) -> HttpResponse {
    if let Some(seconds) = answer["expires_in"].as_str().map(|text| text.parse::<u64>().ok()) {
        answer["expires_in"] = seconds.into();
    }
    if answer["token_type"].is_null() {
        answer["token_type"] = "Bearer".into();
    }
    let mut response = HttpResponse::new(answer.to_string().into());
    if !status.is_success() || answer["error"].is_string() {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    response
}

//! Finds a server's authorization server (RFC 9728), and what that offers (RFC 8414).

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, Request};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::challenge::{self, Challenge};
use super::{Credentials, reach};
use crate::identity::Caller;
use crate::upstream::Server;
use crate::upstream::transport::{self, Origin};
use crate::wire::revision::meta;
use crate::wire::{Revision, headers};

/// An authorization server's metadata.
#[derive(Default, Deserialize)]
pub struct Provider {
    pub issuer: String,
    pub token_endpoint: String,
    pub authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// All that is needed to send a user to authorize.
pub struct Discovery {
    pub provider: Provider,
    pub authorization_url: Url,
    pub resource: Option<String>,
    /// What the server needs to begin with.
    pub scopes: Vec<String>,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

pub fn lists(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|listed| listed == item)
}

impl Server {
    /// Never cached, so that a server's move to another authorization server is seen at the next connection.
    pub(super) async fn discover(&self, caller: &Caller) -> Result<Discovery, String> {
        let credentials = self.credentials();
        let origin = self.origin.as_ref().ok_or("it has no URL")?;
        let challenge = self.provoke_challenge(origin, caller).await?;
        let metadata = credentials.resource_metadata(origin, challenge.resource_metadata.as_deref()).await?;
        let is_own =
            |resource: &String| covers(resource, &origin.url) || credentials.auth.resource.as_ref() == Some(resource);
        if metadata.as_ref().is_some_and(|metadata| !is_own(&metadata.resource)) {
            return Err("its metadata describes another resource, whose tokens it must not be sent".into());
        }
        let named = metadata.as_ref().map_or(&[][..], |metadata| &metadata.authorization_servers);
        let issuer = match (&credentials.auth.issuer, named.first()) {
            (Some(pinned), Some(first)) if !named.iter().any(|issuer| is_same_issuer(issuer, pinned)) => {
                return Err(format!("it names the authorization server {first:.200?}, which is not its `auth.issuer`"));
            }
            (Some(issuer), _) | (None, Some(issuer)) => issuer,
            (None, None) => return Err("it names no authorization server; set its `auth.issuer`".into()),
        };
        let provider = credentials.provider(issuer).await?;
        if credentials.auth.token_url.is_none() && !lists(&provider.code_challenge_methods_supported, "S256") {
            return Err("its authorization server does not say that it supports PKCE with S256".into());
        }
        let authorization_url = provider.authorization_endpoint.as_deref().unwrap_or_default();
        let challenged = Some(&challenge.scopes).filter(|scopes| !scopes.is_empty());
        let supported = metadata.as_ref().and_then(|metadata| metadata.scopes_supported.as_ref());
        Ok(Discovery {
            authorization_url: credentials.reach.checked("authorization endpoint", authorization_url)?,
            resource: credentials.resource(metadata.as_ref().map(|metadata| metadata.resource.as_str())),
            scopes: challenge::scopes(
                credentials.auth.scopes.as_ref().or(challenged).or(supported).into_iter().flatten(),
            ),
            provider,
        })
    }

    /// Asks for a list, since some servers greet anyone.
    async fn provoke_challenge(&self, origin: &Origin, caller: &Caller) -> Result<Challenge, String> {
        let (method, revision) = ("tools/list", Revision::MODERN.name());
        let params = json!({ "_meta": { meta::VERSION: revision, meta::CAPABILITIES: {} } });
        let body = json!({ "jsonrpc": "2.0", "id": 0, "method": method, "params": params });
        let mut request = Request::new(body.to_string().into());
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, origin.uri.clone());
        *request.headers_mut() = transport::file_headers(self, Some(caller)).map_err(|failure| failure.message)?;
        let own = [
            (CONTENT_TYPE, "application/json"),
            (ACCEPT, "application/json, text/event-stream"),
            (headers::VERSION, revision),
            (headers::METHOD, method),
        ];
        request.headers_mut().extend(own.map(|(name, value)| (name, HeaderValue::from_static(value))));
        match tokio::time::timeout(reach::TIMEOUT, origin.client.send(request)).await {
            Ok(Ok(response)) => Ok(Challenge::of(response.headers())),
            Ok(Err(error)) => Err(format!("it cannot be reached: {error}")),
            Err(_) => Err("it does not answer".into()),
        }
    }
}

impl Credentials {
    /// The metadata of `issuer`, unless the file gives the endpoints.
    pub(super) async fn provider(&self, issuer: &str) -> Result<Provider, String> {
        if let Some(token_endpoint) = self.auth.token_url.clone() {
            let authorization_endpoint = self.auth.authorization_url.clone();
            return Ok(Provider {
                issuer: issuer.into(),
                token_endpoint,
                authorization_endpoint,
                ..Provider::default()
            });
        }
        let url = self.reach.checked("authorization server", issuer)?;
        for place in provider_places(&url) {
            let Some(provider) = reach::get::<Provider>(self.reach.for_provider(), &place).await? else { continue };
            if !is_same_issuer(&provider.issuer, issuer) {
                return Err(format!("the metadata of {issuer:.200?} names another issuer"));
            }
            self.reach.checked("token endpoint", &provider.token_endpoint)?;
            return Ok(provider);
        }
        Err(format!("its authorization server {issuer:.200?} publishes no metadata"))
    }

    async fn resource_metadata(
        &self,
        origin: &Origin,
        named: Option<&str>,
    ) -> Result<Option<ResourceMetadata>, String> {
        if let Some(named) = named {
            let is_own = Url::parse(named).is_ok_and(|url| url.origin() == origin.url.origin());
            if !is_own {
                self.reach.checked("resource metadata URL", named)?;
            }
            // Only the server's own origin is shown its client certificate.
            let metadata = reach::get(if is_own { &origin.client } else { self.reach.for_server() }, named).await?;
            return metadata.map(Some).ok_or_else(|| "its resource metadata is not where it says".into());
        }
        let root = format!("{}/.well-known/oauth-protected-resource", origin.url.origin().ascii_serialization());
        let path = origin.url.path().trim_end_matches('/');
        match reach::get(&origin.client, &format!("{root}{path}")).await? {
            None if !path.is_empty() => reach::get(&origin.client, &root).await,
            found => Ok(found),
        }
    }
}

/// In the order that the specification gives.
fn provider_places(issuer: &Url) -> Vec<String> {
    let (origin, path) = (issuer.origin().ascii_serialization(), issuer.path().trim_end_matches('/'));
    let mut places = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    places.dedup();
    places
}

/// URL libraries add a slash to a bare origin, and both spellings have the same metadata.
pub fn is_same_issuer(one: &str, other: &str) -> bool {
    let adds_slash = |long: &str, short: &str| long.strip_suffix('/') == Some(short) && short.matches('/').count() == 2;
    one == other || adds_slash(one, other) || adds_slash(other, one)
}

/// Whether `resource` is the server's URL, or a parent of it.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let below = server.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == server.origin() && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_urls_at_or_below_it() {
        let server = "https://s.example/team/mcp?key=1".parse().unwrap();
        for resource in ["https://s.example", "https://S.example:443/team/", "https://s.example/team/mcp"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in ["https://s.example/te", "https://s.example/other", "http://s.example", "https://t.example", ""]
        {
            assert!(!covers(resource, &server), "{resource}");
        }
    }

    #[test]
    fn issuers_may_differ_only_in_the_slash_after_a_bare_origin() {
        assert!(is_same_issuer("https://a.example/", "https://a.example"));
        assert!(!is_same_issuer("https://a.example/t/", "https://a.example/t"));
        assert!(!is_same_issuer("https://A.example", "https://a.example"));
    }
}

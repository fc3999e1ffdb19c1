//! Who we are to an authorization server: a preset client, a metadata document, or a registration.

use std::time::Duration;

use http::Request;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::discovery::{Provider, lists};
use super::{Credentials, reach};
use crate::config::{ClientAuth, is_loopback};
use crate::identity::{Digest, unix_now};
use crate::upstream::Server;

const SPACE: &str = "server-clients";
/// Grants keep their own copy of a registration, so its end costs nobody their connection.
const KEPT: Duration = Duration::from_hours(90 * 24);
/// A registration is not replaced on suspicion before it is this many seconds old.
const SETTLING: u64 = 600;

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub secret_in_body: bool,
    pub kind: ClientKind,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientKind {
    /// Its secret stays in the file, where it may be rotated.
    Preset,
    Document,
    Registered {
        secret: Option<String>,
        at: u64,
        key: String,
    },
}

#[derive(Deserialize)]
struct Registration {
    client_id: String,
    client_secret: Option<String>,
    client_secret_expires_at: Option<u64>,
    token_endpoint_auth_method: Option<String>,
}

/// Each server has a redirect URI of its own, so that one's authorization server cannot pass for another's.
pub fn redirect_uri(base_url: &str, server: &str) -> String {
    format!("{base_url}/connect/{server}/callback")
}

/// Our Client ID Metadata Document towards one server.
pub fn client_document(base_url: &str, server: &str) -> Value {
    let mut document = description(base_url, server, "none");
    document["client_id"] = document_url(base_url, server).into();
    document
}

fn document_url(base_url: &str, server: &str) -> String {
    format!("{base_url}/connect/{server}/client.json")
}

fn description(base_url: &str, server: &str, method: &str) -> Value {
    let is_local = base_url.parse().is_ok_and(|url| is_loopback(&url));
    json!({
        "client_name": "Portico",
        "application_type": if is_local { "native" } else { "web" },
        "redirect_uris": [redirect_uri(base_url, server)],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    })
}

/// The way to authenticate that suits `provider`.
fn auth_method(provider: &Provider) -> &'static str {
    let methods = ["client_secret_basic", "client_secret_post", "none"];
    let offered = methods.into_iter().find(|method| lists(&provider.token_endpoint_auth_methods_supported, method));
    offered.unwrap_or(methods[0])
}

impl Credentials {
    pub(super) fn preset_client(&self, provider: &Provider) -> Option<Client> {
        let usual = auth_method(provider) == "client_secret_post";
        let secret_in_body = self.auth.client_auth.map_or(usual, |chosen| chosen == ClientAuth::Post);
        Some(Client { id: self.auth.client_id.clone()?, secret_in_body, kind: ClientKind::Preset })
    }
}

impl Server {
    /// `suspect` is a client with which a user went to authorize and never came back. A provider that has forgotten a
    /// registration tells only the browser, so that is our one sign of it.
    pub(super) async fn client(
        &self,
        provider: &Provider,
        scopes: &[String],
        suspect: Option<&str>,
    ) -> Result<Client, String> {
        let credentials = self.credentials();
        if let Some(client) = credentials.preset_client(provider) {
            return Ok(client);
        }
        let base_url = self.base_url();
        let id = credentials.auth.client_document.clone().unwrap_or_else(|| document_url(&base_url, self.name()));
        if provider.client_id_metadata_document_supported == Some(true) && id.starts_with("https://") {
            return Ok(Client { id, secret_in_body: true, kind: ClientKind::Document });
        }

        let mut wish = description(&base_url, self.name(), auth_method(provider));
        let is_known = |scope: &String| provider.scopes_supported.is_none() || lists(&provider.scopes_supported, scope);
        if !scopes.is_empty() && scopes.iter().all(is_known) {
            wish["scope"] = scopes.join(" ").into();
        }
        let key = format!("v1/{}", Digest::of(&[provider.issuer.as_bytes(), wish.to_string().as_bytes()]));
        let store = self.credential_store();
        let is_suspect = |client: &Client| {
            suspect == Some(&client.id)
                && matches!(client.kind, ClientKind::Registered { at, .. } if at + SETTLING < unix_now())
        };
        let known = store.get_json(SPACE, &key).await.map_err(|error| self.store_failure(&error).message)?;
        if let Some(client) = known.filter(|client| !is_suspect(client)) {
            return Ok(client);
        }
        let (client, lifetime) = self.register(provider, &wish, &key).await?;
        let kept = store.put_json(SPACE, &key, &client, Some(lifetime)).await;
        kept.map(|()| client).map_err(|error| self.store_failure(&error).message)
    }

    /// Drops a registration that its provider no longer knows, unless it was replaced already.
    pub(super) async fn forget_client(&self, client: &Client) {
        let (ClientKind::Registered { key, .. }, Ok(stored)) = (&client.kind, serde_json::to_vec(client)) else {
            return;
        };
        self.credential_store().swap(SPACE, key, Some(&stored), None, None).await.ok();
    }

    async fn register(&self, provider: &Provider, wish: &Value, key: &str) -> Result<(Client, Duration), String> {
        let reach = &self.credentials().reach;
        let url = provider.registration_endpoint.as_deref().ok_or_else(|| {
            let redirect = redirect_uri(&self.base_url(), self.name());
            format!(
                "its authorization server takes no registrations; an administrator must register the redirect URI \
                 {redirect} there, and set the server's `auth.client_id` and `auth.issuer`"
            )
        })?;
        let request = Request::post(reach.checked("registration endpoint", url)?.as_str());
        let request = request.header(CONTENT_TYPE, "application/json").body(wish.to_string().into());
        let request = request.map_err(|_| "its registration endpoint is not a valid URL")?;
        let response = reach::fetch(reach.for_provider(), request).await?;
        let given = reach::json::<Registration>(&response).filter(|_| response.status().is_success());
        let given = given.ok_or_else(|| {
            let answer = reach::json::<Value>(&response).unwrap_or_default();
            let code = reach::error_code(answer["error"].as_str().unwrap_or_default());
            format!("its authorization server refused to register us: HTTP {} with {code}", response.status())
        })?;
        let method = given.token_endpoint_auth_method.as_deref().unwrap_or(auth_method(provider));
        let secret = given.client_secret.filter(|_| method != "none");
        let expires = given.client_secret_expires_at.filter(|at| *at > 0);
        // Half, so that a grant made with it has time to be used.
        let lifetime = expires.map_or(KEPT, |at| Duration::from_secs(at.saturating_sub(unix_now()) / 2 + 1).min(KEPT));
        let kind = ClientKind::Registered { secret, at: unix_now(), key: key.into() };
        Ok((Client { id: given.client_id, secret_in_body: method == "client_secret_post", kind }, lifetime))
    }
}

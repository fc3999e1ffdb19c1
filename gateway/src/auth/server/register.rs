//! Dynamic client registration (RFC 7591).
//!
//! A client's id is its sealed registration, so strangers cannot fill the store or crowd others out.

use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::clients::{self, Client, Credential, Origin};
use super::error::{OAuthError, reply};
use crate::auth::{Auth, Refusal, jwt};
use crate::identity::{Claims, Digest, random_token, unix_now};
use crate::wire::read_document;

const CONTEXT: &[&[u8]] = &[b"client registration v1"];
/// Holds a mark for each registration that someone has signed in with lately.
const IN_USE: &str = "clients";
/// The id travels in URLs.
const MAX_ID: usize = 2048;

/// When it was made, its name, its redirect URIs and its secret. A tuple keeps the id short.
#[derive(Serialize, Deserialize)]
struct Registration(u64, String, Vec<String>, Option<Digest>);

pub async fn register(State(auth): State<Auth>, body: Bytes) -> Result<Response, OAuthError> {
    let invalid = |description| OAuthError::new("invalid_client_metadata", description);
    let metadata: Claims = read_document(&body).ok_or_else(|| invalid("the body is not a JSON object"))?;
    let redirect_uris = clients::redirects_in(&metadata, auth.settings().login());
    if redirect_uris.is_empty() {
        let rule = "a redirect URI must be https, http on loopback, or of a scheme in `auth.login.app_schemes`";
        return Err(OAuthError::new("invalid_redirect_uri", rule));
    }
    let method = jwt::text(&metadata, "token_endpoint_auth_method").unwrap_or("client_secret_basic");
    let secret = match method {
        "none" => None,
        "client_secret_basic" | "client_secret_post" => Some(random_token()),
        _ => {
            return Err(invalid(
                "`token_endpoint_auth_method` must be none, client_secret_basic or client_secret_post",
            ));
        }
    };
    let hash = secret.as_deref().map(clients::secret_digest);
    let registration = Registration(unix_now(), clients::name_in(&metadata), redirect_uris, hash);
    let id = auth.sealer().seal_token(CONTEXT, &registration);
    if id.len() > MAX_ID {
        return Err(invalid("the name and redirect URIs are too long; register fewer"));
    }
    let Registration(issued, name, redirect_uris, _) = registration;
    let mut registered = json!({
        "client_id": id,
        "client_id_issued_at": issued,
        "client_name": name,
        "redirect_uris": redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
    });
    if let Some(secret) = secret {
        registered["client_secret"] = secret.into();
        registered["client_secret_expires_at"] = 0.into();
    }
    Ok(reply(StatusCode::CREATED, registered))
}

impl Auth {
    pub(super) async fn registered(&self, sealed: &str) -> Result<Client, Refusal> {
        let login = self.settings().login();
        let unknown = || {
            Refusal::invalid(
                "the application is not registered here, or no longer; remove this server from it and add it again",
            )
        };
        let registration = self.sealer().open_token(CONTEXT, sealed).filter(|_| login.registration);
        let Registration(issued, name, mut redirect_uris, secret) = registration.ok_or_else(unknown)?;
        let id = format!("registered-{}", Digest::of(&[sealed.as_bytes()]));
        let old = issued + login.registration_lifetime.as_secs() <= unix_now();
        if old && self.0.store.get(IN_USE, &id).await?.is_none() {
            return Err(unknown());
        }
        redirect_uris.retain(|uri| login.allows_redirect(uri));
        let credential = secret.map_or(Credential::None, Credential::Secret);
        Ok(Client { id, name, redirect_uris, origin: Origin::Registration, credential })
    }

    /// Starts a registration's lifetime anew.
    pub(super) async fn mark_in_use(&self, client: &Client) {
        let lifetime = Some(self.settings().login().registration_lifetime);
        if client.origin == Origin::Registration
            && let Err(error) = self.0.store.put(IN_USE, &client.id, b"1", lifetime).await
        {
            tracing::warn!(%error, "cannot extend a client's registration");
        }
    }
}

//! The OAuth 2.1 authorization server that hosts sign in to.
//!
//! A sign-in goes from `authorize` through `sign_in` to `token`. Whatever precedes a proven identity is sealed and
//! left with the browser or the client, so a stranger can make us store nothing and any replica can take any step.

pub mod access;
pub mod authorize;
mod client_auth;
mod clients;
pub mod documents;
mod error;
pub mod grants;
mod id_jag;
pub mod oidc;
pub mod params;
mod redirect;
mod refresh;
pub mod register;
pub mod sign_in;
pub mod token;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::Auth;
use crate::identity::Signer;

pub const AUTHORIZE_PATH: &str = "/oauth/authorize";
pub const TOKEN_PATH: &str = "/oauth/token";
pub const REGISTER_PATH: &str = "/oauth/register";
pub const REVOKE_PATH: &str = "/oauth/revoke";

/// RFC 8414.
pub async fn metadata(State(auth): State<Auth>) -> Json<Value> {
    let (base, settings) = (auth.base(), auth.settings());
    let methods = ["none", "client_secret_basic", "client_secret_post", "private_key_jwt"];
    let algorithms = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"];
    let takes_id_jag = auth.id_jag_provider().is_some();
    let grants = ["authorization_code", "refresh_token"].into_iter().chain(takes_id_jag.then_some(id_jag::GRANT_TYPE));
    let mut document = json!({
        "issuer": base,
        "authorization_endpoint": format!("{base}{AUTHORIZE_PATH}"),
        "token_endpoint": format!("{base}{TOKEN_PATH}"),
        "revocation_endpoint": format!("{base}{REVOKE_PATH}"),
        "jwks_uri": format!("{base}{}", Signer::JWKS_PATH),
        "scopes_supported": settings.scopes().basic().chain(["offline_access"]).collect::<Vec<_>>(),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": grants.collect::<Vec<_>>(),
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": methods,
        "token_endpoint_auth_signing_alg_values_supported": algorithms,
        "revocation_endpoint_auth_methods_supported": methods,
        "revocation_endpoint_auth_signing_alg_values_supported": algorithms,
        "authorization_response_iss_parameter_supported": true,
        "client_id_metadata_document_supported": auth.0.documents.is_on(),
    });
    if settings.login().registration {
        document["registration_endpoint"] = format!("{base}{REGISTER_PATH}").into();
    }
    if takes_id_jag {
        document["authorization_grant_profiles_supported"] = json!([id_jag::PROFILE]);
    }
    Json(document)
}

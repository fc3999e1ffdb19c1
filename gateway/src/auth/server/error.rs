//! OAuth's errors, as clients get them.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use crate::auth::{Refusal, challenge};
use crate::store;

pub struct OAuthError {
    pub code: &'static str,
    pub description: String,
}

impl OAuthError {
    pub fn new(code: &'static str, description: impl AsRef<str>) -> Self {
        Self { code, description: challenge::description(description.as_ref()) }
    }

    pub fn request(description: impl AsRef<str>) -> Self {
        Self::new("invalid_request", description)
    }

    pub fn missing(parameter: &str) -> Self {
        Self::request(format!("the parameter `{parameter}` is missing"))
    }

    /// An outage never gets `code`, on which a client would throw good credentials away.
    pub fn refused(code: &'static str, refusal: Refusal) -> Self {
        if let Refusal::Unavailable(_, cause) = &refusal {
            tracing::warn!(cause, "a sign-in cannot be served");
            return Self::new("temporarily_unavailable", refusal.failure().message);
        }
        Self::new(code, refusal.to_string())
    }
}

impl From<Refusal> for OAuthError {
    fn from(refusal: Refusal) -> Self {
        Self::refused("invalid_grant", refusal)
    }
}

impl From<store::Error> for OAuthError {
    fn from(error: store::Error) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let (status, extra) = match self.code {
            "invalid_client" => (StatusCode::UNAUTHORIZED, Some((header::WWW_AUTHENTICATE, "Basic realm=\"portico\""))),
            "temporarily_unavailable" => (StatusCode::SERVICE_UNAVAILABLE, Some((header::RETRY_AFTER, "2"))),
            _ => (StatusCode::BAD_REQUEST, None),
        };
        let mut response = reply(status, json!({ "error": self.code, "error_description": self.description }));
        response.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

pub fn reply(status: StatusCode, body: Value) -> Response {
    (status, [(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

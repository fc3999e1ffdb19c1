//! Tells a host where to sign in: the `WWW-Authenticate` challenge, and the metadata (RFC 9728) that it leads to.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, Uri};
use serde_json::json;

use super::Auth;
use super::resource::{MERGED, endpoint_path};
use crate::wire::{Code, Failure};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub async fn metadata(State(auth): State<Auth>, uri: Uri) -> Response {
    let path = match uri.path().strip_prefix(METADATA_PATH).unwrap_or_default() {
        "" | "/" => Some(MERGED),
        path => as_typed(path),
    };
    let Some(path) = path else { return StatusCode::NOT_FOUND.into_response() };
    let (base, settings) = (auth.base(), auth.settings());
    // Some hosts use only the first.
    let ours = settings.serves_hosts().then_some(base);
    let theirs = settings.issuers().iter().map(|issuer| issuer.issuer.as_str());
    let mut document = json!({
        "resource": format!("{base}{path}"),
        "resource_name": "Portico",
        "authorization_servers": ours.into_iter().chain(theirs).collect::<Vec<_>>(),
        "bearer_methods_supported": ["header"],
    });
    let scopes = auth.advertised(settings.scopes().basic());
    if !scopes.is_empty() {
        document["scopes_supported"] = scopes.into();
    }
    Json(document).into_response()
}

impl Auth {
    /// The `WWW-Authenticate` header that goes with a failure on the endpoint at `path`, if any does.
    pub fn challenge(&self, failure: &Failure, path: &str) -> Option<HeaderValue> {
        match failure.code {
            Code::Unauthenticated => self.bearer_challenge(Some(("invalid_token", failure)), path),
            Code::InsufficientScope => self.bearer_challenge(Some(("insufficient_scope", failure)), path),
            _ => None,
        }
    }

    pub(super) fn bearer_challenge(&self, error: Option<(&str, &Failure)>, path: &str) -> Option<HeaderValue> {
        let mut parts = Vec::new();
        if let Some((name, _)) = error {
            parts.push(format!("error=\"{name}\""));
        }
        parts.push(format!("resource_metadata=\"{}{METADATA_PATH}{}\"", self.base(), as_typed(path).unwrap_or(MERGED)));
        let wanted = error.and_then(|(_, failure)| failure.data.as_deref()?["scope"].as_str());
        let scopes = match wanted {
            Some(wanted) => self.advertised(wanted.split(' ')),
            None => self.advertised(self.settings().scopes().basic()),
        };
        if !scopes.is_empty() {
            parts.push(format!("scope=\"{}\"", scopes.join(" ")));
        }
        if let Some((_, failure)) = error {
            parts.push(format!("error_description=\"{}\"", description(&failure.message)));
        }
        HeaderValue::try_from(format!("Bearer {}", parts.join(", "))).ok()
    }

    /// Scopes as the first authorization server wants to be asked for them.
    fn advertised<'a>(&self, scopes: impl Iterator<Item = &'a str>) -> Vec<String> {
        let first = self.settings().issuers().first().filter(|_| !self.settings().serves_hosts());
        let prefix = first.map_or("", |issuer| &issuer.scope_prefix);
        scopes.map(|scope| format!("{prefix}{scope}")).collect()
    }
}

/// Text within the characters that OAuth allows in `error_description`.
pub fn description(text: &str) -> String {
    text.chars().take(300).map(|c| if matches!(c, ' '..='~') && c != '"' && c != '\\' { c } else { '\'' }).collect()
}

/// Hosts compare `resource` with the URL as it was typed, so a trailing slash is kept.
fn as_typed(path: &str) -> Option<&str> {
    endpoint_path(path).map(|_| path)
}

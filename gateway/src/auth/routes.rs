//! The paths that `auth` serves.

use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{HeaderValue, Method, StatusCode, header};

use super::server::{self, authorize, register, sign_in, token};
use super::{Auth, challenge, pages, session};
use crate::identity::{Signer, unix_now};

const MAX_BODY: usize = 64 * 1024;
const STYLES: &str = include_str!("../../templates/portico.css");

impl Auth {
    /// Build it once for each snapshot. Requests should carry the client's `IpAddr` as an extension.
    pub fn router(&self) -> Router {
        let mut api = Router::new().route(Signer::JWKS_PATH, get(jwks));
        let mut browser = Router::new().route("/assets/portico.css", get(async || pages::stylesheet(STYLES)));
        if !self.settings().is_none() {
            for suffix in ["", "/", "/{*path}"] {
                api = api.route(&format!("{}{suffix}", challenge::METADATA_PATH), get(challenge::metadata));
            }
            browser = browser
                .route(sign_in::SIGN_IN_PATH, get(session::begin).post(sign_in::submit))
                .route(sign_in::CALLBACK_PATH, get(sign_in::callback))
                .route("/oauth/sign-out", post(session::sign_out));
        }
        if self.settings().serves_hosts() {
            api = api
                .route("/.well-known/oauth-authorization-server", get(server::metadata))
                .route(server::TOKEN_PATH, post(token::issue))
                .route(server::REVOKE_PATH, post(token::revoke));
            if self.settings().login().registration {
                api = api.route(server::REGISTER_PATH, post(register::register));
            }
            browser = browser.route(server::AUTHORIZE_PATH, get(authorize::authorize));
        }
        api.route_layer(from_fn(any_origin))
            .merge(browser)
            .layer(DefaultBodyLimit::max(MAX_BODY))
            .layer(from_fn_with_state(self.0.config.limits.body_timeout, deadline))
            .with_state(self.clone())
    }
}

/// These paths read no cookie, so a page from anywhere may call them.
pub async fn any_origin(request: Request, next: Next) -> Response {
    let mut response = match *request.method() {
        Method::OPTIONS => {
            let allowed = [
                (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
                (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *"),
                (header::ACCESS_CONTROL_MAX_AGE, "7200"),
            ];
            (StatusCode::NO_CONTENT, allowed).into_response()
        }
        _ => next.run(request).await,
    };
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
}

/// Keeps a body that never ends from holding its connection.
pub async fn deadline(State(limit): State<Duration>, request: Request, next: Next) -> Response {
    let late = (StatusCode::REQUEST_TIMEOUT, "the request took longer than `limits.body_timeout`");
    tokio::time::timeout(limit, next.run(request)).await.unwrap_or_else(|_| late.into_response())
}

async fn jwks(State(auth): State<Auth>) -> impl IntoResponse {
    ([(header::CACHE_CONTROL, "max-age=300")], Json(auth.0.signer.jwks(unix_now())))
}

//! The pages on which users connect their own accounts to servers.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use askama::Template;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use http::request::Parts;
use http::{HeaderMap, StatusCode};

use crate::auth::pages::{self, Notice};
use crate::auth::{Auth, Browser, Refusal, deadline};
use crate::config;
use crate::config::CredentialKind;
use crate::dispatch::Dispatcher;
use crate::identity::Caller;
use crate::upstream::{self, Account, Prospect, Server};
use crate::wire::{Failure, Fault};

const MAX_BODY: usize = 32 * 1024;

type Fields = HashMap<String, String>;

#[derive(Clone)]
struct Site {
    auth: Auth,
    dispatcher: Arc<Dispatcher>,
}

/// Build it once for each snapshot.
pub fn router(auth: &Auth, dispatcher: &Arc<Dispatcher>) -> Router {
    Router::new()
        .route("/connect/{server}", get(show).post(connect))
        .route("/connect/{server}/callback", get(callback))
        .route("/connect/{server}/disconnect", post(disconnect))
        .route("/connect/{server}/client.json", get(document))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(from_fn_with_state(dispatcher.config.limits.body_timeout, deadline))
        .with_state(Site { auth: auth.clone(), dispatcher: dispatcher.clone() })
}

#[derive(Template)]
#[template(path = "connect.html")]
struct ConnectPage<'a> {
    server: &'a str,
    user: &'a str,
    csrf: &'a str,
    account: Option<Account>,
    /// `None` for a server that takes a secret, or that cannot be connected now.
    prospect: Option<Prospect>,
    takes_secret: bool,
    help: Option<&'a str>,
    error: Option<String>,
}

/// A signed-in user at the page of a server that they may use.
struct Visit {
    site: Site,
    browser: Browser,
    server: Arc<Server>,
    address: Option<IpAddr>,
}

impl FromRequestParts<Site> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Response> {
        let Path(name) = Path::<String>::from_request_parts(parts, site).await.map_err(IntoResponse::into_response)?;
        // A code is not carried through sign-in, where it would be one more URL to leak from.
        let here = match parts.uri.path().match_indices('/').nth(2) {
            Some((end_of_name, _)) => &parts.uri.path()[..end_of_name],
            None => parts.uri.path_and_query().map_or("/", |whole| whole.as_str()),
        };
        let browser = site.auth.browser(&parts.headers, here).await?;
        let access = &browser.user.access;
        let index = site.dispatcher.config.server_index(&name).filter(|index| access.grant(*index).is_some());
        let server = index.map(|index| site.dispatcher.catalog.server(index)).filter(|server| server.keeps_accounts());
        let unknown =
            || pages::notice(StatusCode::NOT_FOUND, "Nothing to connect", "You have no such server to connect.");
        let server = server.ok_or_else(unknown)?.clone();
        Ok(Self { site: site.clone(), browser, server, address: parts.extensions.get().copied() })
    }
}

impl Visit {
    fn caller(&self) -> &Arc<Caller> {
        &self.browser.user.access.caller
    }

    fn takes_secret(&self) -> bool {
        self.server.config.auth.as_ref().is_some_and(|auth| auth.kind == CredentialKind::Secret)
    }

    fn check_form(&self, headers: &HeaderMap, form: &Fields) -> Result<(), Refusal> {
        self.browser.check_csrf(headers, form.get("csrf").map_or("", String::as_str))
    }

    async fn page(&self, mut failure: Option<Failure>) -> Response {
        let server = &self.server;
        let account = match server.account(self.caller()).await {
            Ok(Some(Account { since: None, .. })) => {
                return pages::notice(
                    StatusCode::OK,
                    "Nothing to connect",
                    "The gateway holds a credential for this key.",
                );
            }
            Ok(account) => account,
            Err(failure) => return self.stop(&failure),
        };
        let prospect = match self.takes_secret() {
            true => None,
            false => server.prospect(self.caller()).await.map_err(|cause| failure = Some(cause)).ok(),
        };
        let page = ConnectPage {
            server: server.name(),
            user: self.caller().identity.display_name(),
            csrf: &self.browser.csrf,
            account,
            prospect,
            takes_secret: self.takes_secret(),
            help: server.config.auth.as_ref().and_then(|auth| auth.help.as_deref()),
            error: failure.as_ref().map(|failure| failure.message.clone()),
        };
        let render = if self.takes_secret() { pages::render } else { pages::render_leaving };
        render(failure.as_ref().map_or(StatusCode::OK, status), &page)
    }

    fn connected(&self) -> Response {
        self.audit("account_connected", None);
        let message = format!("Your account is connected to {}. You can close this tab.", self.server.name());
        pages::notice(StatusCode::OK, "Connected", &message)
    }

    fn refused(&self, failure: &Failure) -> Response {
        self.audit("account_refused", Some(&failure.message));
        self.stop(failure)
    }

    fn stop(&self, failure: &Failure) -> Response {
        let again = format!("/connect/{}", self.server.name());
        let page = Notice { title: "This did not work", message: &failure.message, link: Some(("Try again", &again)) };
        pages::render(status(failure), &page)
    }

    fn audit(&self, event: &str, reason: Option<&str>) {
        let fields: Vec<_> =
            [("server", self.server.name())].into_iter().chain(reason.map(|why| ("reason", why))).collect();
        self.site.dispatcher.telemetry.event(event, Some(self.caller()), self.address, &fields);
    }
}

async fn show(visit: Visit, Query(query): Query<Fields>) -> Response {
    if query.get("for").is_some_and(|user| !visit.server.is_link_for(visit.caller(), user)) {
        visit.audit("account_refused", Some("the link was made for another user"));
        let message = "This link was made for another user than the one signed in here. Ask for your own in your host.";
        return pages::notice(StatusCode::FORBIDDEN, "Not your link", message);
    }
    visit.page(None).await
}

async fn connect(visit: Visit, headers: HeaderMap, Form(form): Form<Fields>) -> Response {
    if let Err(refusal) = visit.check_form(&headers, &form) {
        return refusal.into_response();
    }
    if !visit.takes_secret() {
        let begun = visit.server.begin_authorization(visit.caller()).await;
        return begun.map_or_else(|failure| visit.refused(&failure), |url| pages::redirect(url.as_str()));
    }
    match visit.server.keep_secret(visit.caller(), form.get("secret").map_or("", String::as_str)).await {
        Ok(()) => visit.connected(),
        Err(failure) => visit.page(Some(failure)).await,
    }
}

async fn callback(visit: Visit, Query(answer): Query<Fields>) -> Response {
    let finished = visit.server.finish_authorization(visit.caller(), &answer).await;
    finished.map_or_else(|failure| visit.refused(&failure), |()| visit.connected())
}

async fn disconnect(visit: Visit, headers: HeaderMap, Form(form): Form<Fields>) -> Response {
    if let Err(refusal) = visit.check_form(&headers, &form) {
        return refusal.into_response();
    }
    let rest = match visit.server.disconnect(visit.caller()).await {
        Ok(true) => "and its issuer has revoked it",
        Ok(false) => "but it may still be valid: revoke it where it was issued",
        Err(failure) => return visit.stop(&failure),
    };
    visit.audit("account_disconnected", None);
    let message = format!("The gateway has forgotten your credential for {}, {rest}.", visit.server.name());
    pages::notice(StatusCode::OK, "Disconnected", &message)
}

/// Served for any name that a server could have, so that it tells nobody which exist.
async fn document(State(site): State<Site>, Path(name): Path<String>) -> Response {
    match config::is_name(&name, 64) {
        true => Json(upstream::client_document(site.dispatcher.config.base_url(), &name)).into_response(),
        false => StatusCode::NOT_FOUND.into_response(),
    }
}

fn status(failure: &Failure) -> StatusCode {
    match failure.code.fault() {
        Fault::Caller => StatusCode::BAD_REQUEST,
        Fault::Server => StatusCode::BAD_GATEWAY,
        Fault::Gateway => StatusCode::SERVICE_UNAVAILABLE,
    }
}

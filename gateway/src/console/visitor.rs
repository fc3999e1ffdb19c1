//! The one way into every page: signed in, and for a form, sent from a page of ours.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRequest, Request};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use url::form_urlencoded;

use super::Console;
use crate::auth::{Browser, Refusal, pages};
use crate::identity::{Caller, Source};
use crate::policy::Access;
use crate::upstream::{Host, Requester};
use crate::wire::{Raw, Revision};

const MAX_FORM: usize = 1 << 20;

/// A page, or the page that says why not.
pub type Page = Result<Response, Refusal>;

pub struct Visitor {
    pub console: Console,
    pub browser: Browser,
    pub address: Option<IpAddr>,
    pub path: String,
    /// The query, or for a POST the form.
    fields: HashMap<String, String>,
}

/// A visitor whom `admins` matches.
pub struct Admin(pub Visitor);

impl FromRequest<Console> for Visitor {
    type Rejection = Response;

    async fn from_request(request: Request, console: &Console) -> Result<Self, Response> {
        let (head, body) = request.into_parts();
        let is_form = head.method == Method::POST;
        // A form cannot be sent again after signing in.
        let here = head.uri.path_and_query().filter(|_| !is_form).map_or("/console", |here| here.as_str());
        let browser = console.auth.browser(&head.headers, here).await?;
        let fields = if is_form {
            let patience = console.dispatcher.config.limits.body_timeout;
            let Ok(Ok(form)) = tokio::time::timeout(patience, axum::body::to_bytes(body, MAX_FORM)).await else {
                return Err(
                    Refusal::invalid("the form is larger than 1 MiB, or did not arrive in time").into_response()
                );
            };
            parse(&form)
        } else {
            parse(head.uri.query().unwrap_or_default().as_bytes())
        };
        let (address, path) = (head.extensions.get().copied(), head.uri.path().to_owned());
        let visitor = Self { console: console.clone(), browser, address, path, fields };
        if is_form {
            visitor.browser.check_csrf(&head.headers, visitor.field("csrf")).map_err(IntoResponse::into_response)?;
        }
        Ok(visitor)
    }
}

impl FromRequest<Console> for Admin {
    type Rejection = Response;

    async fn from_request(request: Request, console: &Console) -> Result<Self, Response> {
        let visitor = Visitor::from_request(request, console).await?;
        if visitor.access().is_admin() {
            return Ok(Self(visitor));
        }
        Err(Refusal::Forbidden("this page is for administrators, whom the file names in `admins`".into())
            .into_response())
    }
}

impl Visitor {
    pub fn access(&self) -> &Arc<Access> {
        &self.browser.user.access
    }

    pub fn caller(&self) -> &Caller {
        &self.access().caller
    }

    /// Empty if it was not sent.
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", |value| value.trim())
    }

    /// The console as a host: one that cannot be asked questions, and of the era that needs no mirrored headers.
    pub fn requester(&self) -> Requester {
        let client = Raw::of(&serde_json::json!({ "name": "Portico console", "version": env!("CARGO_PKG_VERSION") }));
        let host = Host::new(Revision::LAST_LEGACY, Raw::EMPTY_OBJECT, Some(client), false);
        Requester { caller: Some(self.access().caller.clone()), host: Arc::new(host), session: None }
    }

    pub fn is_signed_in(&self) -> bool {
        self.caller().identity.source != Source::Anonymous
    }

    /// The path and the title of each page in the navigation, by group.
    pub fn menus(&self) -> &'static [&'static [(&'static str, &'static str)]] {
        const MENUS: &[&[(&str, &str)]] = &[
            &[("/console", "Servers"), ("/console/hosts", "Connect"), ("/console/account", "Account")],
            &[
                ("/console/health", "Health"),
                ("/console/usage", "Usage"),
                ("/console/activity", "Activity"),
                ("/console/users", "Users"),
                ("/console/explain", "Explain"),
            ],
        ];
        if self.access().is_admin() { MENUS } else { &MENUS[..1] }
    }
}

pub fn show(page: &impl Template) -> Page {
    Ok(pages::render(StatusCode::OK, page))
}

fn parse(encoded: &[u8]) -> HashMap<String, String> {
    form_urlencoded::parse(encoded).into_owned().collect()
}

//! A person's session in a browser, for pages of ours that need to know who is looking.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use url::form_urlencoded;

use super::pages::{self, Notice};
use super::proof::Proof;
use super::server::grants::{Grant, GrantId, SESSION_LIFETIME};
use super::server::params::{Address, Params, Query};
use super::server::sign_in::{Purpose, SIGN_IN_PATH};
use super::{Auth, Authenticated, Refusal, cookies};
use crate::identity::{Digest, random_token};

const COOKIE: &str = "session";
const CONTEXT: &[&[u8]] = &[b"browser session v1"];

/// A signed-in visitor.
pub struct Browser {
    pub user: Arc<Authenticated>,
    /// Goes in a hidden field of every form; the one that posts to `/oauth/sign-out` calls it `csrf`.
    pub csrf: String,
}

#[derive(Serialize, Deserialize)]
struct Session {
    grant: GrantId,
    csrf: String,
}

impl Browser {
    /// Refuses a form that did not come from a page of ours.
    pub fn check_csrf(&self, headers: &HeaderMap, token: &str) -> Result<(), Refusal> {
        check_csrf(&self.csrf, headers, token)
    }
}

impl Auth {
    /// The visitor, or else the response to send: usually a trip through sign-in that ends at `return_to`, a path.
    pub async fn browser(&self, headers: &HeaderMap, return_to: &str) -> Result<Browser, Response> {
        match self.visitor(headers).await {
            Ok(browser) => Ok(browser),
            Err(Refusal::Invalid(_)) => {
                let query =
                    form_urlencoded::Serializer::new(String::new()).append_pair("return_to", return_to).finish();
                Err(pages::redirect(&format!("{SIGN_IN_PATH}?{query}")))
            }
            Err(refusal) => Err(refusal.into_response()),
        }
    }

    async fn visitor(&self, headers: &HeaderMap) -> Result<Browser, Refusal> {
        if self.settings().is_none() {
            let csrf = Digest::of(&[&self.sealer().derive("anonymous forms")[0]]).to_string();
            return Ok(Browser { user: Arc::new(self.admit(Proof::anonymous())?), csrf });
        }
        let session = self.session(headers).ok_or_else(|| Refusal::invalid("not signed in"))?;
        let grant = self.fresh_grant(session.grant).await?;
        Ok(Browser { user: Arc::new(self.admit_grant(&grant)?), csrf: session.csrf })
    }

    fn session(&self, headers: &HeaderMap) -> Option<Session> {
        self.sealer().open_token(CONTEXT, self.cookie(headers, COOKIE)?)
    }

    pub(super) async fn open_session(&self, grant: &Grant, return_to: &str) -> Result<Response, Refusal> {
        self.keep_grant(grant).await?;
        let session = self.sealer().seal_token(CONTEXT, &Session { grant: grant.id, csrf: random_token() });
        Ok(self.set_cookie(pages::redirect(return_to), COOKIE, &session, SESSION_LIFETIME))
    }
}

pub async fn begin(State(auth): State<Auth>, headers: HeaderMap, Query(params): Query) -> Result<Response, Refusal> {
    let return_to = params.get("return_to").filter(|path| is_own_path(path));
    let return_to = return_to.ok_or_else(|| Refusal::invalid("`return_to` must be a path on this gateway"))?;
    auth.begin_sign_in(&headers, Purpose::Session { return_to: return_to.into() }).await
}

pub async fn sign_out(
    State(auth): State<Auth>,
    Address(address): Address,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    if let Some(session) = auth.session(&headers) {
        let form = Params::parse(&body).map_err(Refusal::Invalid)?;
        check_csrf(&session.csrf, &headers, form.get("csrf").unwrap_or_default())?;
        auth.end_grant(session.grant, "signed out", address).await?;
    } else if cookies::is_cross_site(&headers) {
        return Err(forged());
    }
    let page = Notice { title: "Signed out", message: "You can close this tab.", link: None };
    Ok(auth.set_cookie(pages::render(StatusCode::OK, &page), COOKIE, "", Duration::ZERO))
}

fn check_csrf(expected: &str, headers: &HeaderMap, token: &str) -> Result<(), Refusal> {
    let ours =
        verify_slices_are_equal(expected.as_bytes(), token.as_bytes()).is_ok() && !cookies::is_cross_site(headers);
    ours.ok_or_else(forged)
}

fn forged() -> Refusal {
    Refusal::Forbidden("this form did not come from the gateway's own page; reload the page and try again".into())
}

/// Browsers read `//host` and `/\host` as other sites.
fn is_own_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

//! The steps that a person takes in a browser: consent, then an API key or the trip to the provider and back.

use std::net::IpAddr;
use std::time::Duration;

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;

use super::access::Holder;
use super::authorize::{self, Request};
use super::error::OAuthError;
use super::oidc::Oidc;
use super::params::{Address, Params, Query};
use super::redirect;
use crate::auth::api_keys::Keys;
use crate::auth::{Auth, Refusal, cookies, pages};
use crate::config;
use crate::identity::{random_token, unix_now};

pub const SIGN_IN_PATH: &str = "/oauth/sign-in";
pub const CALLBACK_PATH: &str = "/oauth/callback";
/// For the consent page, and again for the provider's pages.
const STEP_LIFETIME: Duration = Duration::from_secs(600);
/// A random value that ties a form to the browser that was shown it.
const FORM_COOKIE: &str = "form";
/// Browsers drop a larger cookie.
const MAX_COOKIE: usize = 4000;
const USED_STATES: &str = "sign-in-states";

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Client(Request),
    Session { return_to: String },
}

#[derive(Serialize, Deserialize)]
struct Step<P> {
    purpose: P,
    expires: u64,
    /// For PKCE with the provider.
    verifier: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Form<'a> {
    sealed: &'a str,
    consent: Option<Consent<'a>>,
    /// The provider's host, or nothing if the form takes a key.
    provider: Option<String>,
    /// The key is the one that was made on first start.
    default_key: bool,
    error: Option<String>,
}

/// What the audit log says of a user who was refused. The names show an operator why no `match` held.
struct Known {
    subject: String,
    claim_names: String,
}

struct Consent<'a> {
    request: &'a Request,
    site: Option<String>,
    resource: String,
    scopes: Vec<(&'a str, Option<&'a str>)>,
}

impl Auth {
    pub(in crate::auth) async fn begin_sign_in(
        &self,
        headers: &HeaderMap,
        purpose: Purpose,
    ) -> Result<Response, Refusal> {
        match (&self.0.login, &purpose) {
            (Some(login), Purpose::Session { .. }) => return self.leave_for(login, &purpose).await,
            (None, _) if self.0.keys.is_empty() => {
                return Err(Refusal::Forbidden(
                    "signing in needs `auth.login` or an API key in the gateway's file".into(),
                ));
            }
            _ => {}
        }
        let browser = self.cookie(headers, FORM_COOKIE).map_or_else(random_token, Into::into);
        let sealed = self.seal_step(FORM_COOKIE, &browser, &purpose, String::new());
        Ok(self.set_cookie(self.form(&sealed, &purpose, None), FORM_COOKIE, &browser, STEP_LIFETIME))
    }

    fn form(&self, sealed: &str, purpose: &Purpose, error: Option<String>) -> Response {
        let consent = match purpose {
            Purpose::Session { .. } => None,
            Purpose::Client(request) => Some(Consent {
                request,
                site: Url::parse(&request.client.redirect_uri)
                    .ok()
                    .and_then(|url| redirect::site(&url).map(Into::into)),
                resource: format!("{}{}", self.base(), request.client.resource),
                scopes: request
                    .scope
                    .split_terminator(' ')
                    .map(|name| {
                        (name, self.settings().scopes().0.get(name).and_then(|scope| scope.description.as_deref()))
                    })
                    .collect(),
            }),
        };
        let host = |login: &Oidc| Some(Url::parse(&login.provider.issuer).ok()?.host_str()?.to_owned());
        let provider = self.0.login.as_ref().map(|login| host(login).unwrap_or_default());
        let status = if error.is_some() { StatusCode::FORBIDDEN } else { StatusCode::OK };
        let default_key = matches!(self.settings(), config::Auth::DefaultKey);
        pages::render_leaving(status, &Form { sealed, consent, provider, default_key, error })
    }

    /// The cookie that lets the callback through is set here and nowhere else, so it proves consent.
    async fn leave_for(&self, login: &Oidc, purpose: &Purpose) -> Result<Response, Refusal> {
        let (state, verifier) = (random_token(), random_token());
        let url = login.authorization_url(&state, &verifier).await?;
        let sealed = self.seal_step("provider", &state, purpose, verifier);
        if sealed.len() > MAX_COOKIE {
            return Err(Refusal::invalid("the request's `state` and URLs are too long together"));
        }
        Ok(self.set_cookie(pages::redirect(url.as_str()), &state_cookie(&state), &sealed, STEP_LIFETIME))
    }

    fn seal_step(&self, step: &str, bound_to: &str, purpose: &Purpose, verifier: String) -> String {
        let expires = unix_now() + STEP_LIFETIME.as_secs();
        self.sealer().seal_token(&context(step, bound_to), &Step { purpose, expires, verifier })
    }

    fn open_step(&self, step: &str, bound_to: Option<&str>, sealed: Option<&str>) -> Result<Step<Purpose>, Refusal> {
        let open = || self.sealer().open_token::<Step<Purpose>>(&context(step, bound_to?), sealed?);
        open().filter(|step| unix_now() < step.expires).ok_or_else(stale)
    }

    /// Hands over what the sign-in was for.
    async fn conclude(
        &self,
        purpose: &Purpose,
        (holder, provider_token): (Holder, Option<String>),
        address: Option<IpAddr>,
    ) -> Result<Response, Refusal> {
        let (client, scope) = match purpose {
            Purpose::Client(request) => (Some(request.client.clone()), request.scope.clone()),
            // Scopes limit what a client does for a user, and here there is no client.
            Purpose::Session { .. } => (None, self.settings().scopes().granted(|_| true)),
        };
        let (grant, user) = self.new_grant(holder, provider_token, client, scope).await?;
        let response = match purpose {
            Purpose::Session { return_to } => self.open_session(&grant, return_to).await?,
            Purpose::Client(request) => {
                let code = self.new_code(&grant, request).await?;
                let url =
                    self.answer_url(&request.client.redirect_uri, request.state.as_deref(), &[("code", &code)])?;
                pages::redirect(url.as_str())
            }
        };
        self.audit_sign_in(&grant, &user, address);
        Ok(response)
    }

    fn audit_refusal(&self, purpose: &Purpose, user: Option<&Known>, reason: &str, address: Option<IpAddr>) {
        let mut fields = vec![("reason", reason)];
        fields.extend(user.iter().flat_map(|user| [("user", &*user.subject), ("claims", &user.claim_names)]));
        if let Purpose::Client(Request { client, .. }) = purpose {
            fields.extend([("client", &*client.id), ("redirect_uri", &client.redirect_uri)]);
        }
        self.0.telemetry.event("sign_in_refused", None, address, &fields);
    }

    fn denial_url(&self, request: &Request, refusal: Refusal) -> Result<Url, Refusal> {
        let error = OAuthError::refused("access_denied", refusal);
        self.error_url(&request.client.redirect_uri, request.state.as_deref(), &error)
    }
}

/// The consent or key form.
pub async fn submit(
    State(auth): State<Auth>,
    Address(address): Address,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let form = Params::parse(&body).map_err(Refusal::Invalid)?;
    let browser = auth.cookie(&headers, FORM_COOKIE).filter(|_| !cookies::is_cross_site(&headers));
    let Step { purpose, .. } = auth.open_step(FORM_COOKIE, browser, form.get("request"))?;
    if let Purpose::Client(request) = &purpose
        && form.get("decision") != Some("allow")
    {
        let reason = "the user did not allow it";
        auth.audit_refusal(&purpose, None, reason, address);
        return Ok(pages::redirect(auth.denial_url(request, Refusal::invalid(reason))?.as_str()));
    }
    if let Some(login) = &auth.0.login {
        return auth.leave_for(login, &purpose).await;
    }
    let holder = Holder::Key(Keys::id(form.get("key").unwrap_or_default().trim()));
    Ok(auth.conclude(&purpose, (holder, None), address).await.unwrap_or_else(|refusal| {
        auth.audit_refusal(&purpose, None, &refusal.to_string(), address);
        auth.form(form.get("request").unwrap_or_default(), &purpose, Some(refusal.failure().message))
    }))
}

/// Where the provider sends the browser back.
pub async fn callback(
    State(auth): State<Auth>,
    Address(address): Address,
    headers: HeaderMap,
    Query(answer): Query,
) -> Result<Response, Refusal> {
    let (login, state) = auth.0.login.as_ref().zip(answer.get("state")).ok_or_else(stale)?;
    let cookie = state_cookie(state);
    let Step { purpose, verifier, .. } = auth.open_step("provider", Some(state), auth.cookie(&headers, &cookie))?;
    if auth.0.store.get(USED_STATES, state).await?.is_some() {
        return Err(stale());
    }
    let mut user = None;
    let outcome = async {
        let proven = login.redeem(&answer, state, &verifier).await?;
        if let Holder::User { subject, claims, .. } = &proven.0 {
            let claim_names = claims.keys().map(String::as_str).collect::<Vec<_>>().join(" ");
            user = Some(Known { subject: subject.clone(), claim_names });
        }
        if !auth.0.store.put_new(USED_STATES, state, b"1", Some(STEP_LIFETIME)).await? {
            return Err(stale());
        }
        auth.conclude(&purpose, proven, address).await
    };
    let response = match outcome.await {
        Ok(response) => response,
        Err(refusal) => {
            auth.audit_refusal(&purpose, user.as_ref(), &refusal.to_string(), address);
            match (&purpose, &refusal) {
                (Purpose::Client(request), Refusal::Invalid(why) | Refusal::Forbidden(why)) => {
                    let answer = auth.denial_url(request, refusal.clone())?;
                    authorize::dead_end(StatusCode::FORBIDDEN, "You were not signed in", why, &answer)
                }
                _ => refusal.into_response(),
            }
        }
    };
    Ok(auth.set_cookie(response, &cookie, "", Duration::ZERO))
}

fn context<'a>(step: &'a str, bound_to: &'a str) -> [&'a [u8]; 3] {
    [b"sign-in step v1", step.as_bytes(), bound_to.as_bytes()]
}

/// One for each trip, so that several sign-ins can run in one browser.
fn state_cookie(state: &str) -> String {
    format!("sign-in-{state:.8}")
}

fn stale() -> Refusal {
    Refusal::invalid("this sign-in has expired or was begun in another browser; start again from the application")
}

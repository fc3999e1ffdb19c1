//! The authorization endpoint: checks what a client asks for, and sends the answer back to it.

use axum::extract::State;
use axum::response::Response;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;

use super::clients::{Client, Origin};
use super::error::OAuthError;
use super::grants::Approved;
use super::params::{Params, Query};
use super::redirect;
use super::sign_in::Purpose;
use crate::auth::pages::{self, Notice};
use crate::auth::{Auth, Refusal, resource};

const MAX_STATE: usize = 2048;

/// A request that is fit to put before the user.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub client: Approved,
    /// Who stands behind the client's name, in words, if anyone does.
    pub voucher: Option<String>,
    pub scope: String,
    pub challenge: String,
    pub state: Option<String>,
}

pub async fn authorize(
    State(auth): State<Auth>,
    headers: HeaderMap,
    Query(params): Query,
) -> Result<Response, Refusal> {
    let id = params.get("client_id").ok_or_else(|| Refusal::invalid("the request has no `client_id`"))?;
    let client = auth.client(id).await?;
    let redirect_uri = match (params.get("redirect_uri"), client.redirect_uris.as_slice()) {
        (None, [only]) => only,
        (Some(asked), registered) if registered.iter().any(|own| redirect::matches(own, asked)) => asked,
        _ => return Err(Refusal::invalid("the `redirect_uri` is not one that this application registered")),
    };
    let error = match check(&auth, &client, redirect_uri, &params) {
        Ok(request) => return auth.begin_sign_in(&headers, Purpose::Client(request)).await,
        Err(error) => error,
    };
    let answer = auth.error_url(redirect_uri, params.get("state"), &error)?;
    // Anyone can register any site, so going there unasked would make us an open redirector.
    if client.origin == Origin::File || redirect::site(&answer).is_none() {
        return Ok(pages::redirect(answer.as_str()));
    }
    Ok(dead_end(StatusCode::BAD_REQUEST, "The application's request is not valid", &error.description, &answer))
}

/// A page that says what went wrong, with a link that tells the client too.
pub(super) fn dead_end(status: StatusCode, title: &str, message: &str, answer: &Url) -> Response {
    let text = format!("Return to {}", redirect::site(answer).unwrap_or("the application"));
    pages::render(status, &Notice { title, message, link: Some((&text, answer.as_str())) })
}

fn check(auth: &Auth, client: &Client, redirect_uri: &str, params: &Params) -> Result<Request, OAuthError> {
    if params.get("response_type") != Some("code") {
        return Err(OAuthError::new("unsupported_response_type", "`response_type` must be `code`"));
    }
    let is_hash = |text: &&str| {
        text.len() == 43 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let challenge = params.get("code_challenge").filter(|_| params.get("code_challenge_method") == Some("S256"));
    let challenge =
        challenge.filter(is_hash).ok_or_else(|| OAuthError::request("PKCE with the S256 method is required"))?;
    if params.get("state").is_some_and(|state| state.len() > MAX_STATE) {
        return Err(OAuthError::request(format!("`state` is longer than {MAX_STATE} bytes")));
    }
    let resource = auth.resource_within(resource::MERGED, params.get("resource"))?;
    let voucher = match client.origin {
        Origin::File => Some("Your administrator".into()),
        Origin::Document => Url::parse(&client.id).ok().and_then(|url| url.host_str().map(Into::into)),
        Origin::Registration => None,
    };
    Ok(Request {
        client: Approved {
            id: client.id.clone(),
            name: client.name.clone(),
            redirect_uri: redirect_uri.into(),
            resource,
        },
        voucher,
        scope: auth
            .settings()
            .scopes()
            .granted(|scope| params.scopes().is_some_and(|mut asked| asked.any(|one| one == scope))),
        challenge: challenge.into(),
        state: params.get("state").map(Into::into),
    })
}

impl Auth {
    /// The path of the endpoint that is `asked` for, which may be no wider than the one `approved`.
    pub(super) fn resource_within(&self, approved: &str, asked: Option<&str>) -> Result<String, OAuthError> {
        let Some(asked) = asked else { return Ok(approved.into()) };
        let path =
            resource::endpoint_of(self.base(), asked).filter(|path| approved == resource::MERGED || approved == path);
        path.ok_or_else(|| {
            OAuthError::new("invalid_target", format!("`resource` is not within {}{approved}", self.base()))
        })
    }

    pub(super) fn answer_url(
        &self,
        redirect_uri: &str,
        state: Option<&str>,
        answer: &[(&str, &str)],
    ) -> Result<Url, Refusal> {
        let mut url = Url::parse(redirect_uri).map_err(|_| Refusal::invalid("the `redirect_uri` is not a URL"))?;
        url.query_pairs_mut()
            .extend_pairs(answer)
            .extend_pairs(state.map(|state| ("state", state)))
            .append_pair("iss", self.base());
        Ok(url)
    }

    pub(super) fn error_url(
        &self,
        redirect_uri: &str,
        state: Option<&str>,
        error: &OAuthError,
    ) -> Result<Url, Refusal> {
        self.answer_url(redirect_uri, state, &[("error", error.code), ("error_description", &error.description)])
    }
}

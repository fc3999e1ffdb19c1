//! How every page of ours is sent: from a template that extends `base.html`, under a strict content security policy.

use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use http::header::{self, HeaderValue};

use super::Refusal;

const POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'";

/// A page that says one thing.
#[derive(Template)]
#[template(path = "notice.html")]
pub struct Notice<'a> {
    pub title: &'a str,
    /// Text between backticks is shown as code.
    pub message: &'a str,
    /// The text and the URL of a way onward.
    pub link: Option<(&'a str, &'a str)>,
}

/// A page with no scripts, whose forms go only to us.
pub fn render(status: StatusCode, page: &impl Template) -> Response {
    send(status, page, &format!("{POLICY}; form-action 'self'"))
}

/// A page whose form ends in a redirect to another site, which `form-action` would block.
pub fn render_leaving(status: StatusCode, page: &impl Template) -> Response {
    send(status, page, POLICY)
}

pub fn notice(status: StatusCode, title: &str, message: &str) -> Response {
    render(status, &Notice { title, message, link: None })
}

/// Sends the browser on with a GET.
pub fn redirect(location: &str) -> Response {
    private((StatusCode::SEE_OTHER, [(header::LOCATION, location)]).into_response())
}

pub fn stylesheet(css: &'static str) -> Response {
    ([(header::CONTENT_TYPE, "text/css; charset=utf-8"), (header::CACHE_CONTROL, "max-age=300")], css).into_response()
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, title) = match &self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "Request refused"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "No access"),
            Self::Unavailable(_, cause) => {
                tracing::warn!(cause, "a page cannot be served");
                (StatusCode::SERVICE_UNAVAILABLE, "Not available just now")
            }
        };
        notice(status, title, &self.failure().message)
    }
}

fn send(status: StatusCode, page: &impl Template, policy: &str) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    match page.render() {
        Ok(html) => private((status, headers, Html(html)).into_response()),
        Err(error) => {
            tracing::error!(%error, "cannot render a page");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}

fn private(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    response
}

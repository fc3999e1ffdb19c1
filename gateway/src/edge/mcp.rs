//! A request to an MCP endpoint: authenticated, read, and handed to its era.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming as HttpBody;

use super::visit::{Arrival, Visit};
use super::{legacy, modern};
use crate::dispatch::Incoming;
use crate::runtime;
use crate::wire::{Buffer, Code, Failure, Message, Parsed, Revision, headers};

pub const METHODS: &str = "POST, GET, DELETE, OPTIONS";
/// How long, and how far, the rest of a refused body is read and dropped, so that the host gets to read the refusal.
const LINGER: Duration = Duration::from_secs(2);
const LINGER_BYTES: usize = 128 << 20;

pub async fn handle(arrival: Arrival, path: &str, head: &Parts, body: HttpBody) -> Response<Body> {
    let mut body = Unread(Some(body));
    let visit = match arrival.admit(path, head).await {
        Ok(visit) => Arc::new(visit),
        Err(response) => return response,
    };
    let version = head.headers.get(headers::VERSION).map(|version| version.to_str().unwrap_or("unreadable"));
    let served = match head.method {
        Method::POST => post(&visit, head, version, &mut body).await,
        Method::GET if !names_modern(version) => Box::pin(legacy::get(&visit, head)).await,
        Method::DELETE if !names_modern(version) => Box::pin(legacy::delete(&visit, head)).await,
        _ => Err(Failure::new(Code::HttpMethod, "send messages by POST")),
    };
    served.unwrap_or_else(|failure| {
        let mut response = visit.turn_away(&failure);
        if failure.code == Code::HttpMethod {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        }
        response
    })
}

pub fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = status;
    response
}

/// A request is modern if it names any version that is not a legacy one.
fn names_modern(version: Option<&str>) -> bool {
    version.is_some_and(|version| Revision::parse(version).is_none_or(Revision::is_modern))
}

fn meta_names_modern(request: &Incoming) -> bool {
    names_modern(request.version.as_ref().map(|named| named.as_str().unwrap_or_default()).as_deref())
}

async fn post(
    visit: &Arc<Visit>,
    head: &Parts,
    version: Option<&str>,
    body: &mut Unread,
) -> Result<Response<Body>, Failure> {
    // A browser can post any other type across origins without asking.
    if !head.headers.get(CONTENT_TYPE).is_some_and(|kind| headers::is_media_type(kind.as_bytes(), "application/json")) {
        return Err(Failure::new(Code::UnsupportedMedia, "Content-Type must be application/json"));
    }
    if !visit.accept.json && !visit.accept.stream {
        return Err(Failure::new(Code::NotAcceptable, "Accept must allow application/json or text/event-stream"));
    }
    let limits = &visit.snapshot.config.limits;
    let late = || Failure::new(Code::SlowRequest, "the body did not arrive in time (limits.body_timeout)");
    let bytes = runtime::timeout(limits.body_timeout, body.read(visit)).await.ok_or_else(late)??;
    let modern = names_modern(version);
    match runtime::in_bulk(bytes.len(), || Parsed::from_bytes(bytes, limits.nesting))? {
        Parsed::One(Message::Request(request)) => match Incoming::read(request) {
            Ok(request) if modern || meta_names_modern(&request) => {
                Ok(modern::request(visit, head, version, request).await)
            }
            Ok(request) => legacy::request(visit, head, request).await,
            Err((id, failure)) => Ok(visit.refuse(id, "", Revision::MODERN, &failure).into_response(visit.accept)),
        },
        Parsed::One(Message::Notification(notification)) if modern => {
            Ok(Box::pin(modern::notification(visit, notification)).await)
        }
        _ if modern => {
            Err(Failure::new(Code::InvalidRequest, "this revision takes one request or notification in each POST"))
        }
        Parsed::One(message) => Box::pin(legacy::one_way(visit, head, message)).await,
        Parsed::Batch(members) => Box::pin(legacy::batch(visit, head, members)).await,
    }
}

/// Closing a connection with a body unread resets it, which can destroy the answer on its way.
struct Unread(Option<HttpBody>);

impl Unread {
    async fn read(&mut self, visit: &Visit) -> Result<Bytes, Failure> {
        let Some(body) = &mut self.0 else { return Ok(Bytes::new()) };
        let allowance = visit.dispatcher().upstream.allowance(visit.caller().tenant_id);
        let mut buffer = Buffer::new(allowance, body.size_hint().exact())?;
        while !body.is_end_stream()
            && let Some(frame) = body.frame().await
        {
            let frame = frame.map_err(|_| Failure::new(Code::Malformed, "the body ended early"))?;
            let Ok(chunk) = frame.into_data() else { continue };
            buffer.push(chunk).map_err(|failure| match failure.code {
                Code::Overloaded => Failure { code: Code::Unavailable, ..failure }.retry_after(Duration::from_secs(1)),
                _ => failure,
            })?;
        }
        self.0 = None;
        Ok(buffer.take())
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(body) = self.0.take().filter(|body| !body.is_end_stream()) {
            let mut body = Limited::new(body, LINGER_BYTES);
            tokio::spawn(tokio::time::timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

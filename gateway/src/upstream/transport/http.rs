//! Requests to a Streamable HTTP server of either era.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;

use super::{Origin, Transport, streams};
use crate::identity::{Caller, Digest};
use crate::upstream::connection::Connection;
use crate::upstream::inbox::Event;
use crate::upstream::instance::Instance;
use crate::upstream::{Call, Server};
use crate::wire::revision::UNSUPPORTED_VERSION;
use crate::wire::{Buffer, Code, Failure, Message, Payload, Request, Revision, headers, sse};
use crate::{config, net};

/// Notifications and answers that may be on their way at once.
const MAX_POSTS: usize = 256;

pub struct Session {
    headers: HeaderMap,
    /// All that every POST has, once the handshake has settled it.
    settled_headers: OnceLock<HeaderMap>,
    /// The latest caller, whose credential goes with the messages that belong to no call.
    caller: ArcSwapOption<Caller>,
    /// The `Mcp-Session-Id` that a legacy server gave.
    pub id: OnceLock<HeaderValue>,
    /// Where the 2024-11-05 transport takes messages.
    pub old_endpoint: OnceLock<Uri>,
    /// Whether a stream is open on which a reply could come.
    pub listening: AtomicBool,
    pub posts: Arc<Semaphore>,
}

impl Session {
    pub fn new(instance: &Instance) -> Result<Self, Failure> {
        let caller = instance.tenancy.lock().from.caller.clone();
        Ok(Self {
            headers: file_headers(&instance.server, caller.as_deref())?,
            settled_headers: OnceLock::new(),
            caller: caller.into(),
            id: OnceLock::new(),
            old_endpoint: OnceLock::new(),
            listening: AtomicBool::new(false),
            posts: Arc::new(Semaphore::new(MAX_POSTS)),
        })
    }

    pub fn of(connection: &Connection) -> Option<(&Self, &Origin)> {
        let Transport::Http(session) = &connection.transport else { return None };
        Some((session, connection.instance.server.origin.as_ref()?))
    }

    /// The future that posts a request and reads its response into the inbox.
    pub fn request(
        &self,
        connection: Arc<Connection>,
        id: u64,
        request: Request,
        revision: Revision,
        call: &Call,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let mut headers = self.post_headers(&connection);
        // The file's own headers win over any that a caller's arguments would give.
        let mirrored = call
            .headers
            .iter()
            .filter(|(name, _)| revision.is_modern() || !name.as_str().starts_with(headers::PARAM_PREFIX));
        for (name, value) in mirrored {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        if revision.is_modern() {
            if !connection.is_modern() {
                headers.insert(headers::VERSION, HeaderValue::from_static(revision.name()));
            }
            headers.insert(headers::METHOD, headers::encode(&request.method));
            if let Some(name) = headers::name_key(&request.method).and_then(|key| request.params.str(key)) {
                headers.insert(headers::NAME, headers::encode(&name));
            }
        }
        let (account, opens_session) = (call.from.tenant(), request.method == "initialize");
        let body = Message::Request(request).encode();
        let is_personal = connection.instance.server.config.auth.as_ref().is_some_and(|auth| auth.is_per_user());
        let caller = call.from.caller.as_ref().filter(|_| is_personal).cloned();
        if caller
            .as_ref()
            .is_some_and(|caller| self.caller.load().as_ref().is_none_or(|last| !Arc::ptr_eq(last, caller)))
        {
            self.caller.store(caller.clone());
        }
        async move {
            let Some((session, _)) = Self::of(&connection) else { return Ok(()) };
            let response = session.post(&connection, caller, headers, body).await?;
            if opens_session && let Some(given) = response.headers().get(headers::SESSION) {
                session.id.get_or_init(|| given.clone());
            }
            session.read_response(&connection, id, account, response).await
        }
    }

    pub async fn notify(&self, connection: &Connection, message: &Message) -> Result<(), Failure> {
        let post = async {
            self.post(connection, self.caller.load_full(), self.post_headers(connection), message.encode())
                .await
                .map(streams::finish)
        };
        let patience = connection.instance.server.config.start_timeout;
        tokio::time::timeout(patience, post)
            .await
            .map_err(|_| connection.failure(Code::ServerTimeout, "took no message"))?
    }

    /// Opens a stream, or resumes one after `last_event`.
    pub async fn get(
        &self,
        connection: &Connection,
        last_event: Option<&Bytes>,
    ) -> Result<Response<net::Body>, Failure> {
        let mut headers = self.headers(connection);
        headers.insert(ACCEPT, HeaderValue::from_static(sse::MEDIA_TYPE));
        if let Some(id) = last_event.and_then(|id| HeaderValue::from_bytes(id).ok()) {
            headers.insert("last-event-id", id);
        }
        send(connection, self.caller.load_full(), Method::GET, None, headers, Payload::default()).await
    }

    pub async fn end(&self, connection: &Connection) {
        if self.id.get().is_some() {
            send(
                connection,
                self.caller.load_full(),
                Method::DELETE,
                None,
                self.headers(connection),
                Payload::default(),
            )
            .await
            .map(streams::finish)
            .ok();
        }
    }

    fn headers(&self, connection: &Connection) -> HeaderMap {
        let mut headers = self.headers.clone();
        if let Some(greeting) = connection.greeting.get() {
            headers.insert(headers::VERSION, HeaderValue::from_static(greeting.revision.name()));
        }
        if let Some(id) = self.id.get() {
            headers.insert(headers::SESSION, id.clone());
        }
        headers
    }

    fn post_headers(&self, connection: &Connection) -> HeaderMap {
        let build = || {
            let mut headers = self.headers(connection);
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            headers.insert(ACCEPT, HeaderValue::from_static(headers::ACCEPT_BOTH));
            headers
        };
        if connection.greeting.get().is_some() { self.settled_headers.get_or_init(build).clone() } else { build() }
    }

    fn post<'a>(
        &'a self,
        connection: &'a Connection,
        caller: Option<Arc<Caller>>,
        headers: HeaderMap,
        body: Payload,
    ) -> impl Future<Output = Result<Response<net::Body>, Failure>> + 'a {
        send(connection, caller, Method::POST, self.old_endpoint.get(), headers, body)
    }

    async fn read_response(
        &self,
        connection: &Arc<Connection>,
        id: u64,
        account: Digest,
        response: Response<net::Body>,
    ) -> Result<(), Failure> {
        let status = response.status();
        let comes_elsewhere = self.old_endpoint.get().is_some()
            || (status == StatusCode::ACCEPTED && self.listening.load(Ordering::Relaxed));
        if status.is_success() && comes_elsewhere {
            streams::finish(response);
            return Ok(());
        }
        if streams::is_stream(&response) {
            return Box::pin(streams::read_reply(connection, id, account, response)).await;
        }
        let body = collect(connection, account, response.into_body()).await;
        if !status.is_success() {
            return self.read_error(connection, id, status, body.unwrap_or_default());
        }
        connection.receive(body?, Some(id)).map_err(|failure| connection.unreadable(&failure))?;
        if connection.inbox.is_done(id) { Ok(()) } else { Err(no_reply(connection)) }
    }

    fn read_error(&self, connection: &Connection, id: u64, status: StatusCode, body: Bytes) -> Result<(), Failure> {
        let nesting = connection.instance.server.upstream.limit(|limits| limits.nesting);
        let about_session = body.len() < 2048 && body.to_ascii_lowercase().windows(7).any(|word| word == b"session");
        let (own, error) = match Message::parse(body, nesting) {
            Ok(Message::Response(response)) if response.reply.body.is_err() => {
                (response.id.to() == Some(id), Some(response.reply))
            }
            _ => (false, None),
        };
        let had_session = self.id.get().is_some() || self.old_endpoint.get().is_some();
        // Each of these is a refusal at the door, so the call did not run and a new handshake may have it.
        let greet_again = match status {
            StatusCode::NOT_FOUND => had_session && (about_session || !own),
            StatusCode::BAD_REQUEST => {
                (about_session && !own)
                    || error.as_ref().and_then(|reply| reply.error_code()) == Some(UNSUPPORTED_VERSION)
            }
            _ => false,
        };
        if greet_again && connection.greeting.get().is_some() {
            connection.abandon(streams::SESSION_LOST);
            return Err(connection.failure(Code::ServerDown, streams::SESSION_LOST));
        }
        let Some(error) = error else { return Err(http_error(connection, status)) };
        connection.inbox.deliver(id, Event::Done(Ok(error)));
        Ok(())
    }
}

/// The server's `headers`, filled in for this caller.
pub fn file_headers(server: &Server, caller: Option<&Caller>) -> Result<HeaderMap, Failure> {
    let config::Transport::Http(config) = &server.config.transport else { return Ok(HeaderMap::new()) };
    let mut headers = HeaderMap::with_capacity(config.headers.len() + 8);
    for (name, template) in &config.headers {
        let unfit = |_| server.failure(Code::Refused, format!("cannot be sent this caller's {name} header"));
        let mut value = HeaderValue::try_from(template.fill(caller, None)?).map_err(unfit)?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

async fn send(
    connection: &Connection,
    caller: Option<Arc<Caller>>,
    method: Method,
    uri: Option<&Uri>,
    headers: HeaderMap,
    body: Payload,
) -> Result<Response<net::Body>, Failure> {
    let server = &connection.instance.server;
    let origin = server.origin.as_ref().ok_or_else(|| server.failure(Code::Internal, "has no URL"))?;
    let mut request = http::Request::new(body);
    *request.method_mut() = method;
    *request.uri_mut() = uri.unwrap_or(&origin.uri).clone();
    *request.headers_mut() = headers;
    match server.credentials {
        Some(_) => server.send_signed(origin, caller.as_ref(), request).boxed().await,
        None => origin.send(server, request).await,
    }
}

async fn collect(connection: &Connection, account: Digest, mut body: net::Body) -> Result<Bytes, Failure> {
    let refused = |failure| connection.unreadable(&failure);
    let mut buffer = Buffer::new(connection.instance.server.upstream.allowance(account), body.size_hint().exact())
        .map_err(refused)?;
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        if let Ok(chunk) = frame.map_err(|_| no_reply(connection))?.into_data() {
            buffer.push(chunk).map_err(refused)?;
        }
    }
    Ok(buffer.take())
}

pub fn no_reply(connection: &Connection) -> Failure {
    connection.failure(Code::ServerFault, "ended its response without a reply").may_have_run(true)
}

/// Only the status is passed on: the body and any challenge were meant for us, not for the host.
pub fn http_error(connection: &Connection, status: StatusCode) -> Failure {
    let turned_away =
        matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS);
    connection.failure(Code::ServerFault, format!("answered HTTP {status}")).may_have_run(!turned_away)
}

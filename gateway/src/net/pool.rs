//! The open connections to one origin.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Uri};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::{Mutex, MutexGuard};

use super::dial::{Dialer, Target};
use super::error::Kind;
use super::{Error, Stream};
use crate::runtime::{Paced, Shards};
use crate::wire::Payload;

/// Node and uvicorn close an idle HTTP/1.1 connection after 5 s. A request that crosses the close
/// may have been seen, so it could not be sent again.
const HTTP1_IDLE: Duration = Duration::from_secs(4);
/// For each thread.
const MAX_IDLE: usize = 1024;
const MAX_HEADER_BYTES: u32 = 128 << 10;

pub(super) enum Connection {
    Http1(http1::SendRequest<Payload>),
    /// Each clone of the `Arc` beyond the pool's stands for one open stream.
    Http2(Arc<Multiplexed>),
}

pub(super) struct Multiplexed {
    pub sender: http2::SendRequest<Payload>,
    /// How many streams the peer allows. A further one would wait, maybe behind streams that never end.
    max_streams: Arc<AtomicUsize>,
}

pub(super) struct Origin {
    scheme: Scheme,
    authority: Authority,
    host: HeaderValue,
    target: Target,
    /// See [`Dialer::forwarder`].
    forwarder: Option<Option<HeaderValue>>,
    idle_timeout: Duration,
    /// Idle connections, with the time of their last use, the latest last.
    http1: Shards<Vec<Idle>>,
    http2: Mutex<Vec<(Arc<Multiplexed>, Instant)>>,
    /// While one connection may do for everyone, callers wait for it rather than dial their own.
    may_multiplex: AtomicBool,
    dialing: tokio::sync::Mutex<()>,
}

type Idle = (http1::SendRequest<Payload>, Instant);

impl Origin {
    pub fn new(uri: &Uri, dialer: &Dialer, idle_timeout: Duration) -> Result<Arc<Self>, Error> {
        let target = Target::of(uri)?;
        let invalid = || Error::unsent("the URL has no valid host");
        let (scheme, authority) = uri.scheme().cloned().zip(uri.authority().cloned()).ok_or_else(invalid)?;
        if authority.as_str().contains('@') {
            return Err(Error::unsent("a URL cannot hold credentials; put them in a header"));
        }
        let origin = Arc::new(Self {
            host: HeaderValue::from_str(authority.as_str()).map_err(|_| invalid())?,
            scheme,
            authority,
            forwarder: dialer.forwarder(&target),
            idle_timeout,
            http1: Shards::default(),
            http2: Mutex::default(),
            may_multiplex: AtomicBool::new(target.is_tls()),
            dialing: tokio::sync::Mutex::new(()),
            target,
        });
        tokio::spawn(close_idle(Arc::downgrade(&origin)));
        Ok(origin)
    }

    pub fn serves(&self, uri: &Uri) -> bool {
        uri.authority().is_some_and(|authority| authority.as_str() == self.authority.as_str())
            && uri.scheme() == Some(&self.scheme)
    }

    /// Puts a request into the form that HTTP/1.1 has for it, and returns the URI that it had.
    pub fn address_http1(&self, request: &mut Request<Payload>) -> Uri {
        request.headers_mut().entry(HOST).or_insert_with(|| self.host.clone());
        if let Some(Some(credentials)) = &self.forwarder {
            request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let uri = match request.uri().path_and_query() {
            Some(path) if self.forwarder.is_none() && path.as_str().starts_with('/') => path.clone().into(),
            _ => request.uri().clone(),
        };
        std::mem::replace(request.uri_mut(), uri)
    }

    pub fn reuse(&self) -> Option<Connection> {
        let now = Instant::now();
        // A connection is not ready until its task has seen the end of the last reply.
        let take = |mut idle: MutexGuard<'_, Vec<Idle>>| {
            let at = idle.iter().rposition(|(sender, used)| sender.is_ready() && self.is_fresh(*used, now))?;
            Some(Connection::Http1(idle.remove(at).0))
        };
        take(self.http1.local()).or_else(|| self.share(now)).or_else(|| self.http1.each().find_map(take))
    }

    pub fn release(&self, sender: http1::SendRequest<Payload>) {
        let mut idle = self.http1.local();
        if idle.len() < MAX_IDLE && !sender.is_closed() {
            idle.push((sender, Instant::now()));
        }
    }

    /// Starts no more streams on a connection that has refused one.
    pub fn retire(&self, sender: &Arc<Multiplexed>) {
        self.http2.lock().retain(|(other, _)| !Arc::ptr_eq(other, sender));
    }

    pub async fn connect(&self, dialer: &Dialer) -> Result<Connection, Error> {
        let mut turn = None;
        if self.may_multiplex.load(Ordering::Relaxed) {
            let dialing = self.dialing.lock().await;
            // Read again: the dial that held the lock may have found that the server speaks only HTTP/1.
            turn = self.may_multiplex.load(Ordering::Relaxed).then_some(dialing);
            if let Some(connection) = turn.as_ref().and_then(|_| self.share(Instant::now())) {
                return Ok(connection);
            }
        }
        let stream = dialer.for_requests(&self.target).await?;
        self.may_multiplex.store(stream.is_http2(), Ordering::Relaxed);
        let connection = handshake(stream).await?;
        if let Connection::Http2(sender) = &connection {
            self.http2.lock().push((sender.clone(), Instant::now()));
        }
        drop(turn);
        Ok(connection)
    }

    fn share(&self, now: Instant) -> Option<Connection> {
        let mut open = self.http2.lock();
        let (sender, used) = open.iter_mut().find(|(shared, _)| {
            shared.sender.is_ready() && Arc::strong_count(shared) <= shared.max_streams.load(Ordering::Relaxed)
        })?;
        *used = now;
        Some(Connection::Http2(sender.clone()))
    }

    fn is_fresh(&self, used: Instant, now: Instant) -> bool {
        now.saturating_duration_since(used) < self.idle_timeout.min(HTTP1_IDLE)
    }
}

async fn handshake(stream: Stream) -> Result<Connection, Error> {
    let failed = |error: hyper::Error| Error::caused(Kind::Unsent, "cannot connect", &error);
    let (is_http2, io) = (stream.is_http2(), TokioIo::new(Paced::new(stream)));
    if !is_http2 {
        let (sender, connection) =
            http1::Builder::new().max_header_size(MAX_HEADER_BYTES as usize).handshake(io).await.map_err(failed)?;
        tokio::spawn(connection);
        return Ok(Connection::Http1(sender));
    }
    let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .max_header_list_size(MAX_HEADER_BYTES)
        // With a wide connection window, a few slow readers cannot stall the other streams.
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(1 << 30)
        .initial_max_send_streams(0)
        .handshake(io)
        .await
        .map_err(failed)?;
    // The peer's limit comes with its settings, and hyper has no event for those.
    while connection.current_max_send_streams() == 0 {
        if let Ok(ended) = tokio::time::timeout(Duration::from_millis(1), &mut connection).await {
            return Err(ended.map_or_else(failed, |()| Error::unsent("the connection closed before it could be used")));
        }
    }
    let max_streams = Arc::new(AtomicUsize::new(connection.current_max_send_streams()));
    let shared = Multiplexed { sender, max_streams: max_streams.clone() };
    tokio::spawn(std::future::poll_fn(move |cx| {
        max_streams.store(connection.current_max_send_streams(), Ordering::Relaxed);
        std::pin::Pin::new(&mut connection).poll(cx)
    }));
    Ok(Connection::Http2(Arc::new(shared)))
}

async fn close_idle(origin: Weak<Origin>) {
    loop {
        tokio::time::sleep(HTTP1_IDLE / 2).await;
        let Some(origin) = origin.upgrade() else { return };
        let now = Instant::now();
        for mut idle in origin.http1.each() {
            idle.retain(|(sender, used)| !sender.is_closed() && origin.is_fresh(*used, now));
        }
        origin.http2.lock().retain(|(shared, used)| {
            !shared.sender.is_closed() && (Arc::strong_count(shared) > 1 || used.elapsed() < origin.idle_timeout)
        });
    }
}

//! Accepts connections and speaks HTTP/1.1 or HTTP/2 on them, within the limits on time and number.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::{Edge, gate};
use crate::net::{Acceptor, accept};
use crate::runtime::{Alarms, Paced, rerun_when_self_woken};

/// hyper's own default, which also sets how much of a body it reads at once.
const READ_BUFFER: usize = 400 << 10;
const HTTP2_STREAMS: u32 = 2048;
const HTTP2_WINDOW: u32 = 1 << 20;
/// A peer that takes none of our bytes for this long is gone.
const DEAD_PEER: Duration = Duration::from_secs(120);
const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 42\r\n\r\ntoo many connections (limits.connections)\n";

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub remote: IpAddr,
    pub local: IpAddr,
}

/// Serves until the drain closes the listener.
pub async fn listen(edge: Arc<Edge>, listener: TcpListener, tls: Option<Acceptor>) {
    let drain = &edge.drain;
    while let Some(socket) = drain.closing.run_until_cancelled(accept(&listener)).await {
        if drain.connections.len() < edge.current.load().config.limits.connections {
            drain.connections.spawn(open(edge.clone(), socket, tls.clone()));
        } else {
            tokio::spawn(timeout(Duration::from_millis(200), turn_away(socket)));
        }
    }
}

async fn turn_away(mut socket: TcpStream) -> std::io::Result<()> {
    socket.write_all(FULL).await?;
    // Closing with the request unread would reset the connection, and lose the answer.
    socket.read_buf(&mut Vec::with_capacity(8192)).await.map(drop)
}

async fn open(edge: Arc<Edge>, socket: TcpStream, tls: Option<Acceptor>) -> std::io::Result<()> {
    let peer =
        Peer { remote: socket.peer_addr()?.ip().to_canonical(), local: socket.local_addr()?.ip().to_canonical() };
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(DEAD_PEER / 2))?;
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_user_timeout(Some(DEAD_PEER))?;
    let Some(tls) = tls else {
        Box::pin(speak(edge, socket, peer)).await;
        return Ok(());
    };
    let patience = edge.current.load().config.limits.header_timeout;
    // Awaited apart, or every connection would keep room for the TLS stream here too.
    let speaking = match Box::pin(timeout(patience, tls.accept(socket))).await?? {
        Some(secured) => Box::pin(speak(edge, secured, peer)),
        None => return Ok(()),
    };
    speaking.await;
    Ok(())
}

async fn speak(edge: Arc<Edge>, io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer) {
    let (header_size, header_timeout) = {
        let limits = &edge.current.load().config.limits;
        (limits.header_size, limits.header_timeout)
    };
    // hyper's limits lie above ours, so that the refusal which names the setting is the one that is sent.
    let most = READ_BUFFER.max(header_size * 2);
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(Alarms(header_timeout)).header_read_timeout(header_timeout).max_buf_size(most);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(DEAD_PEER / 2)
        .max_concurrent_streams(HTTP2_STREAMS)
        .initial_stream_window_size(HTTP2_WINDOW)
        .initial_connection_window_size(2 * HTTP2_WINDOW)
        .max_header_list_size(u32::try_from(most).unwrap_or(u32::MAX));

    let has_spoken = AtomicBool::new(false);
    let service = service_fn(|request| {
        has_spoken.store(true, Ordering::Relaxed);
        let edge = edge.clone();
        // Boxed, or hyper would keep room for it on every connection, even one that only holds a stream.
        Box::pin(async move { Ok::<_, !>(gate::handle(edge, peer, request).await) })
    });
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(Paced::new(io)), service));
    // hyper's timeout starts only once it knows the HTTP version.
    let mut wait = pin!(sleep(header_timeout));
    let silent =
        poll_fn(|context| if has_spoken.load(Ordering::Relaxed) { Poll::Pending } else { wait.as_mut().poll(context) });
    // A token of its own, since each poll of a token locks it.
    let closing = edge.drain.closing.child_token();
    tokio::select! {
        biased;
        _ = rerun_when_self_woken(&mut connection) => {}
        () = silent => {}
        () = closing.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}

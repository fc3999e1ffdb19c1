//! One HTTP/2 connection, on which one end opens channels and the other serves them.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Ping, PingPong};
use tokio::io::{self, AsyncRead, AsyncWrite, BufReader, DuplexStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Broken, Channel};
use crate::wire::{Allowance, Payload};

/// What one channel may have under way. The connection's window is far larger, so a stalled channel holds up no other.
const CHANNEL_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 1 << 30;
const FRAME_SIZE: u32 = 64 << 10;
const MAX_CHANNELS: u32 = 50_000;

static URI: LazyLock<http::Uri> = LazyLock::new(|| http::Uri::from_static("https://link/"));

/// The end that opens channels.
#[derive(Clone)]
pub struct Link {
    sender: SendRequest<Bytes>,
    closed: CancellationToken,
}

impl Link {
    /// The link closes when the other end has not answered a ping for `patience`.
    pub async fn over(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        patience: Duration,
    ) -> Result<Self, Broken> {
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(CHANNEL_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_SIZE)
            .max_local_error_reset_streams(None)
            .enable_push(false)
            .handshake(io)
            .await?;
        let (closed, pings) = (CancellationToken::new(), connection.ping_pong());
        let closing = closed.clone();
        tokio::spawn(async move {
            let mut connection = std::pin::pin!(connection);
            tokio::select! {
                biased;
                _ = &mut connection => {}
                () = silence(pings, patience) => {}
                () = closing.cancelled() => {}
            }
            // Before the channels fail, so that whoever tries again picks another link.
            closing.cancel();
        });
        Ok(Self { sender, closed })
    }

    /// Sends `lines`, which is all that the opener of a channel says. If this fails, nothing was sent.
    pub async fn open(&self, lines: Payload, allowance: Allowance) -> Result<super::Reader, Broken> {
        let mut request = http::Request::new(());
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = URI.clone();
        let (response, stream) = self.sender.clone().ready().await?.send_request(request, false)?;
        Channel::opened(response, stream, lines, allowance)
    }

    pub fn closed(&self) -> &CancellationToken {
        &self.closed
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }
}

/// Runs `handle` for each channel that the other end opens, until the connection ends or falls silent.
pub async fn serve<F: Future<Output = ()> + Send + 'static>(
    io: impl AsyncRead + AsyncWrite + Unpin,
    patience: Duration,
    allowance: impl Fn() -> Allowance,
    handle: impl Fn(Channel) -> F,
) {
    let mut builder = h2::server::Builder::new();
    builder
        .initial_window_size(CHANNEL_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE)
        .max_concurrent_streams(MAX_CHANNELS)
        // Hosts cancel calls at whatever rate they like, and each is a reset.
        .max_pending_accept_reset_streams(MAX_CHANNELS as usize)
        .max_local_error_reset_streams(None);
    let Ok(Ok(mut connection)) = timeout(patience, builder.handshake::<_, Bytes>(io)).await else { return };
    let pings = connection.ping_pong();
    let accept = async {
        while let Some(Ok((request, respond))) = connection.accept().await {
            tokio::spawn(handle(Channel::accepted(request.into_body(), respond, allowance())));
        }
    };
    tokio::select! {
        biased;
        () = accept => {}
        () = silence(pings, patience) => {}
    }
}

/// Gathers what many channels write into one record and one system call; by itself, h2 flushes after each message.
pub fn batched(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> DuplexStream {
    const BATCH: usize = FRAME_SIZE as usize;
    let (near, far) = io::duplex(BATCH);
    let ((from_near, mut to_near), (from_socket, mut to_socket)) = (io::split(far), io::split(socket));
    let (mut from_near, mut from_socket) =
        (BufReader::with_capacity(BATCH, from_near), BufReader::with_capacity(BATCH, from_socket));
    tokio::spawn(async move {
        tokio::select! {
            _ = io::copy_buf(&mut from_near, &mut to_socket) => {}
            _ = io::copy_buf(&mut from_socket, &mut to_near) => {}
        }
    });
    near
}

/// Ends when a ping goes unanswered. Pings also keep proxies from closing an idle link.
async fn silence(pings: Option<PingPong>, patience: Duration) {
    let Some(mut pings) = pings else { return };
    loop {
        sleep(patience / 4).await;
        if !matches!(timeout(patience, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}

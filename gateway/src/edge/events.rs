//! A response that is a stream of server-sent events, kept alive with comments.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use http::{HeaderValue, Response};
use http_body::Frame;
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinHandle;

use crate::runtime::Alarm;
use crate::wire::{Message, Payload, sse};

/// Events that are ready together go out together, up to about this size.
const BATCH: usize = 16 * 1024;

/// What is to become of a call whose host disconnects.
#[derive(Clone, Copy, PartialEq)]
pub enum OnDisconnect {
    Cancel,
    /// Legacy revisions say that a disconnect is no cancellation.
    Finish,
}

/// An SSE response of `messages`, and then of what `task` ends with.
pub fn stream(
    first: Option<&Message>,
    messages: Receiver<Box<Message>>,
    task: JoinHandle<Vec<Message>>,
    on_disconnect: OnDisconnect,
    keep_alive: Duration,
) -> Response<Body> {
    let mut ready = Payload::default();
    match first {
        Some(first) => sse::write(first, &mut ready),
        None => ready.copy(sse::KEEP_ALIVE),
    }
    let events =
        Events { ready, messages, task: Some(task), on_disconnect, keep_alive, quiet: Alarm::after(keep_alive) };
    let mut response = Response::new(Body::new(events));
    response.headers_mut().extend([
        (CONTENT_TYPE, const { HeaderValue::from_static(sse::MEDIA_TYPE) }),
        (CACHE_CONTROL, const { HeaderValue::from_static("no-cache, no-transform") }),
        const { (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")) },
    ]);
    response
}

struct Events {
    ready: Payload,
    messages: Receiver<Box<Message>>,
    task: Option<JoinHandle<Vec<Message>>>,
    on_disconnect: OnDisconnect,
    keep_alive: Duration,
    quiet: Alarm,
}

impl Events {
    /// Fills `ready`, which stays empty only at the end.
    fn refill(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(task) = &mut self.task else { return Poll::Ready(()) };
        while self.ready.len() < BATCH
            && let Poll::Ready(Some(message)) = self.messages.poll_recv(context)
        {
            sse::write(&message, &mut self.ready);
        }
        if self.ready.len() < BATCH
            && let Poll::Ready(last) = Pin::new(task).poll(context)
        {
            self.task = None;
            self.messages.close();
            let earlier = std::iter::from_fn(|| self.messages.try_recv().ok()).map(|message| *message);
            earlier.chain(last.unwrap_or_default()).for_each(|message| sse::write(&message, &mut self.ready));
        } else if self.ready.is_empty() {
            ready!(Pin::new(&mut self.quiet).poll(context));
            self.ready.copy(sse::KEEP_ALIVE);
        }
        self.quiet = Alarm::after(self.keep_alive);
        Poll::Ready(())
    }
}

impl http_body::Body for Events {
    type Data = Bytes;
    type Error = !;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, !>>> {
        if self.ready.is_empty() {
            ready!(self.refill(context));
        }
        Poll::Ready(self.ready.next().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.task.is_none() && self.ready.is_empty()
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        if let Some(task) = self.task.as_ref().filter(|_| self.on_disconnect == OnDisconnect::Cancel) {
            task.abort();
        }
    }
}

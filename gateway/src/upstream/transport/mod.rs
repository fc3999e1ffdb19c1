//! How messages reach a server: a child's pipes, or HTTP.

mod http;
mod origin;
mod stdio;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub use self::http::file_headers;
pub use self::origin::Origin;
use super::connection::Connection;
use super::instance::Instance;
use super::{Call, Greeting, Requester, listen};
use crate::process::Child;
use crate::wire::{Code, Failure, Message, Request, Revision};

/// How long a start waits for the stream on which a server speaks unasked.
const STREAM_PATIENCE: Duration = Duration::from_millis(100);

pub enum Transport {
    Stdio(stdio::Pipe),
    Http(Box<http::Session>),
}

impl Transport {
    pub fn is_http(&self) -> bool {
        matches!(self, Self::Http(_))
    }

    pub async fn first_message_taken(&self) {
        if let Self::Stdio(pipe) = self {
            pipe.taken.cancelled().await;
        }
    }
}

impl Connection {
    /// Sends a request at once, or returns the future that will.
    pub fn send_request(
        self: &Arc<Self>,
        id: u64,
        request: Request,
        revision: Revision,
        call: &Call,
    ) -> Option<BoxFuture<'static, Result<(), Failure>>> {
        let connection = self.clone();
        match &self.transport {
            Transport::Stdio(pipe) => {
                let message = pipe.offer(Message::Request(request)).err()?;
                Some(Box::pin(async move { connection.send(*message).await }))
            }
            Transport::Http(session) => Some(Box::pin(session.request(connection, id, request, revision, call))),
        }
    }

    /// Sends a message that gets no reply.
    pub async fn send(&self, message: Message) -> Result<(), Failure> {
        match &self.transport {
            Transport::Stdio(pipe) => {
                pipe.send(message).await.ok_or_else(|| self.failure(Code::ServerDown, "closed its input"))
            }
            Transport::Http(session) => session.notify(self, &message).await,
        }
    }

    /// [`Self::send`] without waiting. A server too far behind to take it loses it.
    pub fn post(self: &Arc<Self>, message: Message) {
        match &self.transport {
            Transport::Stdio(pipe) => drop(pipe.offer(message)),
            Transport::Http(session) => {
                let Ok(turn) = session.posts.clone().try_acquire_owned() else { return };
                let connection = self.clone();
                tokio::spawn(async move { (connection.send(message).await, turn) });
            }
        }
    }
}

/// A connection with what keeps it going. Dropping it kills the process.
pub struct Live {
    pub connection: Arc<Connection>,
    child: Option<Child>,
    /// The first one holds a child's stdin.
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Live {
    pub async fn open(instance: &Arc<Instance>, old_sse: bool) -> Result<Self, Failure> {
        if instance.server.origin.is_none() {
            return stdio::spawn(instance).await;
        }
        let connection = Connection::new(instance, Transport::Http(Box::new(http::Session::new(instance)?)));
        let mut live = Self { connection, child: None, tasks: Vec::new() };
        if old_sse {
            let reader = streams::open_old_transport(live.connection.clone()).await?;
            live.spawn(reader);
        }
        Ok(live)
    }

    /// Opens the stream on which the server speaks outside any call, where it needs one.
    pub async fn listen(&mut self, greeting: &Greeting, from: Requester) {
        let (opened, open) = tokio::sync::oneshot::channel();
        let opened = move || opened.send(()).unwrap_or_default();
        let connection = self.connection.clone();
        if greeting.revision.is_modern() {
            let from = Requester { caller: from.caller, ..Requester::nobody(Default::default()) };
            self.spawn(listen::watch_lists(connection, greeting.clone(), from, opened));
        } else {
            self.spawn(streams::keep_get_stream(connection, opened));
        }
        timeout(STREAM_PATIENCE, open).await.ok();
    }

    /// Waits for the server to go away, and says how it did.
    pub async fn ended(&self, last_words: Duration) -> String {
        let broken = self.connection.broken.wait();
        let Some(child) = &self.child else { return broken.await.clone() };
        tokio::select! {
            exit = child.exited() => {
                timeout(last_words, self.connection.broken.wait()).await.ok();
                exit
            }
            cause = broken => timeout(last_words, child.exited()).await.unwrap_or_else(|_| cause.clone()),
        }
    }

    pub fn keep_stderr(&self) {
        if let Some(child) = &self.child {
            self.connection.instance.server.health.keep_stderr(child.stderr_tail());
        }
    }

    pub async fn stop(mut self, grace: Duration) {
        if let Transport::Http(session) = &self.connection.transport {
            self.tasks.clear();
            timeout(grace, session.end(&self.connection)).await.ok();
        } else if let Some(child) = &self.child {
            drop(self.tasks.remove(0));
            child.stop(grace).await;
        }
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(AbortOnDropHandle::new(tokio::spawn(task)));
    }
}

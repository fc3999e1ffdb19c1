//! One request to a server, from sending it to its reply. Dropping it early cancels the request.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;

use super::connection::Connection;
use super::inbox::{Event, Takes};
use super::{Call, crossing};
use crate::wire::{Failure, Message, Object, Reply, Request, Revision};

pub struct Exchange {
    connection: Arc<Connection>,
    id: u64,
    /// Sends the request and, over HTTP, reads its response into the inbox. It runs only while we are polled.
    driver: Option<BoxFuture<'static, Result<(), Failure>>>,
    /// Whether the server is to be told when we stop waiting.
    announces_cancel: bool,
    answered: bool,
}

impl Exchange {
    pub fn open(connection: &Arc<Connection>, revision: Revision, call: &Call, takes: Takes) -> Result<Self, Failure> {
        let id = connection.inbox.open(takes)?;
        let params = crossing::params_for(revision, call, id, connection.instance.server.config.forward_roots);
        let request = Request { id: id.into(), method: call.method.clone(), params, extra: call.extra.clone() };
        let driver = connection.send_request(id, request, revision, call);
        // Closing the stream tells a modern HTTP server, and a handshake is never cancelled.
        let announces_cancel =
            connection.greeting.get().is_some() && !(revision.is_modern() && connection.transport.is_http());
        Ok(Self { connection: connection.clone(), id, driver, announces_cancel, answered: false })
    }

    /// An entry in the inbox for which nothing is sent.
    pub fn passive(connection: &Arc<Connection>) -> Result<Self, Failure> {
        let id = connection.inbox.open(Takes { updates_only: true, ..Takes::default() })?;
        Ok(Self { connection: connection.clone(), id, driver: None, announces_cancel: false, answered: false })
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Cancel-safe. Nothing follows [`Event::Done`].
    pub async fn next(&mut self) -> Event {
        let event = poll_fn(|context| {
            let inbox = &self.connection.inbox;
            // The backlog goes first, so a slow host holds back the HTTP response that feeds it.
            if let Some(driver) = &mut self.driver {
                if let Some(event) = inbox.next(self.id, None) {
                    return Poll::Ready(event);
                }
                if let Poll::Ready(outcome) = driver.as_mut().poll(context) {
                    self.driver = None;
                    if let Err(failure) = outcome {
                        self.announces_cancel &= failure.may_have_run;
                        inbox.deliver(self.id, Event::Done(Err(failure)));
                    }
                }
            }
            inbox.next(self.id, Some(context.waker())).map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.answered = matches!(event, Event::Done(Ok(_)));
        event
    }

    /// The reply alone, for a request of our own.
    pub async fn reply(mut self) -> Result<Reply, Failure> {
        loop {
            if let Event::Done(outcome) = self.next().await {
                return outcome;
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.answered && self.connection.inbox.forget(self.id) && self.announces_cancel {
            let params = Object::default().with("requestId", self.id);
            self.connection.post(Message::notification("notifications/cancelled", params));
        }
    }
}

//! One live link to a server, and where each message that arrives on it belongs.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::Greeting;
use super::inbox::{Event, Inbox};
use super::instance::Instance;
use super::listen::Subscriptions;
use super::transport::Transport;
use crate::runtime;
use crate::wire::revision::meta;
use crate::wire::{self, Code, Failure, Kind, LogLevel, Message, Notification, Parsed, Raw};

pub struct Connection {
    pub instance: Arc<Instance>,
    pub transport: Transport,
    pub inbox: Inbox,
    /// Set by the handshake.
    pub greeting: OnceLock<Greeting>,
    /// Why the connection can no longer be used.
    pub broken: SetOnce<String>,
    pub subscriptions: Subscriptions,
    /// The level that a legacy server was last told.
    pub log_level: Mutex<Option<LogLevel>>,
    /// The server asked for roots when no host was there to tell it.
    pub roots_missed: AtomicBool,
    /// Its requests that await an answer, each with the token that withdraws it.
    pub questions: Mutex<HashMap<Raw, CancellationToken>>,
}

impl Connection {
    pub fn new(instance: &Arc<Instance>, transport: Transport) -> Arc<Self> {
        Arc::new(Self {
            instance: instance.clone(),
            transport,
            inbox: Inbox::default(),
            greeting: OnceLock::new(),
            broken: SetOnce::new(),
            subscriptions: Subscriptions::default(),
            log_level: Mutex::default(),
            roots_missed: AtomicBool::new(false),
            questions: Mutex::default(),
        })
    }

    pub fn is_modern(&self) -> bool {
        self.greeting.get().is_some_and(|greeting| greeting.revision.is_modern())
    }

    pub fn failure(&self, code: Code, cause: impl std::fmt::Display) -> Failure {
        self.instance.server.failure(code, cause)
    }

    /// Takes the connection out of use; its instance's supervisor does the rest.
    pub fn abandon(&self, cause: impl Into<String>) {
        let cause = cause.into();
        self.inbox.refuse_more(&self.failure(Code::ServerDown, &cause));
        self.broken.set(cause).ok();
    }

    /// Takes one line, event or body. `on` is the request whose HTTP response carried it.
    pub fn receive(self: &Arc<Self>, bytes: Bytes, on: Option<u64>) -> Result<(), Failure> {
        let nesting = self.instance.server.upstream.limit(|limits| limits.nesting);
        match runtime::in_bulk(bytes.len(), || Parsed::from_bytes(bytes, nesting))? {
            Parsed::One(message) => self.route(message, on),
            Parsed::Batch(batch) => {
                batch.for_each(|member| {
                    Message::parse(member.bytes().clone(), nesting)
                        .into_iter()
                        .for_each(|message| self.route(message, on));
                });
            }
        }
        Ok(())
    }

    /// Fails the one request whose reply could not be read, if its two ends show which; false if they do not.
    pub fn receive_unreadable(&self, failure: &Failure, head: &[u8], tail: &[u8]) -> bool {
        let Some(id) = wire::response_id(head, tail) else { return false };
        self.inbox.deliver(id, Event::Done(Err(self.unreadable(failure))));
        true
    }

    pub fn unreadable(&self, failure: &Failure) -> Failure {
        let code = if failure.code == Code::Overloaded { failure.code } else { Code::ServerFault };
        self.failure(code, format!("sent a reply that was refused: {failure}")).may_have_run(true)
    }

    fn route(self: &Arc<Self>, message: Message, on: Option<u64>) {
        match message {
            Message::Response(response) => {
                let id = our_id(&response.id).or(on.filter(|_| response.id.is_null()));
                self.deliver(id, on, Event::Done(Ok(response.reply)));
            }
            Message::Notification(notification) => self.route_notification(notification, on),
            Message::Request(request) => self.route_question(request, on),
        }
    }

    /// A response stream speaks for its own request alone.
    fn deliver(&self, id: Option<u64>, on: Option<u64>, event: Event) {
        if let Some(id) = id.filter(|id| on.is_none_or(|on| on == *id)) {
            self.inbox.deliver(id, event);
        }
    }

    fn route_notification(self: &Arc<Self>, notification: Notification, on: Option<u64>) {
        let Notification { method, params } = &notification;
        let subscription = || our_id(params.object("_meta")?.get(meta::SUBSCRIPTION)?);
        let id = match method.as_str() {
            "notifications/progress" => params.get(meta::PROGRESS).and_then(our_id),
            "notifications/cancelled" => return self.cancelled(params.get("requestId"), on),
            "notifications/resources/updated" if !self.is_modern() => {
                return self.subscriptions.publish(&self.inbox, &notification);
            }
            "notifications/message" if !self.instance.is_private() && (on.is_none() || !self.is_modern()) => {
                return self.instance.server.log_noise("log message", Raw::from(params.clone()).bytes());
            }
            _ => {
                if let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.changed_method() == method) {
                    return self.instance.list_changed(kind);
                }
                match subscription().or(on) {
                    None => return self.route_unattributed(notification),
                    id => id,
                }
            }
        };
        self.deliver(id, on, Event::Notification(notification));
    }

    /// Within one user's instance a guess can only pick the wrong call of the right person.
    fn route_unattributed(&self, notification: Notification) {
        if !self.instance.is_private() {
            return;
        }
        let is_log = notification.method == "notifications/message";
        let outlives_calls = notification.method.starts_with("notifications/tasks")
            || notification.method == "notifications/elicitation/complete";
        let call = self.inbox.most_plausible(|takes| if is_log { takes.logs } else { takes.notifications });
        let stream = (call.is_none() || outlives_calls).then(|| self.instance.audience()).flatten();
        match stream {
            Some(stream) => drop(stream.offer(Message::Notification(notification))),
            None => self.deliver(call, None, Event::Notification(notification)),
        }
    }

    /// A legacy server withdraws a question of its own; a modern one ends a request of ours.
    fn cancelled(&self, id: Option<&Raw>, on: Option<u64>) {
        if self.is_modern() {
            let failure = self.failure(Code::ServerFault, "cancelled the request").may_have_run(true);
            self.deliver(id.and_then(our_id), on, Event::Done(Err(failure)));
        } else if let Some(withdrawn) = id.and_then(|id| self.questions.lock().remove(id)) {
            withdrawn.cancel();
        }
    }
}

fn our_id(id: &Raw) -> Option<u64> {
    str::from_utf8(id.bytes()).ok()?.trim_matches('"').parse().ok()
}

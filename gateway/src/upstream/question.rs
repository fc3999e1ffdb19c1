//! A legacy server's request to its host: which call it belongs to, and the answer's way back.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio_util::sync::CancellationToken;

use super::Outlet;
use super::connection::Connection;
use super::inbox::Event;
use crate::wire::revision::{INTERNAL_ERROR, METHOD_NOT_FOUND};
use crate::wire::{Message, Object, Raw, Reply, Request};

/// A server's unanswered requests past this many are refused.
const MAX_QUESTIONS: usize = 256;

/// A legacy server's request. It is answered when dropped, with an error unless [`Self::answer`] gave a reply.
pub struct Question {
    connection: Arc<Connection>,
    id: Raw,
    call: Option<u64>,
    pub method: String,
    pub params: Object,
    pub withdrawn: CancellationToken,
    reply: Option<Reply>,
}

impl Connection {
    pub(super) fn route_question(self: &Arc<Self>, request: Request, on: Option<u64>) {
        let Request { id, method, params, .. } = request;
        let offered =
            !self.is_modern() && self.instance.is_private() && self.instance.scope().profile.answers(&method, &params);
        let withdrawn = CancellationToken::new();
        let mut questions = self.questions.lock();
        if !offered || questions.len() >= MAX_QUESTIONS {
            let reply = match method.as_str() {
                "ping" => Reply::result(Object::default()),
                _ if offered => Reply::error(INTERNAL_ERROR, "too many requests await an answer"),
                _ => Reply::error(METHOD_NOT_FOUND, "the client does not support this request"),
            };
            return self.post(Message::response(id, reply));
        }
        questions.insert(id.clone(), withdrawn.clone());
        drop(questions);
        let mut question =
            Box::new(Question { connection: self.clone(), id, call: None, method, params, withdrawn, reply: None });
        let is_input = question.is_input_request();
        question.call =
            on.or_else(|| self.inbox.most_plausible(|takes| takes.requests || (is_input && takes.questions)));
        let unclaimed = match question.call {
            Some(call) => self.inbox.deliver(call, Event::Question(question)),
            None => Some(Event::Question(question)),
        };
        if let Some(Event::Question(question)) = unclaimed
            && let Some(stream) = self.instance.audience()
        {
            tokio::spawn(async move { question.relay(&stream).await.await });
        }
    }
}

impl Question {
    /// Whether an `input_required` result can carry it.
    pub fn is_input_request(&self) -> bool {
        matches!(self.method.as_str(), "elicitation/create" | "sampling/createMessage" | "roots/list")
    }

    pub fn answer(mut self, reply: Reply) {
        self.reply = Some(reply);
    }

    /// Puts the question to a legacy host; the future that this returns carries the answer back.
    pub async fn relay(self, outlet: &Outlet) -> impl Future<Output = ()> + use<> {
        let instance = &self.connection.instance;
        let upstream = &instance.server.upstream;
        let patience = upstream.limit(|limits| limits.parked_call);
        let asked = upstream.questions.put(outlet, instance.user(), &self.method, self.params.clone()).await;
        async move {
            let Ok(asked) = asked else { return };
            let answer = tokio::select! {
                answer = asked.answer(patience) => answer,
                () = self.withdrawn.cancelled() => return,
                _ = self.connection.broken.wait() => return,
            };
            self.answer(answer.unwrap_or_else(|failure| Reply::from(&failure)));
        }
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        let connection = &self.connection;
        connection.questions.lock().remove(&self.id);
        self.call.into_iter().for_each(|call| connection.inbox.answered(call));
        if self.withdrawn.is_cancelled() {
            return;
        }
        let reply = self.reply.take().unwrap_or_else(|| {
            connection.roots_missed.fetch_or(self.method == "roots/list", Ordering::Relaxed);
            Reply::error(INTERNAL_ERROR, "no host is there to answer")
        });
        connection.post(Message::response(self.id.clone(), reply));
    }
}

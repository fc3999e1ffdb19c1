//! The calling end of a call that runs elsewhere.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::op::{self, Envelope, Op};
use crate::link::{Broken, Link};
use crate::runtime::timeout;
use crate::upstream::{Call, Outlet, Server, bridge};
use crate::wire::revision::METHOD_NOT_FOUND;
use crate::wire::{Code, Failure, Message, Raw, Reply, Request};

/// A connector's unanswered questions on one call past this many are refused.
const MAX_QUESTIONS: usize = 256;

/// Questions put to the host, by the far end's id. They are withdrawn unless the call ends with a reply.
#[derive(Default)]
struct Open(HashMap<Raw, JoinHandle<()>>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.values().for_each(JoinHandle::abort);
    }
}

impl Server {
    /// `None` means that the call was not taken, and may be tried elsewhere. `patience` is for the far end's silence.
    pub(super) async fn forward(
        self: &Arc<Self>,
        link: &Link,
        resumes: bool,
        call: &Call,
        outlet: &Outlet,
        patience: Duration,
    ) -> Option<Result<Reply, Failure>> {
        let upstream = &self.upstream;
        let (op, request) = Envelope::wrap(self.name(), resumes, call);
        let mut reader = upstream.open(link, &op, Some(&request), call.from.tenant()).await.ok()?;
        let mut open = Open::default();
        let outcome = loop {
            let message = match timeout(patience, upstream.read_message(&mut reader)).await {
                Some(Ok(message)) => message,
                Some(Err(Broken::Ended)) => {
                    break Err((Code::ServerDown, "was cut off from us during the call".to_owned()));
                }
                Some(Err(refused)) => {
                    break Err((Code::ServerFault, format!("sent a reply that was refused: {refused}")));
                }
                None if call.method == Call::LISTEN || open.0.values().any(|asking| !asking.is_finished()) => {
                    continue;
                }
                None => return Some(Err(self.timed_out(patience))),
            };
            match message {
                Message::Response(response) => break Ok(response.reply),
                Message::Request(question) => self.pass_question(link, question, call, outlet, &mut open).await,
                Message::Notification(notification) => match notification.method.as_str() {
                    op::MOVED => return None,
                    op::FAILED => return Some(Err(self.far_failure(notification.params.get("failure")))),
                    "notifications/cancelled" => {
                        // Awaited, so that the host hears of it before a reply that follows at once.
                        if let Some(asking) = notification.params.get("requestId").and_then(|id| open.0.remove(id)) {
                            asking.abort();
                            asking.await.ok();
                        }
                    }
                    _ => {
                        if timeout(patience, bridge::pass_on(notification, call, outlet)).await.is_none() {
                            break Err((Code::Cancelled, "was left by a host that stopped reading".to_owned()));
                        }
                    }
                },
            }
        };
        if outcome.is_ok() {
            open.0.clear();
        }
        Some(outcome.map_err(|(code, cause)| self.failure(code, cause).may_have_run(true)))
    }

    /// Asks under an id of ours, and sends the answer back on a channel of its own, since it may outlast the call.
    async fn pass_question(
        self: &Arc<Self>,
        link: &Link,
        question: Request,
        call: &Call,
        outlet: &Outlet,
        open: &mut Open,
    ) {
        let Request { id, method, params, .. } = question;
        let (upstream, link, user, host) = (self.upstream.clone(), link.clone(), call.from.user(), &call.from.host);
        open.0.retain(|_, asking| !asking.is_finished());
        if open.0.len() >= MAX_QUESTIONS {
            return;
        }
        let offered = !host.revision.is_modern() && self.may_ask(&host.profile, &method, &params);
        let asked = if offered { upstream.questions.put(outlet, user, &method, params).await.ok() } else { None };
        let key = id.detached();
        let answer = tokio::spawn(async move {
            let reply = match asked {
                Some(asked) => asked
                    .answer(upstream.limit(|limits| limits.parked_call))
                    .await
                    .unwrap_or_else(|failure| Reply::from(&failure)),
                None => Reply::error(METHOD_NOT_FOUND, "the client does not support this request"),
            };
            upstream.ask::<()>(&link, &Op::Answer { user }, Some(&Message::response(id, reply))).await;
        });
        open.0.insert(key, answer).iter().for_each(JoinHandle::abort);
    }

    pub(super) fn may_ask(
        &self,
        profile: &crate::upstream::Profile,
        method: &str,
        params: &crate::wire::Object,
    ) -> bool {
        profile.answers(method, params) && (method != "roots/list" || self.config.forward_roots)
    }

    /// The far end does not get to choose the HTTP status that our host sees.
    fn far_failure(&self, failure: Option<&Raw>) -> Failure {
        match failure.and_then(Raw::to::<Failure>) {
            Some(failure) if failure.code.http_status() == 200 => failure,
            Some(failure) => {
                self.failure(Code::ServerFault, format!("failed: {failure}")).may_have_run(failure.may_have_run)
            }
            None => self.failure(Code::ServerFault, "failed in a way that we cannot read").may_have_run(true),
        }
    }
}

//! Waits for a call, and answers in plain JSON unless something else comes first or the call is slow.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use futures_util::future::{BoxFuture, join_all};
use http::Response;
use smallvec::SmallVec;

use super::answer::Answer;
use super::events::{self, OnDisconnect};
use super::visit::Visit;
use crate::dispatch::Subject;
use crate::runtime::Alarm;
use crate::upstream::{Outlet, Requester};
use crate::wire::{Code, Failure, Raw};

/// Some hosts give up on a response whose first byte is late.
const SLOW: Duration = Duration::from_secs(5);

/// The call in a response, so that it can be ended if its permission is withdrawn.
pub struct Watched {
    pub id: Raw,
    pub from: Requester,
    /// Several for a batch, which ends whole.
    pub subjects: SmallVec<Subject, 1>,
}

/// A call that goes on by itself if it is dropped unfinished and `on_disconnect` says so.
struct Work {
    running: Option<BoxFuture<'static, Answer>>,
    on_disconnect: OnDisconnect,
}

impl Future for Work {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        let Some(running) = &mut self.running else { return Poll::Pending };
        let answer = ready!(running.as_mut().poll(context));
        self.running = None;
        Poll::Ready(answer)
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if let Some(running) = self.running.take().filter(|_| self.on_disconnect == OnDisconnect::Finish)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(running);
        }
    }
}

/// Until a stream is needed the work runs in the connection's own task.
pub async fn respond<F>(
    visit: &Arc<Visit>,
    watched: Watched,
    on_disconnect: OnDisconnect,
    work: impl FnOnce(Outlet) -> F,
) -> Response<Body>
where
    F: Future<Output = Answer> + Send + 'static,
{
    let (accept, keep_alive) = (visit.accept, visit.snapshot.config.limits.keep_alive);
    let (outlet, mut messages) = Outlet::channel();
    let outlet = if accept.stream { outlet } else { Outlet::default() };
    let mut work = Work { running: Some(Box::pin(work(outlet))), on_disconnect };
    let first = tokio::select! {
        biased;
        answer = &mut work => {
            if messages.is_empty() {
                return answer.into_response(accept);
            }
            work.running = Some(Box::pin(std::future::ready(answer)));
            None
        }
        Some(first) = messages.recv() => Some(first),
        () = Alarm::after(keep_alive.min(SLOW)) => None,
    };
    let watched = unless_withdrawn(visit.clone(), watched, work);
    if !accept.stream {
        return Box::pin(watched).await.into_response(accept);
    }
    let task = tokio::spawn(async move { watched.await.into_messages() });
    events::stream(first.as_deref(), messages, task, on_disconnect, keep_alive)
}

async fn unless_withdrawn(visit: Arc<Visit>, watched: Watched, mut work: Work) -> Answer {
    let failure = tokio::select! {
        biased;
        answer = &mut work => return answer,
        failure = withdrawal(&visit, &watched) => failure,
    };
    work.running = None;
    Answer::refusal(watched.id, &failure)
}

/// A call that was permitted may outlast its token, but not its key or its grant.
async fn withdrawal(visit: &Visit, Watched { from, subjects, .. }: &Watched) -> Failure {
    let mut doubts = visit.doubts();
    loop {
        doubts.arise().await;
        let denied = match Box::pin(visit.renewed()).await {
            Ok(now) => {
                let denials = subjects.iter().map(|subject| now.dispatcher().denies(&now.context, from, subject));
                join_all(denials).await.contains(&true)
            }
            Err(failure) => failure.code != Code::AuthUnavailable && visit.lifetime() != Some(Duration::ZERO),
        };
        if denied {
            return Failure::new(Code::Forbidden, "permission for this call was withdrawn").may_have_run(true);
        }
    }
}

//! Calls on a legacy server that wait, still running, for a modern host to come back with its answers.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::bridge::{self, Turn};
use super::exchange::Exchange;
use super::instance::Held;
use super::question::Question;
use super::{Call, Outlet, Upstream};
use crate::identity::Digest;
use crate::wire::revision::{MISSING_CAPABILITY, URL_ELICITATION_REQUIRED};
use crate::wire::{Code, Failure, Object, Raw, Reply};

/// Begins the `requestState` of a parked call. `dispatch` seals every state, so a host cannot make one.
const PARKED: &str = "portico.parked.";
/// The state after a -32042 error, which the server gave instead of running the call.
const SENT_TO_URL: &str = "portico.sent-to-url";
/// Questions that follow the first this closely go to the host in the same round.
const GATHER: Duration = Duration::from_millis(15);

#[derive(Default)]
pub struct Lot(Mutex<HashMap<Digest, HashMap<Digest, Parked>>>);

struct Parked {
    held: Held,
    exchange: Exchange,
    questions: Vec<Question>,
    /// The server replied without waiting for the answers.
    early: Option<Result<Reply, Failure>>,
    _expiry: AbortOnDropHandle<()>,
}

impl Lot {
    pub fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        drop(all);
    }

    pub fn count(&self) -> usize {
        self.0.lock().values().map(HashMap::len).sum()
    }

    fn take(&self, user: Digest, ticket: Digest) -> Option<Parked> {
        let mut users = self.0.lock();
        let own = users.get_mut(&user)?;
        let parked = own.remove(&ticket);
        if own.is_empty() {
            users.remove(&user);
        }
        parked
    }
}

/// Parks the call and returns the `input_required` result that asks its questions.
pub async fn park(
    held: Held,
    mut exchange: Exchange,
    mut questions: Vec<Question>,
    call: &Call,
    outlet: &Outlet,
) -> Reply {
    let mut early = None;
    while let Ok(turn) = tokio::time::timeout(GATHER, bridge::wait(&held, &mut exchange, call, outlet)).await {
        match turn {
            Ok(Turn::Asked(question)) => questions.push(*question),
            Ok(Turn::Replied(reply)) => early = Some(Ok(reply)),
            Err(failure) => early = Some(Err(failure)),
        }
        if early.is_some() {
            break;
        }
    }
    store(held, exchange, questions, early, call)
}

fn store(
    held: Held,
    exchange: Exchange,
    questions: Vec<Question>,
    early: Option<Result<Reply, Failure>>,
    call: &Call,
) -> Reply {
    let upstream = held.connection.instance.server.upstream.clone();
    let (user, ticket) = (call.from.user(), Digest::random());
    let (patience, most) = upstream.limit(|limits| (limits.parked_call, limits.calls_per_user));
    let requests = questions.iter().map(|question| (question.method.as_str(), question.params.clone()));
    let reply = input_required(requests, &format!("{PARKED}{ticket}"));
    let mut users = upstream.parking.0.lock();
    let own = users.entry(user).or_default();
    if own.len() >= most {
        let message = format!("{most} calls of this user await input already (limits.calls_per_user)");
        return Reply::from(&Failure::new(Code::Overloaded, message));
    }
    let lot = upstream.clone();
    let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::time::sleep(patience).await;
        lot.parking.take(user, ticket);
    }));
    own.insert(ticket, Parked { held, exchange, questions, early, _expiry });
    reply
}

/// Whether `call` is a retry that [`resume`] must take.
pub fn is_retry(call: &Call) -> bool {
    call.from.host.revision.is_modern()
        && call.params.str("requestState").is_some_and(|state| state.starts_with(PARKED) || state == SENT_TO_URL)
}

/// Hands a retry's answers to the server. `None` means that the call is to be sent afresh.
pub async fn resume(upstream: &Upstream, server: &str, call: &Call, outlet: &Outlet) -> Option<Result<Reply, Failure>> {
    let answers = call.params.object("inputResponses").unwrap_or_default();
    let state = call.params.str("requestState")?;
    let Some(ticket) = state.strip_prefix(PARKED) else {
        let accepted = |answer: &Raw| answer.object().is_some_and(|answer| answer.is("action", "accept"));
        let declined =
            Failure::new(Code::Unanswered, format!("the user did not open the page that server {server:?} requires"));
        return (!answers.iter().all(|(_, answer)| accepted(answer))).then_some(Err(declined));
    };
    let parked =
        Digest::try_from(ticket.to_owned()).ok().and_then(|ticket| upstream.parking.take(call.from.user(), ticket));
    let Some(Parked { held, mut exchange, questions, early, .. }) = parked else {
        let message = "this requestState was used already or has expired (limits.parked_call); the call may have run";
        return Some(Err(Failure::new(Code::InvalidParams, message)));
    };
    let mut unanswered = Vec::new();
    for (at, question) in questions.into_iter().enumerate() {
        match answers.object(&key(at)) {
            Some(answer) => question.answer(Reply::result(answer)),
            None if question.withdrawn.is_cancelled() => {}
            None => unanswered.push(question),
        }
    }
    let turn = match early {
        Some(outcome) => outcome.map(Turn::Replied),
        None if !unanswered.is_empty() => return Some(Ok(store(held, exchange, unanswered, None, call))),
        None => bridge::wait(&held, &mut exchange, call, outlet).await,
    };
    Some(match turn {
        Ok(Turn::Replied(reply)) => Ok(bridge::finish(&held, call, reply)),
        Ok(Turn::Asked(question)) => Ok(park(held, exchange, vec![*question], call, outlet).await),
        Err(failure) => Err(failure),
    })
}

/// What a modern host gets in place of a legacy server's -32042, a code that it must never see.
pub fn from_url_error(held: &Held, call: &Call, reply: &Reply) -> Option<Reply> {
    if reply.error_code()? != URL_ELICITATION_REQUIRED
        || held.revision().is_modern()
        || !call.from.host.revision.is_modern()
    {
        return None;
    }
    let error = reply.body.as_ref().err()?;
    let mut pages = Vec::new();
    if let Some(all) = error.object("data").and_then(|data| data.get("elicitations").cloned()) {
        all.for_each(|page| {
            pages.extend(page.object().filter(|_| pages.len() < 16).map(|page| page.with("mode", "url")))
        });
    }
    if call.is_use() && pages.first().is_some_and(|page| call.from.host.profile.answers("elicitation/create", page)) {
        return Some(input_required(pages.into_iter().map(|page| ("elicitation/create", page)), SENT_TO_URL));
    }
    let data = json!({ "requiredCapabilities": { "elicitation": { "url": {} } } });
    let error = error.clone().with("code", Raw::of(&MISSING_CAPABILITY)).with("data", Raw::of(&data));
    Some(Reply { body: Err(error), extra: Object::default() })
}

fn input_required<'a>(questions: impl Iterator<Item = (&'a str, Object)>, state: &str) -> Reply {
    let mut reply = Reply::input_required(questions.enumerate().map(|(at, (method, mut params))| {
        params.remove("elicitationId");
        params.remove("task");
        (key(at), method, params)
    }));
    reply.body.iter_mut().for_each(|result| result.set("requestState", state));
    reply
}

fn key(at: usize) -> String {
    format!("question-{}", at + 1)
}

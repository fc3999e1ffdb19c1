//! Runs a call on an instance, carrying the server's questions to the host in whichever way its era takes them.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::exchange::Exchange;
use super::inbox::{Event, Takes};
use super::instance::Held;
use super::question::Question;
use super::{Call, Outlet, crossing, parking};
use crate::identity;
use crate::runtime::timeout;
use crate::wire::revision::meta;
use crate::wire::{Code, Failure, LogLevel, Message, Notification, Object, Raw, Reply};

/// A modern server that asks a legacy host for more rounds than this is taken to be looping.
const MAX_ROUNDS: usize = 64;
/// The pause before a retry that carries no answers.
const EMPTY_ROUND: Duration = Duration::from_millis(250);

/// How waiting on an exchange ended.
pub enum Turn {
    Replied(Reply),
    /// A legacy server asked a modern host, which can only be told in a result.
    Asked(Box<Question>),
}

pub async fn run(held: Held, call: &mut Call, outlet: &Outlet) -> Result<Reply, Failure> {
    if !held.revision().is_modern() {
        prepare_legacy(&held, call).await;
    }
    let (modern, streams) = (call.from.host.revision.is_modern(), outlet.is_open());
    let takes = Takes {
        questions: if modern { call.is_use() } else { streams },
        requests: streams && !modern,
        notifications: streams,
        logs: call.hears(Some(LogLevel::Emergency)),
        updates_only: false,
    };
    for round in 0..MAX_ROUNDS {
        let begun = |failure: Failure| Failure { may_have_run: failure.may_have_run || round > 0, ..failure };
        let mut exchange = Exchange::open(&held.connection, held.revision(), call, takes).map_err(begun)?;
        let mut reply = match wait(&held, &mut exchange, call, outlet).await.map_err(begun)? {
            Turn::Replied(reply) => reply,
            Turn::Asked(question) => {
                return Ok(Box::pin(parking::park(held, exchange, vec![*question], call, outlet)).await);
            }
        };
        let Some(asking) = reply.result_of_type("input_required").filter(|_| held.revision().is_modern()) else {
            return Ok(finish(&held, call, reply));
        };
        let requests = input_requests(&held, call, asking)?;
        if modern {
            return Ok(reply);
        }
        let answers = Box::pin(ask_all(&held, call, outlet, requests)).await;
        call.params.set("inputResponses", answers.map_err(|failure| failure.may_have_run(true))?);
        match asking.remove("requestState") {
            Some(state) => call.params.set("requestState", state),
            None => drop(call.params.remove("requestState")),
        }
    }
    let cause = format!("asked for input more than {MAX_ROUNDS} times");
    Err(held.connection.failure(Code::ServerFault, cause).may_have_run(true))
}

/// Passes on what comes before the reply. The server's clock stops while the host is being asked.
pub async fn wait(held: &Held, exchange: &mut Exchange, call: &Call, outlet: &Outlet) -> Result<Turn, Failure> {
    let patience = held.connection.instance.server.config.call_timeout;
    let mut relays: Option<FuturesUnordered<BoxFuture<'static, ()>>> = None;
    loop {
        let event = match relays.as_mut().filter(|relays| !relays.is_empty()) {
            Some(relays) => tokio::select! {
                event = exchange.next() => event,
                _ = relays.next() => continue,
            },
            None => timeout(patience, exchange.next()).await.ok_or_else(|| held.timed_out(patience))?,
        };
        match event {
            Event::Notification(notification) => {
                let sent = timeout(patience, Box::pin(pass_on(notification, call, outlet))).await;
                sent.ok_or_else(|| Failure::new(Code::Cancelled, "the host stopped reading").may_have_run(true))?;
            }
            Event::Question(question) if !call.from.host.revision.is_modern() => {
                let answering = Box::pin(question.relay(outlet)).await;
                relays.get_or_insert_default().push(Box::pin(answering));
            }
            Event::Question(question) if call.is_use() && question.is_input_request() => {
                return Ok(Turn::Asked(question));
            }
            Event::Question(_) => {}
            Event::Done(outcome) => {
                relays.into_iter().for_each(hand_off);
                return outcome.map(Turn::Replied);
            }
        }
    }
}

/// Lets questions outlive the call that carried them, since they may have been meant for another of the host's calls.
fn hand_off(mut relays: FuturesUnordered<BoxFuture<'static, ()>>) {
    // Those that the server has withdrawn end now, while the host can still be told on this stream.
    while let Some(Some(())) = tokio::task::unconstrained(relays.next()).now_or_never() {}
    if !relays.is_empty() {
        tokio::spawn(relays.collect::<()>());
    }
}

pub async fn pass_on(mut notification: Notification, call: &Call, outlet: &Outlet) {
    let params = &mut notification.params;
    let wanted = match notification.method.as_str() {
        "notifications/progress" => {
            call.meta.get(meta::PROGRESS).map(|token| params.set(meta::PROGRESS, token.clone())).is_some()
        }
        "notifications/message" => call.hears(params.get("level").and_then(Raw::to)),
        "notifications/elicitation/complete" | "notifications/tasks/status" => !call.from.host.revision.is_modern(),
        _ => true,
    };
    if wanted {
        outlet.send(Message::Notification(notification)).await;
    }
}

pub fn finish(held: &Held, call: &Call, mut reply: Reply) -> Reply {
    if let Some(instead) = parking::from_url_error(held, call, &reply) {
        return instead;
    }
    crossing::reply_for_host(held.revision(), call, &mut reply);
    held.connection.instance.served(call, &mut reply);
    reply
}

/// Tells a legacy server what a modern one would read from the request itself.
async fn prepare_legacy(held: &Held, call: &Call) {
    let connection = &held.connection;
    if connection.roots_missed.load(Ordering::Relaxed) && call.is_use() {
        connection.roots_missed.store(false, Ordering::Relaxed);
        connection.post(Message::notification(Call::ROOTS_CHANGED, Object::default()));
    }
    // The level only ever falls, and each call filters for itself.
    let current = *connection.log_level.lock();
    let unasked = current.and(call.hears(None).then_some(LogLevel::Info));
    let Some(level) = call.log_level.or(unasked).filter(|level| current.is_none_or(|current| *level < current)) else {
        return;
    };
    if connection.instance.is_private() && held.greeting().capability("logging").is_some() {
        let params = Object::default().with("level", Raw::of(&level));
        if Box::pin(held.request(&call.from, "logging/setLevel", params)).await.is_ok() {
            *connection.log_level.lock() = Some(level);
        }
    }
}

/// The key, method and params of each request in an `input_required` result, if the host was said to take them.
fn input_requests(held: &Held, call: &Call, result: &Object) -> Result<Vec<(String, String, Object)>, Failure> {
    let server = &held.connection.instance.server;
    let host = &call.from.host;
    let read = |(key, request): (&str, &Raw)| {
        let request = request.object().unwrap_or_default();
        let (method, params) =
            (request.str("method").unwrap_or_default(), request.object("params").unwrap_or_default());
        let withheld = method == "roots/list" && !server.config.forward_roots;
        // A modern host refuses for itself what it did not declare.
        if withheld || !(host.revision.is_modern() || host.profile.answers(&method, &params)) {
            let why = if withheld { "it is not offered (forward_roots)" } else { "this host does not support" };
            let method: String = method.chars().take(80).collect();
            return Err(server
                .failure(Code::Unanswered, format!("asked for {method:?}, which {why}"))
                .may_have_run(true));
        }
        Ok((key.to_owned(), method.into_owned(), params))
    };
    result.object("inputRequests").unwrap_or_default().iter().map(read).collect()
}

async fn ask_all(
    held: &Held,
    call: &Call,
    outlet: &Outlet,
    requests: Vec<(String, String, Object)>,
) -> Result<Object, Failure> {
    if requests.is_empty() {
        tokio::time::sleep(EMPTY_ROUND).await;
    }
    let upstream = &held.connection.instance.server.upstream;
    let ask = async |(key, method, mut params): (String, String, Object)| {
        if params.is("mode", "url") && params.get("elicitationId").is_none() {
            params.set("elicitationId", identity::random_token().as_str());
        }
        let asked = upstream.questions.put(outlet, call.from.user(), &method, params).await?;
        match asked.answer(upstream.limit(|limits| limits.parked_call)).await?.body {
            Ok(answer) => Ok((key, answer)),
            Err(error) => {
                let cause = error.str("message").unwrap_or_default();
                Err(Failure::new(Code::Unanswered, format!("the host refused {method}: {cause}")))
            }
        }
    };
    let mut answers = Object::default();
    for (key, answer) in try_join_all(requests.into_iter().map(ask)).await? {
        answers.insert(&key, answer);
    }
    Ok(answers)
}

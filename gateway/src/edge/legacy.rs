//! Hosts of the legacy era: the handshake, and what they keep in a session.

use std::sync::Arc;

use axum::body::Body;
use futures_util::future::join_all;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

use super::answer::Answer;
use super::events::OnDisconnect;
use super::records::Edit;
use super::respond::{Watched, respond};
use super::session::Session;
use super::visit::Visit;
use super::{mcp, stream};
use crate::dispatch::Incoming;
use crate::upstream::Outlet;
use crate::wire::{Code, Failure, Message, Object, Raw, Reply, Revision, headers};

pub async fn request(visit: &Arc<Visit>, head: &Parts, request: Incoming) -> Result<Response<Body>, Failure> {
    if request.method == "initialize" {
        return Ok(Box::pin(initialize(visit, request)).await);
    }
    let session = Session::of(visit, &head.headers).await?;
    let watched = Watched {
        id: request.id.clone(),
        from: session.from.clone(),
        subjects: request.subject().into_iter().collect(),
    };
    let own = visit.clone();
    let work = move |outlet| async move { serve(&own, &session, request, &outlet).await };
    Ok(respond(visit, watched, OnDisconnect::Finish, work).await)
}

/// A notification, or an answer to a question of ours.
pub async fn one_way(visit: &Visit, head: &Parts, message: Message) -> Result<Response<Body>, Failure> {
    take(visit, &Session::of(visit, &head.headers).await?, message).await;
    Ok(mcp::empty(StatusCode::ACCEPTED))
}

/// Each member is checked, counted and recorded as if it had come alone.
pub async fn batch(visit: &Arc<Visit>, head: &Parts, batch: Raw) -> Result<Response<Body>, Failure> {
    let session = Session::of(visit, &head.headers).await?;
    let (revision, limits) = (session.from.host.revision, &visit.snapshot.config.limits);
    let invalid = |cause: String| Failure::new(Code::InvalidRequest, cause);
    if revision > Revision::V2025_03_26 {
        return Err(invalid(format!("revision {} has no batches", revision.name())));
    }
    let (mut members, mut count) = (Vec::new(), 0);
    batch.for_each(|member| {
        count += 1;
        members.extend((count <= limits.batch_size).then_some(member));
    });
    if !(1..=limits.batch_size).contains(&count) {
        return Err(invalid(format!("a batch holds from 1 to {} messages (limits.batch_size)", limits.batch_size)));
    }

    let (mut requests, mut refused) = (Vec::new(), Vec::new());
    for member in members {
        let request = match Message::parse(member.bytes().clone(), limits.nesting) {
            Ok(Message::Request(request)) => Incoming::read(request),
            Ok(message) => {
                take(visit, &session, message).await;
                continue;
            }
            Err(failure) => Err((Raw::NULL, failure)),
        };
        match request {
            Ok(request) if request.method != "initialize" && request.version.is_none() => requests.push(request),
            Ok(request) => refused.push((request.id, invalid("this request cannot be part of a batch".into()))),
            Err(refusal) => refused.push(refusal),
        }
    }
    if requests.is_empty() && refused.is_empty() {
        return Ok(mcp::empty(StatusCode::ACCEPTED));
    }
    let subjects = requests.iter().filter_map(Incoming::subject).collect();
    let watched = Watched { id: Raw::NULL, from: session.from.clone(), subjects };
    let own = visit.clone();
    let work = move |outlet| async move {
        let mut answers = join_all(requests.into_iter().map(|request| serve(&own, &session, request, &outlet))).await;
        answers.extend(refused.into_iter().map(|(id, failure)| own.refuse(id, "", revision, &failure)));
        Answer::batch(answers)
    };
    Ok(respond(visit, watched, OnDisconnect::Finish, work).await)
}

pub async fn get(visit: &Visit, head: &Parts) -> Result<Response<Body>, Failure> {
    if !visit.accept.stream {
        return Err(Failure::new(Code::NotAcceptable, "Accept must allow text/event-stream"));
    }
    stream::attend(visit, Session::of(visit, &head.headers).await?)
}

pub async fn delete(visit: &Visit, head: &Parts) -> Result<Response<Body>, Failure> {
    let session = Session::of(visit, &head.headers).await?;
    if session.from.session.is_none() {
        return Err(Failure::new(Code::InvalidRequest, "DELETE needs an Mcp-Session-Id"));
    }
    visit.edge.edit(session.from.user(), session.id, Edit::Delete).await;
    visit.dispatcher().end_session(&visit.context, &session.from).await;
    Ok(mcp::empty(StatusCode::OK))
}

async fn initialize(visit: &Visit, request: Incoming) -> Response<Body> {
    let params = &request.params;
    let asked = params.str("protocolVersion").and_then(|name| Revision::parse(&name));
    let revision = asked.filter(|revision| !revision.is_modern()).unwrap_or(Revision::LAST_LEGACY);
    let (token, from) = Session::begin(visit, revision, params.get("capabilities"), params.get("clientInfo"));
    let greeting = visit.dispatcher().view(&visit.context, &from).greeting().await;
    visit.served(&request.method, &from.host);

    let mut result =
        Object::default().with("protocolVersion", revision.name()).with("capabilities", greeting.capabilities);
    for (key, value) in [("serverInfo", greeting.info), ("instructions", greeting.instructions)] {
        value.into_iter().for_each(|value| result.set(key, value));
    }
    let answer = visit.answer(request.id, &request.method, revision, Ok(Reply::result(result)));
    let mut response = answer.into_response(visit.accept);
    response.headers_mut().extend(HeaderValue::try_from(token).ok().map(|token| (headers::SESSION, token)));
    response
}

async fn serve(visit: &Visit, session: &Session, request: Incoming, outlet: &Outlet) -> Answer {
    let _counted = visit.edge.drain.enter_call();
    let (id, method, host) = (request.id.clone(), request.method.clone(), &session.from.host);
    let outcome = match method.as_str() {
        "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" => {
            if let Err(failure) = Box::pin(serve_here(visit, session, &request)).await {
                return visit.refuse(id, &method, host.revision, &failure);
            }
            Ok(Reply::result(Object::default()))
        }
        _ => {
            let call = request.into_call(session.from.clone(), session.log_level);
            tokio::select! {
                biased;
                outcome = visit.dispatcher().serve(&visit.context, call, outlet) => outcome,
                () = visit.edge.cancels.wait(session.id, &id) => return Answer::cancelled(id.clone()),
            }
        }
    };
    visit.answer(id, &method, host.revision, outcome)
}

/// The requests that concern the session and no single server.
async fn serve_here(
    visit: &Visit,
    session: &Session,
    Incoming { method, params, .. }: &Incoming,
) -> Result<(), Failure> {
    let lacks = |key: &str| Failure::new(Code::InvalidParams, format!("`{key}` is missing or not valid"));
    let uri = params.str("uri").map(String::from).ok_or_else(|| lacks("uri"));
    let _slot = visit.context.access.enter_call()?;
    let edit = match method.as_str() {
        "logging/setLevel" => Some(Edit::Level(params.get("level").and_then(Raw::to).ok_or_else(|| lacks("level"))?)),
        "resources/subscribe" => Some(Edit::Subscribe(session.subscribe(visit, uri.clone()?).await?)),
        "resources/unsubscribe" => Some(Edit::Unsubscribe(uri.clone()?)),
        _ => None,
    };
    if let Some(edit) = edit {
        visit.edge.edit(session.from.user(), session.id, edit).await;
    }
    match uri.ok().filter(|_| method == "resources/subscribe") {
        Some(uri) => visit.subscription(method, &session.from.host, &uri, None),
        None => visit.served(method, &session.from.host),
    }
    Ok(())
}

async fn take(visit: &Visit, session: &Session, message: Message) {
    match message {
        Message::Response(response) => {
            if let Some(id) = response.id.as_str() {
                visit.edge.answer(session.from.user(), &id, response.reply).await;
            }
        }
        Message::Notification(notification) if notification.method == "notifications/cancelled" => {
            if let Some(id) = notification.params.get("requestId") {
                visit.edge.cancel(session.id, id).await;
            }
        }
        Message::Notification(notification) => {
            visit.dispatcher().notify(&visit.context, &session.from, notification).await
        }
        Message::Request(_) => {}
    }
}

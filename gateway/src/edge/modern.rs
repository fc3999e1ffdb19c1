//! Hosts of the modern era, whose every request says all there is to know of them.

use std::sync::Arc;

use axum::body::Body;
use http::request::Parts;
use http::{Response, StatusCode};
use serde_json::json;

use super::events::OnDisconnect;
use super::respond::{Watched, respond};
use super::visit::Visit;
use super::{mcp, stream};
use crate::dispatch::{self, Incoming};
use crate::upstream::{Call, Host, Profile, Requester};
use crate::wire::revision::meta;
use crate::wire::{Code, Failure, LogLevel, Notification, Object, Raw, Reply, Revision, headers};

pub async fn request(visit: &Arc<Visit>, head: &Parts, version: Option<&str>, mut request: Incoming) -> Response<Body> {
    let (id, revision) = (request.id.clone(), Revision::MODERN);
    let refuse =
        |method: &str, failure| visit.refuse(id.clone(), method, revision, &failure).into_response(visit.accept);
    let (host, log_level) = match check(visit, head, version, &mut request) {
        Ok(checked) => checked,
        Err(failure) => return refuse(&request.method, failure),
    };
    let from = visit.requester(Arc::new(host), None);
    if request.method == Call::LISTEN {
        let opened = Box::pin(stream::listen(visit, from, id.clone(), &request.params)).await;
        return opened.unwrap_or_else(|failure| refuse(Call::LISTEN, failure));
    }
    let watched = Watched { id: id.clone(), from: from.clone(), subjects: request.subject().into_iter().collect() };
    let own = visit.clone();
    let work = move |outlet| async move {
        let _counted = own.edge.drain.enter_call();
        let (id, method) = (request.id.clone(), request.method.clone());
        let outcome = match method.as_str() {
            "server/discover" => Ok(Box::pin(discover(&own, &from)).await),
            _ => own.dispatcher().serve(&own.context, request.into_call(from, log_level), &outlet).await,
        };
        own.answer(id, &method, revision, outcome)
    };
    respond(visit, watched, OnDisconnect::Cancel, work).await
}

pub async fn notification(visit: &Visit, notification: Notification) -> Response<Body> {
    let from = visit.requester(Arc::new(Host::with_profile(Revision::MODERN, Profile::default())), None);
    visit.dispatcher().notify(&visit.context, &from, notification).await;
    mcp::empty(StatusCode::ACCEPTED)
}

fn check(
    visit: &Visit,
    head: &Parts,
    header: Option<&str>,
    request: &mut Incoming,
) -> Result<(Host, Option<LogLevel>), Failure> {
    let lacks = |key| Failure::new(Code::InvalidMeta, format!("`_meta` lacks a valid {key:?}"));
    let named = request.version.as_ref().and_then(Raw::as_str);
    if let Some(named) = &named {
        headers::require(&head.headers, &headers::VERSION, |header| header == named)?;
    }
    let requested = named.as_deref().or(header).unwrap_or(Revision::MODERN.name());
    if requested != Revision::MODERN.name() {
        let requested: String = requested.chars().take(64).collect();
        let data = json!({ "supported": Revision::ALL, "requested": requested });
        return Err(Failure::new(Code::UnsupportedVersion, "Unsupported protocol version").with_data(data));
    }
    named.ok_or_else(|| lacks(meta::VERSION))?;
    let capabilities = request.capabilities.take().filter(Raw::is_object).ok_or_else(|| lacks(meta::CAPABILITIES))?;
    let log_level =
        request.log_level.as_ref().map(|level| level.to().ok_or_else(|| lacks(meta::LOG_LEVEL))).transpose()?;
    headers::require(&head.headers, &headers::METHOD, |header| header == request.method)?;
    if let Some(name) = headers::name_key(&request.method).and_then(|key| request.params.str(key)) {
        headers::require(&head.headers, &headers::NAME, |header| header == name)?;
    }
    let client = request.client.take().filter(Raw::is_object);
    Ok((Host::new(Revision::MODERN, capabilities, client, visit.context.is_transparent()), log_level))
}

async fn discover(visit: &Visit, from: &Requester) -> Reply {
    let greeting = visit.dispatcher().view(&visit.context, from).greeting().await;
    visit.served("server/discover", &from.host);
    let mut result = Object::default()
        .with("supportedVersions", Raw::of(&Revision::ALL))
        .with("capabilities", greeting.capabilities);
    greeting.instructions.into_iter().for_each(|instructions| result.set("instructions", instructions));
    greeting.info.into_iter().for_each(|info| result.edit("_meta", |meta| meta.set(meta::SERVER, info)));
    Reply::result(dispatch::cacheable(result))
}

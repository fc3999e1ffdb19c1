//! The record of one request: its audit line, its metrics and its span.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderName, HeaderValue};

use super::Context;
use super::route::{Route, Target};
use crate::telemetry::{Record, Span, Telemetry};
use crate::upstream::{Call, Host};
use crate::wire::headers::{TRACEPARENT, TRACESTATE};
use crate::wire::{Code, Failure, Kind, Raw, Reply};

/// Written when dropped, so a call that is cancelled has its line too.
pub struct Trail<'a> {
    telemetry: &'a Telemetry,
    context: &'a Context,
    host: Arc<Host>,
    began: Instant,
    method: String,
    pub server: Option<&'a str>,
    name: Option<String>,
    known: bool,
    arguments: Option<Raw>,
    span: Option<Span>,
    outcome: &'static str,
    rpc_code: Option<i64>,
    reason: Option<String>,
}

impl<'a> Trail<'a> {
    pub fn begin(telemetry: &'a Telemetry, context: &'a Context, call: &Call) -> Self {
        let name = Kind::used_by(&call.method).and_then(|kind| call.params.str(kind.id_key()));
        let in_meta = call.meta.str(TRACEPARENT);
        let header = |name| context.headers.get(name).and_then(|value| value.to_str().ok());
        let span = match &in_meta {
            Some(parent) => {
                telemetry.span(&call.method, name.as_deref(), Some(parent), call.meta.str(TRACESTATE).as_deref())
            }
            None if context.headers.is_empty() => telemetry.span(&call.method, name.as_deref(), None, None),
            None => telemetry.span(&call.method, name.as_deref(), header(TRACEPARENT), header(TRACESTATE)),
        };
        Self {
            telemetry,
            context,
            host: call.from.host.clone(),
            began: Instant::now(),
            method: call.method.clone(),
            server: None,
            name: name.map(|name| name[..name.floor_char_boundary(1024)].to_owned()),
            known: false,
            arguments: call.params.get("arguments").filter(|_| telemetry.audits_arguments()).cloned(),
            span,
            outcome: Code::Cancelled.name(),
            rpc_code: None,
            reason: None,
        }
    }

    /// From here on the record has the server's own name for the thing, which is the one that grants use.
    pub fn routed(&mut self, server: &'a str, route: &Route) {
        self.server = Some(server);
        self.known = matches!(route.target, Target::Listed(..));
        if let Some(own) = route.target.own_name() {
            own.clone_into(self.name.get_or_insert_default());
        }
    }

    /// Makes our span the parent of the server's.
    pub fn propagate(&self, call: &mut Call) {
        let Some(span) = &self.span else { return };
        let state = call.meta.str(TRACESTATE).map(String::from);
        let state = state.or_else(|| Some(self.context.headers.get(TRACESTATE)?.to_str().ok()?.to_owned()));
        for (key, value) in [(TRACEPARENT, Some(span.traceparent())), (TRACESTATE, state)] {
            let Some(value) = value else { continue };
            call.meta.set(key, value.as_str());
            call.headers.extend(HeaderValue::try_from(value).ok().map(|value| (HeaderName::from_static(key), value)));
        }
    }

    pub fn end(&mut self, outcome: &Result<Reply, Failure>) {
        match outcome {
            Ok(Reply { body: Ok(result), .. }) if result.is_true("isError") => self.outcome = "tool_error",
            Ok(Reply { body: Ok(result), .. }) => {
                let asks = result.get("requestState").is_some() && result.is("resultType", "input_required");
                self.outcome = if asks { "input_required" } else { "ok" };
            }
            Ok(reply) => (self.outcome, self.rpc_code) = ("server_error", reply.error_code()),
            Err(failure) => {
                (self.outcome, self.rpc_code) = (failure.code.name(), Some(failure.code.rpc_code()));
                // The host's own words for a refusal may hold what the user typed.
                self.reason = (failure.code != Code::Unanswered).then(|| failure.message.clone());
            }
        }
    }
}

impl Drop for Trail<'_> {
    fn drop(&mut self) {
        let is_list = Kind::listed_by(&self.method).is_some();
        self.telemetry.record(&Record {
            caller: Some(&self.context.access.caller),
            address: self.context.address,
            host: self.host.name.as_deref(),
            endpoint: &self.context.path,
            method: &self.method,
            server: self.server,
            name: self.name.as_deref(),
            known: self.known,
            revision: self.host.revision.name(),
            outcome: self.outcome,
            rpc_code: self.rpc_code,
            reason: self.reason.as_deref(),
            duration: self.began.elapsed(),
            arguments: self.arguments.as_ref().map(|arguments| &arguments.bytes()[..]),
            audit: !is_list || self.rpc_code.is_some(),
            span: self.span.take(),
        });
    }
}

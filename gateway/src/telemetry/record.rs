//! What is known of a request when it ends, and the bounded labels that follow from it.

use std::net::IpAddr;
use std::time::Duration;

use opentelemetry::KeyValue;

use super::Span;
use crate::identity::Caller;
use crate::wire::Revision;

/// Stands for any value outside a known set, as in the OpenTelemetry conventions.
pub(super) const OTHER: &str = "_OTHER";

#[derive(Default)]
pub struct Record<'a> {
    pub caller: Option<&'a Caller>,
    pub address: Option<IpAddr>,
    /// The name that the host gives itself.
    pub host: Option<&'a str>,
    pub endpoint: &'a str,
    pub method: &'a str,
    /// A server of the file.
    pub server: Option<&'a str>,
    /// The tool, the prompt or the resource's URI.
    pub name: Option<&'a str>,
    /// The name is in the catalog, and so fit for a label.
    pub known: bool,
    pub revision: &'a str,
    /// `ok`, `tool_error`, `server_error`, `input_required` or the name of a failure's code.
    pub outcome: &'static str,
    pub rpc_code: Option<i64>,
    pub reason: Option<&'a str>,
    pub duration: Duration,
    /// Raw JSON.
    pub arguments: Option<&'a [u8]>,
    /// Whether it gets an audit line.
    pub audit: bool,
    pub span: Option<Span>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Served,
    /// The server asked a question, and the call goes on in a later request.
    Paused,
    /// It was let through, and went wrong.
    Failed,
    Refused,
}

/// The attributes of a request. None of them can take more values than the file and the catalog have.
#[derive(Clone, Copy)]
pub(super) struct Labels<'a> {
    pub method: &'static str,
    pub server: &'a str,
    /// A known tool or prompt.
    pub name: &'a str,
    pub revision: &'static str,
    pub outcome: &'static str,
    /// `Some(0)` stands for a code that is not a common one.
    pub rpc_code: Option<i16>,
}

impl<'a> Record<'a> {
    pub(super) fn verdict(&self) -> Verdict {
        match self.outcome {
            "ok" => Verdict::Served,
            "input_required" => Verdict::Paused,
            "tool_error" | "server_error" | "cancelled" | "unanswered" | "server_down" | "server_timeout"
            | "server_fault" | "internal" => Verdict::Failed,
            _ => Verdict::Refused,
        }
    }

    pub(super) fn labels(&self) -> Labels<'a> {
        let is_named = self.known && matches!(self.method, "tools/call" | "prompts/get");
        // Our own codes are few, but a server's could be anything.
        let is_bounded = |code: &i16| {
            self.outcome != "server_error"
                || matches!(code, -32700 | -32603..=-32600 | -32002..=-32000 | -32022..=-32020)
        };
        Labels {
            method: known_method(self.method),
            server: self.server.unwrap_or_default(),
            name: self.name.filter(|_| is_named).unwrap_or_default(),
            revision: Revision::parse(self.revision)
                .map_or(if self.revision.is_empty() { "" } else { OTHER }, Revision::name),
            outcome: self.outcome,
            rpc_code: self.rpc_code.map(|code| i16::try_from(code).ok().filter(is_bounded).unwrap_or(0)),
        }
    }
}

impl Labels<'_> {
    /// By the OpenTelemetry conventions for MCP, with our own under `portico.`.
    pub fn attributes(&self) -> Vec<KeyValue> {
        let code = self.rpc_code.map(|code| if code == 0 { OTHER.to_owned() } else { code.to_string() });
        let is_error = !matches!(self.outcome, "ok" | "input_required");
        let is_tool = self.method == "tools/call";
        let borrowed = [
            ("portico.server", self.server),
            (if is_tool { "gen_ai.tool.name" } else { "gen_ai.prompt.name" }, self.name),
            ("rpc.response.status_code", code.as_deref().unwrap_or_default()),
            ("error.type", if is_error { code.as_deref().unwrap_or(self.outcome) } else { "" }),
        ];
        let fixed = [
            ("mcp.method.name", self.method),
            ("mcp.protocol.version", self.revision),
            ("gen_ai.operation.name", if is_tool { "execute_tool" } else { "" }),
            ("portico.outcome", self.outcome),
        ];
        let is_set = |(_, value): &(_, &str)| !value.is_empty();
        let mut attributes = Vec::with_capacity(12);
        attributes.extend(fixed.into_iter().filter(is_set).map(|(key, value)| KeyValue::new(key, value)));
        attributes.extend(borrowed.into_iter().filter(is_set).map(|(key, value)| KeyValue::new(key, value.to_owned())));
        attributes
    }
}

pub(super) fn known_method(method: &str) -> &'static str {
    const METHODS: &[&str] = &[
        "tools/call",
        "tools/list",
        "resources/read",
        "prompts/get",
        "initialize",
        "server/discover",
        "ping",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/subscribe",
        "resources/unsubscribe",
        "subscriptions/listen",
        "completion/complete",
        "logging/setLevel",
        "tasks/get",
        "tasks/update",
        "tasks/result",
        "tasks/list",
        "tasks/cancel",
        "notifications/initialized",
        "notifications/cancelled",
        "notifications/progress",
        "notifications/roots/list_changed",
    ];
    METHODS.iter().find(|known| **known == method).unwrap_or(&OTHER)
}

/// At most `limit` bytes of `text`.
pub(super) fn capped(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// A URI without the parts that may hold a secret: its credentials, and its query or fragment.
pub(super) fn bare_uri(uri: &str) -> String {
    let uri = uri.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = uri.split_once("://") else { return uri.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

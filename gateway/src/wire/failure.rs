//! The one failure type, and what each of its codes means to hosts, metrics and the audit log.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Why the gateway could not get a server's answer to a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: Code,
    /// What was wrong and what to do next. Hosts see it, so it holds no secret.
    pub message: String,
    /// The server may have seen the call, so it counts and is never sent again.
    pub may_have_run: bool,
    pub retry_after: Option<Duration>,
    /// The `data` of the JSON-RPC error.
    pub data: Option<Box<serde_json::Value>>,
}

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Caller,
    Server,
    Gateway,
}

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident: $name:literal, $fault:ident, $status:literal, $rpc:literal, $in_result:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Code {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            /// The stable name in audit lines and metrics.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn fault(self) -> Fault {
                match self { $(Self::$variant => Fault::$fault,)* }
            }

            /// Hosts drop the connection on an unexpected status, so only the transport's faults have one.
            pub fn http_status(self) -> u16 {
                match self { $(Self::$variant => $status,)* }
            }

            pub fn rpc_code(self) -> i64 {
                match self { $(Self::$variant => $rpc,)* }
            }

            /// Whether a tool call gets it as an `isError` result, which the model can read.
            pub fn is_tool_result(self) -> bool {
                match self { $(Self::$variant => $in_result,)* }
            }
        }
    };
}

// New JSON-RPC codes stay outside the reserved range, as the specification asks.
codes! {
    Unauthenticated: "unauthenticated", Caller, 401, -31401, false;
    InsufficientScope: "insufficient_scope", Caller, 403, -31403, false;
    /// No tenant, or a foreign Origin or Host.
    Forbidden: "forbidden", Caller, 403, -31403, false;
    /// Keys or state that authentication needs cannot be had now.
    AuthUnavailable: "auth_unavailable", Gateway, 503, -31503, false;
    Malformed: "malformed", Caller, 400, -32700, false;
    InvalidRequest: "invalid_request", Caller, 400, -32600, false;
    /// A modern request lacks a required `_meta` field.
    InvalidMeta: "invalid_meta", Caller, 400, -32602, false;
    InvalidParams: "invalid_params", Caller, 200, -32602, false;
    HeaderMismatch: "header_mismatch", Caller, 400, -32020, false;
    UnsupportedVersion: "unsupported_version", Caller, 400, -32022, false;
    UnsupportedMedia: "unsupported_media", Caller, 415, -32600, false;
    NotAcceptable: "not_acceptable", Caller, 406, -32600, false;
    HttpMethod: "http_method", Caller, 405, -32600, false;
    TooLarge: "too_large", Caller, 413, -32600, false;
    HeadersTooLarge: "headers_too_large", Caller, 431, -32600, false;
    SlowRequest: "slow_request", Caller, 408, -32600, false;
    /// There is no room even to read the request.
    Unavailable: "unavailable", Gateway, 503, -31503, false;
    UnknownEndpoint: "unknown_endpoint", Caller, 404, -31404, false;
    UnknownSession: "unknown_session", Caller, 404, -31404, false;
    UnknownMethod: "unknown_method", Caller, 200, -32601, false;
    /// No such tool, prompt, resource or task.
    NotFound: "not_found", Caller, 200, -32602, false;
    /// Not granted. Hosts cannot tell it from `NotFound`; only the audit log can.
    Denied: "denied", Caller, 200, -32602, false;
    /// A rule on a visible tool, or a caller's value unfit for a placeholder, stopped the call.
    Refused: "refused", Caller, 200, -31403, true;
    /// The user must first give the server a credential of their own.
    NotConnected: "not_connected", Caller, 200, -31401, true;
    MissingCapability: "missing_capability", Caller, 200, -32021, false;
    RateLimited: "rate_limited", Caller, 200, -31429, true;
    /// A limit on calls, streams, instances or memory is reached.
    Overloaded: "overloaded", Gateway, 200, -31503, true;
    Cancelled: "cancelled", Caller, 200, -31499, false;
    /// The host did not answer a server's question.
    Unanswered: "unanswered", Caller, 200, -31408, true;
    ServerDown: "server_down", Server, 200, -31502, true;
    ServerTimeout: "server_timeout", Server, 200, -31504, true;
    /// An HTTP error, or a reply that is unreadable or too large.
    ServerFault: "server_fault", Server, 200, -31502, true;
    Internal: "internal", Gateway, 200, -32603, true;
}

impl Failure {
    /// Marked cold, so that the compiler lays every path to a failure aside.
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), may_have_run: false, retry_after: None, data: None }
    }

    pub fn may_have_run(self, may_have_run: bool) -> Self {
        Self { may_have_run, ..self }
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// The message for a host, which also needs to know whether trying again is safe.
    pub fn explained(&self) -> String {
        match (self.may_have_run, self.code.fault()) {
            (true, _) => format!("{self}. The call may have run."),
            (false, Fault::Server) => format!("{self}. The call did not run."),
            _ => self.message.clone(),
        }
    }

    pub fn with_data(self, data: serde_json::Value) -> Self {
        Self { data: Some(Box::new(data)), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

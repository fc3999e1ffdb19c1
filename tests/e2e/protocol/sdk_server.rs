//! The test server on the official TypeScript SDK, from `tests/fixtures/server`.
//!
//! `kind` is `legacy`, `modern` or `both`, or over HTTP also `sse`, the transport of 2024-11-05. `label` shows in the
//! server's results. Among its tools are `echo {text}`, `ask_twice {tag}` and `headers {region}`.

use crate::harness::*;

/// One HTTP process, which holds a separate server for each kind and label.
pub struct SdkServer {
    base: String,
    _process: Process,
}

impl SdkServer {
    pub async fn start() -> Self {
        let process = Process::spawn(part_command("node").arg(fixture("server/http.ts")));
        Self { base: process.wait_for("listening on ").await, _process: process }
    }

    pub fn url(&self, kind: &str, label: &str) -> String {
        format!("{}/{kind}/{label}", self.base)
    }

    /// An entry of `servers` for the server over HTTP.
    pub fn http(&self, kind: &str, label: &str) -> Value {
        json!({"url": self.url(kind, label)})
    }

    /// An entry of `servers` for the server over stdio.
    pub fn stdio(kind: &str, label: &str) -> Value {
        json!({"command": part("node"), "args": [fixture("server/stdio.ts"), kind, label]})
    }
}

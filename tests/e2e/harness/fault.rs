//! Steering and watching the fault server.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::files::replace_file;
use super::values::json_lines;
use super::{Process, Request, binary, eventually, free_port, is_running, merged};

pub struct Fault {
    port: Option<u16>,
    process: Option<Process>,
    folder: TempDir,
}

impl Fault {
    /// A server for the gateway to start. All of its processes share the script and the log.
    pub fn stdio(script: Value) -> Self {
        let fault = Self { port: None, process: None, folder: TempDir::new().unwrap() };
        std::fs::write(fault.folder().join("events.jsonl"), "").unwrap();
        fault.set_script(script);
        fault
    }

    pub async fn http(script: Value) -> Self {
        let mut fault = Self { port: Some(free_port()), ..Self::stdio(script) };
        fault.resume().await;
        fault
    }

    /// A server of each era on each transport, with names fit for `servers`.
    pub async fn of_every_kind(script: Value) -> Vec<(&'static str, Self)> {
        let with = |more| merged(script.clone(), more);
        vec![
            ("legacy-stdio", Self::stdio(with(json!({})))),
            ("modern-stdio", Self::stdio(with(json!({"era": "modern"})))),
            ("legacy-json", Self::http(with(json!({}))).await),
            ("modern-json", Self::http(with(json!({"era": "modern"}))).await),
            ("legacy-sse", Self::http(with(json!({"sse": true}))).await),
            ("modern-sse", Self::http(with(json!({"era": "modern", "sse": true}))).await),
        ]
    }

    /// The `servers` block for these.
    pub fn servers(faults: &[(&str, Self)]) -> Value {
        faults.iter().map(|(name, fault)| (*name, fault.entry())).collect()
    }

    /// Its entry in `servers`.
    pub fn entry(&self) -> Value {
        match self.port {
            Some(_) => json!({"url": self.url()}),
            None => json!({"command": binary("fault-server"), "args": [self.folder()]}),
        }
    }

    pub fn entry_with(&self, settings: Value) -> Value {
        merged(self.entry(), settings)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.port.expect("not an HTTP server"))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Takes effect with the next message.
    pub fn set_script(&self, script: Value) {
        replace_file(&self.folder().join("script.json"), script.to_string());
    }

    /// Lets through everything that waits, or comes to wait, at this gate.
    pub fn open_gate(&self, name: &str) {
        std::fs::write(self.folder().join(format!("gate-{name}")), "").unwrap();
    }

    /// Kills an HTTP server; its port then refuses connections.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts an HTTP server afresh, on the same port.
    pub async fn resume(&mut self) {
        self.kill();
        let port = self.port.expect("not an HTTP server").to_string();
        let process = Process::spawn(Command::new(binary("fault-server")).arg(self.folder()).args(["--port", &port]));
        self.process.insert(process).wait_for("listening").await;
    }

    /// Makes an HTTP server forget its sessions, while its connections stay open.
    pub async fn forget_sessions(&self) {
        Request::post(&self.url().replace("/mcp", "/forget")).send().await;
    }

    /// The log's entries of one kind: `start`, `message`, `run`, `eof`, `abandoned`, `GET` or `DELETE`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let log = std::fs::read(self.folder().join("events.jsonl")).unwrap();
        json_lines(&String::from_utf8_lossy(&log)).into_iter().filter(|event| event["event"] == kind).collect()
    }

    /// The id of every process that has started, in order.
    pub fn starts(&self) -> Vec<u32> {
        self.events("start").iter().map(|event| event["pid"].as_u64().unwrap() as u32).collect()
    }

    /// Those of them that still run.
    pub fn running(&self) -> Vec<u32> {
        self.starts().into_iter().filter(|pid| is_running(*pid)).collect()
    }

    /// The messages with this method, each with `pid`, `headers` and `raw` added. One over 64 KiB has only those two.
    pub fn received(&self, method: &str) -> Vec<Value> {
        let events = self.events("message").into_iter().filter(|event| event["method"] == method);
        let message = |event: &Value| event["raw"].as_str().map_or(json!({}), |raw| serde_json::from_str(raw).unwrap());
        events.map(|event| merged(message(&event), event)).collect()
    }

    pub fn calls(&self) -> Vec<Value> {
        self.received("tools/call")
    }

    /// Waits until `count` messages with this method have come.
    pub async fn wait_for(&self, method: &str, count: usize) -> Vec<Value> {
        let what = format!("{count} of {method} to reach the server");
        eventually(&what, async || Some(self.received(method)).filter(|messages| messages.len() >= count)).await
    }
}

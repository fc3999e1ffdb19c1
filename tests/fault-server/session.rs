//! The protocol of either era, for one process or one HTTP session. Each era refuses the other's requests.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{folder, lists, tool};

const MODERN: &str = "2026-07-28";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const LARGEST_RECORDED: usize = 64 * 1024;

/// Takes whole messages to the client.
pub type Outlet = mpsc::Sender<String>;

/// A result as JSON text, or a JSON-RPC error.
pub type Outcome = Result<String, Value>;

pub struct Incoming {
    pub raw: String,
    pub message: Value,
    pub headers: Value,
    pub script: Value,
}

#[derive(Default)]
pub struct Session {
    pub id: Option<String>,
    pub stored: Mutex<Value>,
    initialized: AtomicBool,
    /// Where notifications go, with the id of the subscription in the modern era.
    listeners: Mutex<Vec<(Outlet, Option<Value>)>>,
    questions: Mutex<HashMap<String, oneshot::Sender<Value>>>,
}

impl Incoming {
    /// Parses and records a message.
    pub fn new(raw: String, headers: Value) -> Self {
        let message: Value = serde_json::from_str(&raw).expect("the client sent something that is not JSON");
        let mut event = json!({"event": "message", "method": message["method"], "headers": headers});
        if raw.len() <= LARGEST_RECORDED {
            event["raw"] = raw.as_str().into();
        }
        folder::record(event);
        Self { raw, message, headers, script: folder::script() }
    }

    pub fn is_modern(&self) -> bool {
        self.script["era"] == "modern"
    }

    pub fn method(&self) -> &str {
        self.message["method"].as_str().unwrap_or_default()
    }

    pub fn is_request(&self) -> bool {
        self.message.get("id").is_some() && self.message.get("method").is_some()
    }

    pub fn complete(&self, mut result: Value) -> Outcome {
        if self.is_modern() {
            result["resultType"] = "complete".into();
        }
        Ok(result.to_string())
    }

    fn cacheable(&self, mut result: Value) -> Outcome {
        if self.is_modern() {
            result["ttlMs"] = 3_600_000.into();
            result["cacheScope"] = "private".into();
        }
        self.complete(result)
    }
}

impl Session {
    pub fn new(id: String) -> Self {
        Self { id: Some(id), ..Self::default() }
    }

    pub async fn handle(&self, incoming: Incoming, outlet: Outlet) {
        let id = &incoming.message["id"];
        if !incoming.is_request() {
            if let Some(asker) = id.as_str().and_then(|id| self.questions.lock().unwrap().remove(id)) {
                let _ = asker.send(incoming.message);
            }
            return;
        }
        let response = match self.answer(&incoming, &outlet).await {
            Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
            Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string(),
        };
        let _ = outlet.send(response).await;
    }

    pub fn listen(&self, outlet: Outlet, subscription: Option<Value>) {
        self.listeners.lock().unwrap().push((outlet, subscription));
    }

    pub async fn broadcast(&self, mut notification: Value) {
        notification["jsonrpc"] = "2.0".into();
        let listeners = self.listeners.lock().unwrap().clone();
        for (outlet, subscription) in listeners {
            if let Some(id) = subscription {
                notification["params"]["_meta"][SUBSCRIPTION] = id;
            }
            let _ = outlet.send(notification.to_string()).await;
        }
    }

    /// Puts a request to a legacy client, during the call with id `call`, and returns its result or error.
    pub async fn ask(&self, mut question: Value, call: &Value, outlet: &Outlet) -> Value {
        let id = format!("question-{call}");
        let (asker, answer) = oneshot::channel();
        self.questions.lock().unwrap().insert(id.clone(), asker);
        question["jsonrpc"] = "2.0".into();
        question["id"] = id.into();
        let _ = outlet.send(question.to_string()).await;
        let response = answer.await.unwrap_or_default();
        response.get("result").unwrap_or(&response["error"]).clone()
    }

    async fn answer(&self, incoming: &Incoming, outlet: &Outlet) -> Outcome {
        let (script, params, method) = (&incoming.script, &incoming.message["params"], incoming.method());
        let fault = script["on"].get(method).unwrap_or(&script["on"]["*"]);
        tool::interrupt(fault).await;
        if let Some(outcome) = tool::dictated(fault) {
            return outcome;
        }
        self.check_era(incoming)?;
        let info = json!({"name": "fault-server", "version": "1.0.0"});
        match (method, incoming.is_modern()) {
            ("initialize", false) => incoming.complete(json!({
                "protocolVersion": params["protocolVersion"],
                "capabilities": lists::capabilities(script),
                "serverInfo": info,
            })),
            ("server/discover", true) => incoming.cacheable(json!({
                "supportedVersions": [MODERN],
                "capabilities": lists::capabilities(script),
                "_meta": {"io.modelcontextprotocol/serverInfo": info},
            })),
            ("subscriptions/listen", true) => {
                let id = &incoming.message["id"];
                self.listen(outlet.clone(), Some(id.clone()));
                let params = json!({"_meta": {SUBSCRIPTION: id}, "notifications": params["notifications"]});
                notify(outlet, "notifications/subscriptions/acknowledged", params).await;
                std::future::pending().await
            }
            ("ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe", false) => Ok("{}".into()),
            ("tools/call", _) => tool::call(self, incoming, outlet).await,
            ("prompts/get", _) => incoming
                .complete(json!({"messages": [{"role": "user", "content": {"type": "text", "text": params["name"]}}]})),
            ("resources/read", _) => {
                incoming.cacheable(json!({"contents": [{"uri": params["uri"], "text": params["uri"]}]}))
            }
            _ => incoming.cacheable(lists::page(script, method, params).ok_or(error(-32601, "Method not found"))?),
        }
    }

    fn check_era(&self, incoming: &Incoming) -> Result<(), Value> {
        if incoming.is_modern() {
            let version = &incoming.message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"];
            if version == MODERN {
                return Ok(());
            }
            let mut refusal = error(-32022, "Unsupported protocol version");
            refusal["data"] = json!({"supported": [MODERN], "requested": version.as_str().unwrap_or_default()});
            return Err(refusal);
        }
        match incoming.method() {
            "initialize" if self.initialized.swap(true, Ordering::Relaxed) => Err(error(-32600, "Already initialized")),
            "server/discover" => Err(error(-32601, "Method not found")),
            _ if !self.initialized.load(Ordering::Relaxed) => Err(error(-32600, "Not initialized")),
            _ => Ok(()),
        }
    }
}

pub async fn notify(outlet: &Outlet, method: &str, params: Value) {
    let _ = outlet.send(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string()).await;
}

pub fn error(code: i64, message: &str) -> Value {
    json!({"code": code, "message": message})
}

/// Cuts `bytes` inside their first multi-byte character, if any, for the two parts to be written apart.
pub fn split_character(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(if bytes.is_ascii() { bytes.len() } else { 1 + bytes.iter().take_while(|b| b.is_ascii()).count() })
}

//! A legacy HTTP server with one tool, `echo`, whose every reply a test frames as it likes.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::harness::*;

/// Given a request's method and the proper JSON-RPC response, says what to send.
pub type Framer = fn(&str, Value) -> Framed;

pub struct Framed {
    status: u16,
    content_type: Option<&'static str>,
    body: String,
    /// Each byte is a chunk of its own.
    trickles: bool,
    never_ends: bool,
}

impl Framed {
    /// An empty `content_type` leaves the header out.
    pub fn new(status: u16, content_type: &'static str, body: impl ToString) -> Self {
        let content_type = Some(content_type).filter(|text| !text.is_empty());
        Self { status, content_type, body: body.to_string(), trickles: false, never_ends: false }
    }

    pub fn json(body: impl ToString) -> Self {
        Self::new(200, "application/json", body)
    }

    pub fn events(body: impl ToString) -> Self {
        Self::new(200, "text/event-stream", body)
    }

    pub fn trickling(self) -> Self {
        Self { trickles: true, ..self }
    }

    pub fn left_open(self) -> Self {
        Self { never_ends: true, ..self }
    }
}

/// Serves until the test ends.
pub struct Quirky {
    url: String,
    methods: Arc<Mutex<Vec<String>>>,
}

impl Quirky {
    pub async fn start(framer: Framer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { url: format!("http://{}/mcp", listener.local_addr().unwrap()), methods: Arc::default() };
        let methods = server.methods.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let methods = methods.clone();
                let service = service_fn(move |request| respond(request, framer, methods.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        server
    }

    /// One server for each framer, and the `servers` block for them.
    pub async fn start_all(framers: &[(&'static str, Framer)]) -> (Vec<Self>, Value) {
        let (mut servers, mut entries) = (Vec::new(), json!({}));
        for (name, framer) in framers {
            let server = Self::start(*framer).await;
            entries[name] = json!({"url": server.url});
            servers.push(server);
        }
        (servers, entries)
    }

    pub fn count(&self, method: &str) -> usize {
        self.methods.lock().unwrap().iter().filter(|seen| *seen == method).count()
    }
}

async fn respond(
    request: http::Request<Incoming>,
    framer: Framer,
    methods: Arc<Mutex<Vec<String>>>,
) -> hyper::Result<http::Response<impl hyper::body::Body<Data = Bytes, Error = !>>> {
    let is_post = request.method() == "POST";
    let message: Value = serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap_or_default();
    let method = message["method"].as_str().unwrap_or_default();
    methods.lock().unwrap().push(method.to_owned());
    let framed = match message.get("id") {
        Some(_) => framer(method, proper_response(&message)),
        None => Framed::new(if is_post { 202 } else { 405 }, "", ""),
    };

    let size = if framed.trickles { 1 } else { usize::MAX };
    let chunks: Vec<_> = framed.body.as_bytes().chunks(size).map(Bytes::copy_from_slice).collect();
    let end = stream::pending().take(framed.never_ends.into());
    let frames = stream::iter(chunks).chain(end).then(async |chunk| {
        // Lets each chunk go out before the next is ready.
        tokio::task::yield_now().await;
        Ok(Frame::data(chunk))
    });
    let mut response = http::Response::builder().status(framed.status).header("mcp-session-id", "only");
    if let Some(content_type) = framed.content_type {
        response = response.header("content-type", content_type);
    }
    Ok(response.body(StreamBody::new(Box::pin(frames))).unwrap())
}

fn proper_response(request: &Value) -> Value {
    let (key, value) = match request["method"].as_str().unwrap() {
        "initialize" => {
            let info = json!({"name": "quirky", "version": "1"});
            ("result", json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}))
        }
        "tools/list" => ("result", json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]})),
        "tools/call" => {
            ("result", json!({"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]}))
        }
        _ => ("error", json!({"code": -32601, "message": "Method not found"})),
    };
    json!({"jsonrpc": "2.0", "id": request["id"], key: value})
}

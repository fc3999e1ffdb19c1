//! The echo server over HTTP, on a thread of its own. It also takes OTLP exports, and drops them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::Server;
use crate::process::give_way;
use crate::setup::Era;

/// Stops when dropped.
pub struct Echo {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
struct Shared {
    /// Each path's server and its rendered tools.
    servers: Mutex<HashMap<String, Arc<(Server, String)>>>,
    got_traces: AtomicBool,
}

impl Echo {
    /// With a core, it runs there and only when nothing else would.
    pub fn start(gives_way_on: Option<usize>) -> Result<Echo> {
        let socket = std::net::TcpListener::bind("127.0.0.1:0")?;
        socket.set_nonblocking(true)?;
        let (stop, stopped) = oneshot::channel();
        let echo = Echo { address: socket.local_addr()?, shared: Arc::default(), _stop: stop };
        let runtime = crate::runtime()?;
        let shared = echo.shared.clone();
        runtime.spawn(async move {
            if let Err(error) = accept(socket, shared, gives_way_on).await {
                eprintln!("the echo server stopped: {error}");
            }
        });
        std::thread::spawn(move || runtime.block_on(stopped));
        Ok(echo)
    }

    pub fn got_traces(&self) -> bool {
        self.shared.got_traces.load(Ordering::Relaxed)
    }
}

async fn accept(socket: std::net::TcpListener, shared: Arc<Shared>, gives_way_on: Option<usize>) -> Result<()> {
    gives_way_on.map(give_way).transpose()?;
    let listener = TcpListener::from_std(socket)?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let shared = shared.clone();
        let service = service_fn(move |request| respond(shared.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(shared: Arc<Shared>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let empty = |status: StatusCode| Ok(Response::builder().status(status).body(Full::default())?);
    if let Some(signal) = head.uri.path().strip_prefix("/v1/") {
        shared.got_traces.fetch_or(signal == "traces", Ordering::Relaxed);
        return empty(StatusCode::OK);
    }
    match head.method {
        Method::POST => {}
        Method::DELETE => return empty(StatusCode::OK),
        _ => return empty(StatusCode::METHOD_NOT_ALLOWED),
    }
    let (server, tools) = &*shared.server(head.uri.path())?;
    let mut messages = server.answer(&body, tools)?;
    let mut response = Response::builder();
    if server.era == Era::Legacy && !head.headers.contains_key("mcp-session-id") {
        response = response.header("mcp-session-id", "6f1c2a9e-4b7d-4e58-9a30-5d8c1f7b2e64");
    }
    let (content_type, body) = match messages.len() {
        0 => return empty(StatusCode::ACCEPTED),
        1 if !server.sse => ("application/json", messages.remove(0)),
        _ => ("text/event-stream", messages.iter().flat_map(|data| ["event: message\ndata: ", data, "\n\n"]).collect()),
    };
    Ok(response.header("content-type", content_type).body(Full::from(body))?)
}

impl Shared {
    fn server(&self, path: &str) -> Result<Arc<(Server, String)>> {
        let mut servers = self.servers.lock().expect("only one thread takes this lock");
        if !servers.contains_key(path) {
            let server = Server::parse(path)?;
            let tools = server.tool_list();
            servers.insert(path.into(), Arc::new((server, tools)));
        }
        Ok(servers[path].clone())
    }
}

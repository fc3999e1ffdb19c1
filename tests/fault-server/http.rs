//! The Streamable HTTP transport, and the faults that only HTTP has.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::folder;
use crate::session::{Incoming, Session, error, split_character};

type Reply = Response<UnsyncBoxBody<Bytes, !>>;

static SESSIONS: LazyLock<Mutex<HashMap<String, Arc<Session>>>> = LazyLock::new(Mutex::default);
static SESSIONLESS: LazyLock<Arc<Session>> = LazyLock::new(Arc::default);

pub async fn serve(port: u16) {
    let listener = TcpListener::bind(("127.0.0.1", port)).await.expect("cannot listen");
    println!("listening");
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let service = hyper::service::service_fn(respond);
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// An error closes the connection with no response.
async fn respond(request: Request<hyper::body::Incoming>) -> Result<Reply, &'static str> {
    let (head, body) = request.into_parts();
    let headers: Value = head.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().ok())).collect();
    if head.uri.path() == "/forget" {
        SESSIONS.lock().unwrap().clear();
        return Ok(status(200));
    }
    if head.method != Method::POST {
        folder::record(json!({"event": head.method.as_str(), "headers": headers}));
        return Ok(get_or_delete(&head.method, &headers));
    }
    let body = body.collect().await.map_err(|_| "the request was cut")?.to_bytes();
    let incoming = Incoming::new(String::from_utf8(body.into()).expect("the request is not UTF-8"), headers);
    match incoming.message["params"]["arguments"].get("http") {
        Some(fault) if fault == "reset" => Err("reset"),
        Some(fault) => Ok(http_fault(fault)),
        None => Ok(post(incoming).await),
    }
}

fn http_fault(fault: &Value) -> Reply {
    let mut response = Response::builder().status(fault["status"].as_u64().unwrap_or(200) as u16);
    for (name, value) in fault["headers"].as_object().into_iter().flatten() {
        response = response.header(name, value.as_str().unwrap_or_default());
    }
    let body = fault["body"].as_str().unwrap_or_default().to_owned();
    response.body(Full::from(body).boxed_unsync()).expect("the scripted response is not valid HTTP")
}

fn get_or_delete(method: &Method, headers: &Value) -> Reply {
    if folder::script()["era"] == "modern" {
        return status(405);
    }
    match find_session(headers) {
        Ok(session) if method == Method::GET => {
            let (outlet, messages) = mpsc::channel(16);
            session.listen(outlet, None);
            events(receive(messages))
        }
        Ok(session) => {
            SESSIONS.lock().unwrap().remove(session.id.as_deref().unwrap_or_default());
            status(200)
        }
        Err(code) => status(code),
    }
}

async fn post(incoming: Incoming) -> Reply {
    let opens = !incoming.is_modern() && incoming.method() == "initialize";
    let session = match find_session(&incoming.headers) {
        _ if incoming.is_modern() => SESSIONLESS.clone(),
        _ if opens => open_session(),
        Ok(session) => session,
        Err(code) => {
            let body = json!({"jsonrpc": "2.0", "id": null, "error": error(-32000, "No valid session")}).to_string();
            return http_fault(&json!({"status": code, "headers": {"content-type": "application/json"}, "body": body}));
        }
    };
    let session_id = session.id.clone().filter(|_| opens);
    let (is_request, always_events) = (incoming.is_request(), incoming.script["sse"] == true);
    let (outlet, messages) = mpsc::channel(16);
    tokio::spawn(async move {
        let id = incoming.message["id"].clone();
        tokio::select! {
            biased;
            () = session.handle(incoming, outlet.clone()) => {}
            () = outlet.closed() => folder::record(json!({"event": "abandoned", "id": id})),
        }
    });
    if !is_request {
        return status(202);
    }
    let mut messages = Box::pin(receive(messages));
    let mut reply = if always_events {
        events(messages)
    } else {
        let first = messages.next().await.unwrap_or_default();
        if first.starts_with(r#"{"jsonrpc":"2.0","id":"#) {
            streamed("application/json", stream::iter([first]))
        } else {
            events(stream::iter([first]).chain(messages))
        }
    };
    if let Some(id) = session_id {
        reply.headers_mut().insert("mcp-session-id", id.parse().unwrap());
    }
    reply
}

fn open_session() -> Arc<Session> {
    let id = format!("{}-{}", std::process::id(), SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos());
    let session = Arc::new(Session::new(id.clone()));
    SESSIONS.lock().unwrap().insert(id, session.clone());
    session
}

fn find_session(headers: &Value) -> Result<Arc<Session>, u16> {
    let id = headers["mcp-session-id"].as_str().ok_or(400_u16)?;
    SESSIONS.lock().unwrap().get(id).cloned().ok_or(404)
}

fn receive(mut messages: mpsc::Receiver<String>) -> impl Stream<Item = String> {
    stream::poll_fn(move |context| messages.poll_recv(context))
}

fn status(code: u16) -> Reply {
    http_fault(&json!({"status": code}))
}

fn events(messages: impl Stream<Item = String> + Send + 'static) -> Reply {
    streamed("text/event-stream", messages.map(|message| format!("event: message\ndata: {message}\n\n")))
}

fn streamed(content_type: &str, texts: impl Stream<Item = String> + Send + 'static) -> Reply {
    let frames = texts.flat_map(|text| {
        let mut rest = Bytes::from(text);
        let first = rest.split_to(split_character(&rest).0.len());
        let later = stream::iter((!rest.is_empty()).then_some(rest)).then(|rest| async {
            tokio::time::sleep(Duration::from_millis(5)).await;
            rest
        });
        stream::iter([first]).chain(later).map(|bytes| Ok(Frame::data(bytes)))
    });
    Response::builder().header("content-type", content_type).body(StreamBody::new(frames).boxed_unsync()).unwrap()
}

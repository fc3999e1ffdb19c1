//! What `admin_listen` serves: health, readiness, status and metrics.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::{CONTENT_TYPE, HOST};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::Edge;
use crate::net::accept;
use crate::telemetry::{Gauges, ServerGauge};

const MAX_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn listen(edge: Arc<Edge>, listener: TcpListener) {
    let is_local = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/status", get(async |State(edge): State<Arc<Edge>>| Json(edge.status())))
        .route("/metrics", get(metrics))
        .layer(middleware::from_fn_with_state(is_local, refuse_rebinding))
        .with_state(edge);
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let socket = accept(&listener).await;
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move { (connection.await, place) });
    }
}

/// On loopback, a name other than `localhost` can only come from a web page that rebound it.
async fn refuse_rebinding(State(is_local): State<bool>, request: Request, next: Next) -> Response {
    let host =
        request.headers().get(HOST).and_then(|host| url::Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
    if is_local && request.uri().path() == "/status" && !host.is_some_and(|host| crate::config::is_loopback(&host)) {
        return (StatusCode::FORBIDDEN, "ask for /status by a loopback address\n").into_response();
    }
    next.run(request).await
}

async fn readiness(State(edge): State<Arc<Edge>>) -> (StatusCode, &'static str) {
    match edge.drain.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false if edge.drain.has_begun() => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
    }
}

async fn metrics(State(edge): State<Arc<Edge>>) -> Response {
    let telemetry = edge.snapshot().dispatcher.telemetry.clone();
    let text = tokio::task::spawn_blocking(move || telemetry.render_metrics()).await.unwrap_or_default();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

impl Edge {
    pub fn status(&self) -> Value {
        let snapshot = self.snapshot();
        let catalog = &snapshot.dispatcher.catalog;
        let describe = |index: usize| {
            let mut status = json!(catalog.server(index).status());
            status["defects"] =
                json!(catalog.listing(index).map(|listing| listing.defects.clone()).unwrap_or_default());
            (snapshot.config.servers[index].name.clone(), status)
        };
        json!({
            "ready": self.drain.is_ready(),
            "draining": self.drain.has_begun(),
            "config": { "generation": *self.generation.borrow(), "error": *self.config_error.lock() },
            "servers": (0..snapshot.config.servers.len()).map(describe).collect::<Map<_, _>>(),
        })
    }

    pub fn gauges(&self) -> Gauges {
        let snapshot = self.snapshot();
        let gauge = |index| {
            let server = snapshot.dispatcher.catalog.server(index);
            let status = server.status();
            ServerGauge {
                name: server.name().to_owned(),
                up: status.state == "up",
                instances: status.instances,
                starts: status.starts,
            }
        };
        Gauges {
            streams: self.drain.open_streams(),
            calls: self.drain.calls(),
            config_ok: self.config_error.lock().is_none(),
            servers: (0..snapshot.config.servers.len()).map(gauge).collect(),
        }
    }
}

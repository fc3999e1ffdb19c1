//! The life of one instance, from admission to its stop.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::instance::{Held, Instance, Use};
use super::pool::Ready;
use super::transport::Live;
use super::trouble::Loss;
use super::{What, handshake};
use crate::config::{Era, Isolation};
use crate::wire::{Code, Failure, Object};

/// How long the last output of a process and its exit may trail each other.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// How long requests on a lost HTTP session get to learn for themselves that they were not run.
const SESSION_GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);

pub async fn supervise(instance: Arc<Instance>, ready: Arc<Ready>) {
    let server = &instance.server;
    let _stopped = instance.stopped.clone().drop_guard();
    let patience = server.config.start_timeout;
    let mut place = None;
    let start = async {
        let turn = (server.config.isolation == Isolation::Shared && server.origin.is_none())
            .then(|| server.upstream.turns.lock().entry(server.name().to_owned()).or_default().clone());
        let turn = match turn {
            Some(turn) => Some(turn.lock_owned().await),
            None => None,
        };
        place = Some((server.upstream.census.admit(&instance).await?, turn));
        server.health.starting();
        Box::pin(handshake::connect(&instance)).await
    };
    let started = tokio::select! {
        started = timeout(patience, start) => started.unwrap_or_else(|_| {
            let patience = humantime::format_duration(patience);
            Err(server.failure(Code::ServerTimeout, format!("did not start within {patience} (start_timeout)")))
        }),
        () = instance.withdrawn.cancelled() => Err(server.failure(Code::ServerDown, "was stopped while it started")),
        () = unwanted(&instance) => Err(server.failure(Code::ServerDown, "is no longer in the file")),
    };
    match started {
        Ok(live) => run(&instance, live, &ready).await,
        Err(failure) => {
            let failure = Failure { may_have_run: false, ..failure };
            if server.withdraw(&instance, Some(Loss::NeverStarted(failure.clone()))) && !server.retired.is_cancelled() {
                tracing::warn!("{failure}");
            }
            ready.set(Err(failure)).ok();
        }
    }
    instance.tenancy.lock().scratch.take().map(|scratch| tokio::task::spawn_blocking(|| drop(scratch)));
}

async fn run(instance: &Arc<Instance>, live: Live, ready: &Ready) {
    let (server, connection) = (&instance.server, live.connection.clone());
    if !server.settle(instance, if connection.is_modern() { Era::Modern } else { Era::Legacy }) {
        server.withdraw(instance, None);
    }
    ready.set(Ok(connection.clone())).ok();
    if instance.is_spare() {
        server.trim_spares();
    }
    let ended = tokio::select! {
        cause = live.ended(LAST_WORDS) => Some(cause),
        () = Box::pin(hangs(&connection)), if server.origin.is_none() => Some("stopped answering".into()),
        () = instance.withdrawn.cancelled() => None,
        () = stop_when_idle(instance) => None,
        () = unwanted(instance) => None,
    };
    let failure = server.failure(Code::ServerDown, ended.as_deref().unwrap_or("was stopped"));
    if ended.is_some() {
        tracing::warn!("{failure}");
        live.keep_stderr();
        server.withdraw(instance, Some(Loss::Crashed(failure.clone())));
    }
    connection.abandon("was stopped");
    if ended.is_some() && connection.transport.is_http() {
        timeout(SESSION_GRACE, until(|| !connection.inbox.awaits_reply())).await.ok();
    }
    connection.inbox.close(&failure);
    if instance.scope().owner.is_some() {
        instance.announce(What::Gone);
    }
    live.stop(server.upstream.limit(|limits| limits.stop_grace)).await;
}

/// Ends when a process lets a call time out and then stays silent through a ping. Calls that keep coming would
/// otherwise keep it from ever being idle, and so from being replaced.
async fn hangs(connection: &Arc<Connection>) {
    let instance = &connection.instance;
    let method = if connection.is_modern() { "server/discover" } else { "ping" };
    loop {
        instance.suspected.notified().await;
        instance.heard.store(false, Ordering::Relaxed);
        let (held, from) = (Held::new(connection.clone(), Use::of(instance)), instance.tenancy.lock().from.clone());
        let answer = held.request(&from, method, Object::default()).await;
        if answer.is_err_and(|failure| failure.code == Code::ServerTimeout) && !instance.heard.load(Ordering::Relaxed) {
            return;
        }
    }
}

async fn stop_when_idle(instance: &Arc<Instance>) {
    let server = &instance.server;
    let limit = server.config.idle_timeout;
    // A modern HTTP server's one entry holds nothing but the stream on which we hear of changes.
    let is_free = || server.origin.is_some() && server.era() == Some(Era::Modern) && instance.scope().variant.is_none();
    let is_kept = || is_free() || (instance.is_spare() && server.keeps_spare());
    let is_due = || !is_kept() && instance.idle_for().is_some_and(|idle| idle >= limit);
    while !(is_due() && server.withdraw_if(instance, None, is_due)) {
        let idle = instance.idle_for().filter(|_| !is_kept()).unwrap_or_default();
        sleep(limit.saturating_sub(idle).max(POLL)).await;
    }
}

/// Ends once the server is retired and this instance, its calls over, is withdrawn.
async fn unwanted(instance: &Arc<Instance>) {
    instance.server.retired.cancelled().await;
    until(|| instance.server.withdraw_if(instance, None, || !instance.is_held())).await;
}

async fn until(mut done: impl FnMut() -> bool) {
    while !done() {
        sleep(POLL).await;
    }
}

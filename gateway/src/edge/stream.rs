//! Streams that belong to no call: `subscriptions/listen`, and the legacy GET stream.

use std::sync::Arc;

use axum::body::Body;
use http::Response;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::events::{self, OnDisconnect};
use super::live::Live;
use super::session::Session;
use super::visit::Visit;
use super::watch::{Pause, Watch};
use crate::dispatch::{Feed, Followed, Interests};
use crate::identity::Digest;
use crate::upstream::{Call, Outlet, Presence, Requester};
use crate::wire::revision::meta;
use crate::wire::{Code, Failure, Kind, Message, Object, Raw, Reply};

pub async fn listen(visit: &Visit, from: Requester, id: Raw, params: &Object) -> Result<Response<Body>, Failure> {
    if !visit.accept.stream {
        return Err(Failure::new(Code::NotAcceptable, "Accept must allow text/event-stream"));
    }
    let filter = params
        .object("notifications")
        .ok_or_else(|| Failure::new(Code::InvalidParams, "`notifications` must be an object"))?;
    let wanted = Interests::read(&filter)?;
    let kinds: Vec<Kind> = Kind::ANNOUNCED.into_iter().filter(|kind| filter.is_true(kind.listen_flag())).collect();
    let held = (visit.context.access.enter_stream()?, visit.edge.drain.streams.enter());

    let (outlet, messages) = Outlet::channel();
    let tag = id.detached();
    let outlet = outlet.rewriting(move |message| {
        if let Message::Notification(notification) = message {
            notification.params.edit("_meta", |meta| meta.set(meta::SUBSCRIPTION, tag.clone()));
        }
        true
    });
    let mut watch = Watch::new(visit, from, kinds, outlet);
    let (to_feed, mut updates) = Outlet::channel();
    let mut feed = Feed::new(to_feed);
    let Followed { accepted, refused } = feed.follow(visit.dispatcher(), &visit.context, &watch.from, &wanted).await?;
    accepted.uris.iter().for_each(|uri| visit.subscription(Call::LISTEN, &watch.from.host, uri, None));
    refused.iter().for_each(|(uri, why)| visit.subscription(Call::LISTEN, &watch.from.host, uri, Some(why)));

    let mut agreed =
        watch.kinds.iter().fold(Object::default(), |agreed, kind| agreed.with(kind.listen_flag(), Raw::TRUE));
    accepted.write(&mut agreed);
    let mut acknowledgement = Object::default().with("notifications", agreed);
    acknowledgement.edit("_meta", |meta| meta.set(meta::SUBSCRIPTION, id.clone()));
    let id = id.detached();
    let task = tokio::spawn(async move {
        let _held = held;
        while watch.relay(&mut updates).await == Pause::Renewed {
            let Watch { visit, from, .. } = &watch;
            if !survives(Box::pin(feed.follow(visit.dispatcher(), &visit.context, from, &accepted)).await) {
                break;
            }
        }
        let result = Object::default()
            .with("resultType", "complete")
            .with("_meta", Object::default().with(meta::SUBSCRIPTION, id.clone()));
        vec![Message::response(id, Reply::result(result))]
    });
    let first = Message::notification(Call::ACKNOWLEDGED, acknowledgement);
    Ok(events::stream(Some(&first), messages, task, OnDisconnect::Cancel, visit.snapshot.config.limits.keep_alive))
}

/// Opens a session's GET stream.
pub fn attend(visit: &Visit, session: Session) -> Result<Response<Body>, Failure> {
    let slot = visit.context.access.enter_stream().map_err(|failure| Failure { code: Code::Unavailable, ..failure })?;
    let held = (slot, visit.edge.drain.streams.enter());
    let (outlet, messages) = Outlet::channel();
    let seat = Seat::take(session.live(visit));
    let mut watch = Watch::new(visit, session.from.clone(), Kind::ANNOUNCED.to_vec(), outlet);
    let current = Arc::new(Mutex::new(visit.clone()));
    let presence = join_audience(&current, session, &watch.outlet);
    let task = tokio::spawn(async move {
        let _held = (held, presence);
        let live = &seat.live;
        let serve = async {
            while survives(Box::pin(live.follow(None)).await) && seat.relay(&mut watch).await == Pause::Renewed {
                live.visited(&watch.visit);
                *current.lock() = watch.visit.clone();
            }
        };
        live.ended.run_until_cancelled(serve).await;
        Vec::new()
    });
    Ok(events::stream(None, messages, task, OnDisconnect::Cancel, visit.snapshot.config.limits.keep_alive))
}

/// A stream ends when a subscription of its is no longer granted, but outlasts a server's trouble.
fn survives(followed: Result<Followed, Failure>) -> bool {
    followed.is_ok_and(|followed| followed.refused.iter().all(|(_, why)| why.code != Code::Denied))
}

/// Lets the user's own instances reach this stream, under whatever rights the user has at that moment.
fn join_audience(current: &Arc<Mutex<Visit>>, session: Session, outlet: &Outlet) -> Presence {
    let audiences = current.lock().dispatcher().upstream.audiences.clone();
    let (current, outlet) = (current.clone(), outlet.clone());
    audiences.join(session.from.clone(), move |server| {
        let visit = current.lock();
        let index = visit
            .snapshot
            .config
            .server_index(server)
            .filter(|index| visit.context.single.is_none_or(|single| single == *index))?;
        visit.context.access.grant(index)?;
        let seal = visit.dispatcher().task_seal(index, &session.from);
        let least = visit.edge.records.cached_level(session.from.user(), session.id);
        Some(outlet.rewriting(move |message| {
            seal.seal_message(message);
            let Message::Notification(log) = message else { return true };
            log.method != "notifications/message" || log.params.get("level").and_then(Raw::to) >= least
        }))
    })
}

/// A GET stream's place among those of its session.
struct Seat {
    live: Arc<Live>,
    id: Digest,
}

impl Seat {
    fn take(live: Arc<Live>) -> Self {
        let id = Digest::random();
        live.streams.send_modify(|streams| streams.push(id));
        Self { live, id }
    }

    /// [`Watch::relay`] while this is the session's newest stream; otherwise it says nothing.
    async fn relay(&self, watch: &mut Watch) -> Pause {
        let mut streams = self.live.streams.subscribe();
        loop {
            let speaks = streams.borrow_and_update().last() == Some(&self.id);
            watch.kinds = if speaks { Kind::ANNOUNCED.to_vec() } else { Vec::new() };
            let relay = async {
                match speaks {
                    true => watch.relay(&mut *self.live.updates.lock().await).await,
                    false => Box::pin(watch.relay(&mut mpsc::channel(1).1)).await,
                }
            };
            tokio::select! {
                pause = relay => return pause,
                _ = streams.changed() => {}
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.live.streams.send_modify(|streams| streams.retain(|id| *id != self.id));
    }
}

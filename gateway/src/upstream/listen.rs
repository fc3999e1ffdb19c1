//! `subscriptions/listen` on a server of either era.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::Connection;
use super::exchange::Exchange;
use super::inbox::{Event, Takes};
use super::instance::Held;
use super::{Call, Greeting, Outlet, Requester};
use crate::wire::revision::meta;
use crate::wire::{Failure, Kind, Message, Notification, Object, Raw, Reply};

const REOPEN_AFTER: Duration = Duration::from_secs(2);

/// Who listens to which URI on a legacy connection, where the server holds one subscription for them all.
#[derive(Default)]
pub struct Subscriptions {
    listeners: Mutex<HashMap<String, Vec<u64>>>,
    /// Keeps a subscribe from overtaking the unsubscribe before it.
    turn: tokio::sync::Mutex<()>,
}

impl Subscriptions {
    /// An update may name a part of the resource that was subscribed to.
    pub fn publish(&self, inbox: &super::inbox::Inbox, update: &Notification) {
        let Some(uri) = update.params.str("uri") else { return };
        let parents = uri.match_indices('/').take(64).flat_map(|(at, _)| [&uri[..at], &uri[..=at]]);
        let listeners = self.listeners.lock();
        let mut ids: Vec<u64> =
            parents.chain([&*uri]).filter_map(|uri| listeners.get(uri)).flatten().copied().collect();
        drop(listeners);
        ids.sort_unstable();
        ids.dedup();
        for id in ids {
            inbox.deliver(id, Event::Notification(update.clone()));
        }
    }
}

/// Sends an acknowledgement and then the notifications that `call` asks for, until the server or the caller ends it.
pub async fn run(held: Held, call: &Call, outlet: &Outlet) -> Result<Reply, Failure> {
    let connection = &held.connection;
    let (mut exchange, _subscribed) = if held.revision().is_modern() {
        (Exchange::open(connection, held.revision(), call, Takes::default())?, None)
    } else {
        let exchange = Exchange::passive(connection)?;
        let mut subscribed =
            Subscribed { held: held.clone(), from: call.from.clone(), id: exchange.id(), uris: Vec::new() };
        let wanted = call
            .params
            .object("notifications")
            .and_then(|filter| filter.get(Call::SUBSCRIBED_URIS)?.to::<Vec<String>>());
        for uri in wanted.unwrap_or_default() {
            subscribed.add(uri).await?;
        }
        let filter = Object::default().with(Call::SUBSCRIBED_URIS, Raw::of(&subscribed.uris));
        outlet.send(Message::notification(Call::ACKNOWLEDGED, Object::default().with("notifications", filter))).await;
        (exchange, Some(subscribed))
    };
    let relay = async {
        loop {
            match exchange.next().await {
                Event::Notification(mut notification) => {
                    notification.params.edit("_meta", |meta| drop(meta.remove(meta::SUBSCRIPTION)));
                    outlet.send(Message::Notification(notification)).await;
                }
                Event::Question(_) => {}
                Event::Done(outcome) => return outcome,
            }
        }
    };
    connection.instance.server.retired.run_until_cancelled(relay).await.unwrap_or(Ok(Reply::result(Object::default())))
}

/// One listener's share of a legacy connection's subscriptions.
struct Subscribed {
    held: Held,
    from: Requester,
    id: u64,
    uris: Vec<String>,
}

impl Subscribed {
    /// A URI that the server refuses is left out of the acknowledgement.
    async fn add(&mut self, uri: String) -> Result<(), Failure> {
        let subscriptions = &self.held.connection.subscriptions;
        let _turn = subscriptions.turn.lock().await;
        let known = subscriptions.listeners.lock().contains_key(&uri);
        subscriptions.listeners.lock().entry(uri.clone()).or_default().push(self.id);
        let params = Object::default().with("uri", uri.as_str());
        self.uris.push(uri);
        if !known && self.held.request(&self.from, "resources/subscribe", params).await?.body.is_err() {
            subscriptions.listeners.lock().remove(&self.uris.pop().unwrap_or_default());
        }
        Ok(())
    }
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        let (held, from, id, uris) = (self.held.clone(), self.from.clone(), self.id, std::mem::take(&mut self.uris));
        tokio::spawn(async move {
            let subscriptions = &held.connection.subscriptions;
            let _turn = subscriptions.turn.lock().await;
            for uri in uris {
                let was_last = {
                    let mut listeners = subscriptions.listeners.lock();
                    let others = listeners.entry(uri.clone()).or_default();
                    others.retain(|other| *other != id);
                    others.is_empty() && listeners.remove(&uri).is_some()
                };
                if was_last {
                    held.request(&from, "resources/unsubscribe", Object::default().with("uri", uri.as_str()))
                        .await
                        .ok();
                }
            }
        });
    }
}

/// Keeps a modern server telling us of changes to its lists, which a legacy one does unasked.
pub async fn watch_lists(connection: Arc<Connection>, greeting: Greeting, from: Requester, opened: impl FnOnce()) {
    let announced: Vec<Kind> = Kind::ANNOUNCED
        .into_iter()
        .filter(|kind| greeting.capability(kind.capability()).is_some_and(|flags| flags.is_true("listChanged")))
        .collect();
    let filter = announced.iter().fold(Object::default(), |filter, kind| filter.with(kind.listen_flag(), Raw::TRUE));
    let call = Call::new(from, Call::LISTEN, Object::default().with("notifications", filter));
    let mut opened = Some(opened);
    while !announced.is_empty()
        && let Ok(mut exchange) = Exchange::open(&connection, greeting.revision, &call, Takes::default())
    {
        let outcome = loop {
            match (exchange.next().await, opened.take()) {
                (Event::Done(outcome), _) => break outcome,
                (_, Some(opened)) => opened(),
                // Changes may have been missed while the stream was closed.
                (_, None) => connection.instance.renewed(),
            }
        };
        if outcome.is_ok_and(|reply| reply.body.is_err()) {
            return;
        }
        tokio::time::sleep(REOPEN_AFTER).await;
    }
}

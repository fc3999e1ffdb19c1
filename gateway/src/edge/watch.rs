//! What every stream outside a call does: it tells of changed lists, and ends when its caller's rights do.

use std::sync::Arc;

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self};
use tokio::sync::mpsc;

use super::visit::{Doubts, Visit};
use crate::catalog::News;
use crate::upstream::{Outlet, Requester};
use crate::wire::{Kind, Message, Object};

#[derive(PartialEq)]
pub enum Pause {
    /// The file or a revocation changed, and the caller is still welcome.
    Renewed,
    Ended,
}

pub struct Watch {
    pub visit: Visit,
    pub from: Requester,
    pub kinds: Vec<Kind>,
    pub outlet: Outlet,
    news: broadcast::Receiver<Arc<News>>,
    doubts: Doubts,
    in_doubt: bool,
}

impl Watch {
    pub fn new(visit: &Visit, from: Requester, kinds: Vec<Kind>, outlet: Outlet) -> Self {
        Self {
            news: visit.dispatcher().catalog.news(),
            doubts: visit.doubts(),
            in_doubt: false,
            visit: visit.clone(),
            from,
            kinds,
            outlet,
        }
    }

    pub async fn relay(&mut self, updates: &mut mpsc::Receiver<Box<Message>>) -> Pause {
        let (edge, lifetime) = (self.visit.edge.clone(), self.visit.lifetime());
        let relay = async {
            while !self.in_doubt {
                tokio::select! {
                    Some(update) = updates.recv() => drop(self.outlet.send(*update).await),
                    news = self.news.recv() => self.tell(|watch, kind| watch.is_changed_by(&news, kind)).await,
                    () = self.doubts.arise() => self.in_doubt = true,
                }
            }
            Box::pin(self.renew()).await
        };
        tokio::select! {
            pause = relay => pause,
            () = edge.drain.begun.cancelled() => Pause::Ended,
            () = tokio::time::sleep(lifetime.unwrap_or_default()), if lifetime.is_some() => Pause::Ended,
        }
    }

    fn is_changed_by(&self, news: &Result<Arc<News>, RecvError>, kind: Kind) -> bool {
        let view = self.visit.dispatcher().view(&self.visit.context, &self.from);
        // A stream that fell behind has missed something, and cannot know what.
        news.as_ref().map_or(true, |news| news.kind.changed_method() == kind.changed_method() && view.concerns(news))
    }

    async fn renew(&mut self) -> Pause {
        let now = match self.visit.renewed().await {
            Ok(now) => now,
            Err(_) => return Pause::Ended,
        };
        let digest = |visit: &Visit, from, kind| visit.dispatcher().view(&visit.context, from).list_digest(kind);
        self.tell(|watch, kind| {
            let mut lists = Kind::ALL.into_iter().filter(|list| list.changed_method() == kind.changed_method());
            lists.any(|list| digest(&watch.visit, &self.from, list) != digest(&now, &self.from, list))
        })
        .await;
        let before = &self.visit;
        let is_withdrawn = |(index, _): (usize, _)| {
            let index = now.snapshot.config.server_index(&before.snapshot.config.servers[index].name);
            index.is_some_and(|index| now.context.access.grant(index).is_none())
        };
        if before.dispatcher().view(&before.context, &self.from).grants().any(is_withdrawn) {
            return Pause::Ended;
        }
        (self.visit, self.in_doubt) = (now, false);
        Pause::Renewed
    }

    async fn tell(&self, changed: impl Fn(&Self, Kind) -> bool) {
        for &kind in &self.kinds {
            if changed(self, kind) {
                self.outlet.send(Message::notification(kind.changed_method(), Object::default())).await;
            }
        }
    }
}

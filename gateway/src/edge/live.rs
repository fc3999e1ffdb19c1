//! A legacy session while it has subscriptions or a GET stream on this replica.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::session::Session;
use super::visit::Visit;
use crate::dispatch::{Feed, Followed, Interests};
use crate::identity::Digest;
use crate::upstream::{Outlet, Requester};
use crate::wire::{Failure, Message};

/// How long subscriptions are held open for a host that has no stream to hear them on.
const UNATTENDED: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Lives(Arc<Mutex<HashMap<Digest, Weak<Live>>>>);

pub struct Live {
    id: Digest,
    registry: Lives,
    feed: tokio::sync::Mutex<Feed>,
    pub updates: tokio::sync::Mutex<mpsc::Receiver<Box<Message>>>,
    /// The open GET streams, of which the last speaks: a message must go to one stream only.
    pub streams: watch::Sender<Vec<Digest>>,
    /// The latest visit, under whose rights the feed runs.
    visit: Mutex<(Visit, Requester)>,
    pub ended: tokio_util::sync::CancellationToken,
    keeper: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Session {
    pub fn live(&self, visit: &Visit) -> Arc<Live> {
        let registry = &visit.edge.lives;
        let mut all = registry.0.lock();
        let live = all.get(&self.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (outlet, updates) = Outlet::channel();
            Arc::new(Live {
                id: self.id,
                registry: registry.clone(),
                feed: Feed::new(outlet).into(),
                updates: updates.into(),
                streams: watch::Sender::default(),
                visit: Mutex::new((visit.clone(), self.from.clone())),
                ended: Default::default(),
                keeper: Mutex::default(),
            })
        });
        all.insert(self.id, Arc::downgrade(&live));
        drop(all);
        live.visited(visit);
        live
    }

    /// Opens the subscription now, so that the host hears the server's own verdict on it.
    pub async fn subscribe(&self, visit: &Visit, uri: String) -> Result<String, Failure> {
        let live = self.live(visit);
        live.keep_awhile(visit)?;
        let refused = live.follow(Some(&uri)).await?.refused;
        let Some((_, why)) = refused.into_iter().find(|(other, _)| *other == uri) else { return Ok(uri) };
        live.follow(None).await?;
        Err(why)
    }
}

impl Lives {
    pub fn get(&self, session: Digest) -> Option<Arc<Live>> {
        self.0.lock().get(&session).and_then(Weak::upgrade)
    }
}

impl Live {
    pub fn visited(&self, visit: &Visit) {
        self.visit.lock().0 = visit.clone();
    }

    /// Brings the feed in line with the session's record, and with one URI more.
    pub async fn follow(&self, also: Option<&String>) -> Result<Followed, Failure> {
        let mut feed = self.feed.lock().await;
        let (visit, from) = self.visit.lock().clone();
        let mut uris =
            visit.edge.records.read(from.user(), self.id, |settings| settings.uris.clone()).await.unwrap_or_default();
        uris.extend(also.filter(|uri| !uris.contains(uri)).cloned());
        feed.follow(visit.dispatcher(), &visit.context, &from, &Interests { uris, tasks: Vec::new() }).await
    }

    /// Keeps the feed open for a stream that is yet to come. It counts as one, so a user cannot pile them up.
    fn keep_awhile(self: &Arc<Self>, visit: &Visit) -> Result<(), Failure> {
        let mut keeper = self.keeper.lock();
        let (live, slot) = (self.clone(), visit.context.access.enter_stream()?);
        *keeper = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut streams = live.streams.subscribe();
            let attended = live.ended.run_until_cancelled(streams.wait_for(|streams| !streams.is_empty()));
            tokio::time::timeout(UNATTENDED, attended).await.ok();
            drop(slot);
        })));
        Ok(())
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let mut all = self.registry.0.lock();
        if all.get(&self.id).is_some_and(|live| live.strong_count() == 0) {
            all.remove(&self.id);
        }
    }
}

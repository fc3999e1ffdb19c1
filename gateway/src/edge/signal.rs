//! What a legacy host sends about something that may be going on in another of its requests, on any replica.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Edge;
use super::records::Edit;
use crate::identity::Digest;
use crate::upstream::Cluster;
use crate::wire::{Raw, Reply};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Signal {
    Cancel { session: Digest, id: String },
    Edit { user: Digest, session: Digest, edit: Edit },
}

impl Edge {
    /// Acts on what hosts say to other replicas.
    pub fn heed(self: &Arc<Self>, cluster: &Cluster) {
        tokio::spawn(self.records.clone().keep_fresh());
        let edge = self.clone();
        cluster.on_signal(move |signal| {
            let edge = edge.clone();
            Box::pin(async move {
                match serde_json::from_value(signal) {
                    Ok(Signal::Cancel { session, id }) => {
                        if let Ok(id) = Raw::parse(id.into(), 1) {
                            edge.cancels.cancel(session, &id);
                        }
                    }
                    Ok(Signal::Edit { user, session, edit }) => {
                        edge.records.note(user, session, &edit).await;
                        edge.edited(session, &edit).await;
                    }
                    Err(_) => {}
                }
            })
        });
    }

    pub(super) async fn answer(&self, user: Digest, id: &str, reply: Reply) {
        let upstream = self.snapshot().dispatcher.upstream.clone();
        if let (Err(reply), Some(cluster)) = (upstream.questions.answer(user, id, reply), upstream.cluster()) {
            cluster.answer(user, id, reply).await;
        }
    }

    pub(super) async fn cancel(&self, session: Digest, id: &Raw) {
        if !self.cancels.cancel(session, id) && id.bytes().len() <= 1024 {
            self.signal(Signal::Cancel { session, id: id.to_string() }).await;
        }
    }

    pub(super) async fn edit(&self, user: Digest, session: Digest, edit: Edit) {
        self.records.edit(user, session, edit.clone()).await;
        self.edited(session, &edit).await;
        self.signal(Signal::Edit { user, session, edit }).await;
    }

    async fn edited(&self, session: Digest, edit: &Edit) {
        let Some(live) = self.lives.get(session) else { return };
        match edit {
            Edit::Delete => live.ended.cancel(),
            Edit::Subscribe(_) | Edit::Unsubscribe(_) => drop(Box::pin(live.follow(None)).await),
            Edit::Level(_) => {}
        }
    }

    async fn signal(&self, signal: Signal) {
        if let Some(cluster) = self.snapshot().dispatcher.upstream.cluster() {
            Box::pin(cluster.signal(&signal)).await;
        }
    }
}

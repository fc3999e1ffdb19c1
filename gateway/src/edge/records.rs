//! The little that a legacy session id cannot carry: a log level, subscriptions, and having been deleted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use crate::identity::Digest;
use crate::store::{self, Store};
use crate::wire::LogLevel;

const SPACE: &str = "sessions";
const FORMAT: u32 = 1;
/// From a user's last change to any of their sessions.
const KEPT: Duration = Duration::from_hours(7 * 24);
/// For each user; older ones are forgotten. An id is no credential, so one that comes back to life harms nobody.
const MAX_DELETED: usize = 512;
const MAX_SETTINGS: usize = 256;
const MAX_URI_BYTES: usize = 1 << 20;
const CACHED_USERS: usize = 50_000;
/// Hosts that open a session for every call cost one write in this time.
const WRITE_BEHIND: Duration = Duration::from_millis(200);
const SWEEP: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Level(LogLevel),
    Subscribe(String),
    Unsubscribe(String),
    Delete,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub level: Option<LogLevel>,
    pub uris: Vec<String>,
}

/// One for each user, so that its size is bounded however many sessions they open.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u32,
    deleted: IndexSet<Digest>,
    settings: IndexMap<Digest, Settings>,
    /// Since the last sweep, so the store may not have the change yet.
    #[serde(skip)]
    is_edited: bool,
}

type Unsaved = HashMap<Digest, Vec<(Digest, Edit)>>;

#[derive(Clone)]
pub struct Records(Arc<Inner>);

struct Inner {
    store: Store,
    cache: Cache<Digest, Arc<Mutex<Record>>>,
    unsaved: Mutex<Unsaved>,
    saving: tokio::sync::Mutex<()>,
}

impl Records {
    pub fn new(store: &Store) -> Self {
        let (unsaved, saving) = Default::default();
        Self(Arc::new(Inner { store: store.clone(), cache: Cache::new(CACHED_USERS), unsaved, saving }))
    }

    /// `None` for a session that was deleted.
    pub async fn read<T: Default>(
        &self,
        user: Digest,
        session: Digest,
        pick: impl FnOnce(&Settings) -> T,
    ) -> Option<T> {
        let record = self.record(user).await;
        let record = record.lock();
        (!record.deleted.contains(&session)).then(|| record.settings.get(&session).map(pick).unwrap_or_default())
    }

    pub fn cached_level(&self, user: Digest, session: Digest) -> Option<LogLevel> {
        self.0.cache.get(&user)?.lock().settings.get(&session)?.level
    }

    /// Takes effect here at once, and reaches the store shortly.
    pub async fn edit(&self, user: Digest, session: Digest, edit: Edit) {
        self.note(user, session, &edit).await;
        let mut unsaved = self.0.unsaved.lock();
        if unsaved.is_empty() {
            let records = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(WRITE_BEHIND).await;
                records.flush().await;
            });
        }
        let edits = unsaved.entry(user).or_default();
        if edits.len() >= 2 * MAX_DELETED {
            edits.drain(..MAX_DELETED);
        }
        edits.push((session, edit));
    }

    /// Applies an edit that is stored by whoever made it.
    pub async fn note(&self, user: Digest, session: Digest, edit: &Edit) {
        self.record(user).await.lock().apply(session, edit);
    }

    pub async fn flush(&self) {
        let _turn = self.0.saving.lock().await;
        let unsaved = std::mem::take(&mut *self.0.unsaved.lock());
        let saves = futures_util::future::join_all(unsaved.iter().map(|(user, edits)| self.save(*user, edits))).await;
        if let Some(error) = saves.into_iter().find_map(Result::err) {
            tracing::warn!("changes to sessions were not stored: {error}");
        }
    }

    /// A replica can miss word of another's edit, so in a cluster each record is read again in time.
    pub async fn keep_fresh(self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            if self.0.store.is_up() {
                self.sweep();
            }
        }
    }

    fn sweep(&self) {
        self.0.cache.retain(|_, record| std::mem::take(&mut record.lock().is_edited));
    }

    /// While the store is away a user starts from an empty record, rather than being refused.
    async fn record(&self, user: Digest) -> Arc<Mutex<Record>> {
        if let Some(record) = self.0.cache.get(&user) {
            return record;
        }
        let load = async {
            let stored = self.0.store.get(SPACE, &user.to_string()).await.unwrap_or_default();
            Ok::<_, !>(Arc::new(Mutex::new(Record::decode(stored.as_deref()))))
        };
        Box::pin(self.0.cache.get_or_insert_async(&user, load)).await.unwrap_or_else(|never| match never {})
    }

    async fn save(&self, user: Digest, edits: &[(Digest, Edit)]) -> store::Result<()> {
        let key = user.to_string();
        loop {
            let stored = self.0.store.get(SPACE, &key).await?;
            let mut record = Record::decode(stored.as_deref());
            edits.iter().for_each(|(session, edit)| record.apply(*session, edit));
            let new = crate::wire::Raw::of(&record);
            if self.0.store.swap(SPACE, &key, stored.as_deref(), Some(new.bytes()), Some(KEPT)).await? {
                return Ok(());
            }
        }
    }
}

impl Record {
    fn decode(stored: Option<&[u8]>) -> Self {
        let record: Self = stored.and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default();
        Self { format: FORMAT, ..record }
    }

    fn apply(&mut self, session: Digest, edit: &Edit) {
        self.is_edited = true;
        let mut settings = self.settings.shift_remove(&session).unwrap_or_default();
        match edit {
            Edit::Level(level) => settings.level = Some(*level),
            Edit::Subscribe(uri) if settings.uris.contains(uri) => {}
            Edit::Subscribe(uri) => settings.uris.push(uri.clone()),
            Edit::Unsubscribe(uri) => settings.uris.retain(|other| other != uri),
            Edit::Delete => {
                if self.deleted.len() >= MAX_DELETED {
                    self.deleted.drain(..MAX_DELETED / 4);
                }
                self.deleted.insert(session);
                return;
            }
        }
        self.settings.insert(session, settings);
        let uri_bytes =
            |all: &IndexMap<Digest, Settings>| all.values().flat_map(|one| &one.uris).map(String::len).sum::<usize>();
        while self.settings.len() > MAX_SETTINGS || uri_bytes(&self.settings) > MAX_URI_BYTES {
            self.settings.shift_remove_index(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_sweep_brings_in_an_edit_that_was_missed_and_keeps_one_that_is_not_stored_yet() {
        let (store, user, session) = (Store::in_memory(), Digest::random(), Digest::random());
        let (editor, other) = (Records::new(&store), Records::new(&store));
        let is_open = async |records: &Records| records.read(user, session, |_| ()).await.is_some();
        assert!(is_open(&other).await);
        editor.edit(user, session, Edit::Delete).await;
        editor.sweep();
        assert!(!is_open(&editor).await);

        editor.flush().await;
        assert!(is_open(&other).await);
        other.sweep();
        assert!(!is_open(&other).await);
    }
}

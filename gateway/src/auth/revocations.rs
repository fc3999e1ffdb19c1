//! Who and what has been cut off: a list in the store, mirrored in memory for the path of a call.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use super::{Refusal, proof};
use crate::identity::{Caller, Digest};
use crate::process::Folders;
use crate::store::{self, Store};
use crate::telemetry::Telemetry;

const SPACE: &str = "revocations";
const RECORDS: &str = "v1/";
/// Changes with every record, so that a poll reads one key.
const EPOCH: &str = "epoch";
const POLL: Duration = Duration::from_millis(500);

pub struct Revocations {
    store: Store,
    telemetry: Telemetry,
    folders: Folders,
    /// Nothing until the first load, and so long nobody can be let in.
    records: ArcSwapOption<foldhash::HashMap<Digest, Record>>,
    /// The epoch of the last load.
    loaded: Mutex<Option<Vec<u8>>>,
    changes: watch::Sender<u64>,
}

/// Stored under the id of a user, a tenant or one sign-in.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// What was issued up to this time stays dead, even after a block is lifted.
    pub at: u64,
    /// Whether new credentials are refused too.
    pub blocked: bool,
    /// The user or tenant in words, for the audit log; nothing for one sign-in.
    pub label: Option<String>,
    /// Tenants, or users within them, whose folders every replica must remove.
    pub erase: Vec<(Digest, Option<Digest>)>,
}

/// The ids by which a credential can be revoked.
pub struct Marks {
    person: Digest,
    tenant: Digest,
    grant: Option<Digest>,
    issued: Option<u64>,
}

impl Marks {
    pub fn new(caller: &Caller, grant: Option<Digest>, issued: Option<u64>) -> Self {
        Self { person: proof::person_of(&caller.identity), tenant: caller.tenant_id, grant, issued }
    }
}

impl Revocations {
    /// Loads the list and follows it until dropped.
    pub async fn start(store: &Store, telemetry: &Telemetry, folders: Folders) -> Arc<Self> {
        let revocations = Arc::new(Self {
            store: store.clone(),
            telemetry: telemetry.clone(),
            folders,
            records: Default::default(),
            loaded: Mutex::new(None),
            changes: watch::Sender::new(0),
        });
        if let Err(error) = revocations.load().await {
            tracing::warn!(%error, "cannot read the revocations yet");
        }
        tokio::spawn(follow(Arc::downgrade(&revocations)));
        revocations
    }

    pub fn check(&self, marks: &Marks) -> Result<(), Refusal> {
        let records = self.records.load();
        let unread = || Refusal::Unavailable("its list of revocations", "the store has not answered yet".into());
        let records = records.as_ref().ok_or_else(unread)?;
        if records.is_empty() {
            return Ok(());
        }
        let cut = [&marks.person, &marks.tenant].map(|id| records.get(id));
        let revoked = |record: &&Record| marks.issued.is_some_and(|issued| issued <= record.at);
        if marks.grant.is_some_and(|grant| records.contains_key(&grant)) || cut.iter().flatten().any(revoked) {
            return Err(Refusal::invalid("the token has been revoked"));
        }
        match cut.iter().flatten().any(|record| record.blocked) {
            true => Err(Refusal::Forbidden("an administrator has cut off this user or their tenant".into())),
            false => Ok(()),
        }
    }

    pub fn contains(&self, id: Digest) -> bool {
        self.records.load().as_ref().is_some_and(|records| records.contains_key(&id))
    }

    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    /// Brings this replica up to date now, without waiting for the next poll.
    pub async fn load(&self) -> Result<(), store::Error> {
        let mut loaded = self.loaded.lock().await;
        let epoch = self.store.get(SPACE, EPOCH).await?;
        if *loaded == epoch && self.records.load().is_some() {
            return Ok(());
        }
        let records = Arc::new(list(&self.store).await?);
        let before = self.records.swap(Some(records.clone()));
        *loaded = epoch;
        self.changes.send_modify(|count| *count += 1);
        for (_, record) in
            records.iter().filter(|(id, record)| before.as_ref().and_then(|all| all.get(id)) != Some(record))
        {
            if let Some(label) = record.label.as_ref().filter(|_| before.is_some()) {
                let erased = if record.erase.is_empty() { "false" } else { "true" };
                let event = if record.blocked { "cut_off" } else { "restored" };
                self.telemetry.event(event, None, None, &[("target", label), ("erased", erased)]);
            }
            if let Err(error) = erase_folders(&self.folders, record).await {
                tracing::error!(%error, target = record.label, "cannot erase folders");
            }
        }
        Ok(())
    }
}

async fn follow(revocations: Weak<Revocations>) {
    loop {
        tokio::time::sleep(POLL).await;
        let Some(revocations) = revocations.upgrade() else { return };
        // While the store is away, which it reports itself, the last list stands.
        let _ = revocations.load().await;
    }
}

pub async fn list(store: &Store) -> Result<foldhash::HashMap<Digest, Record>, store::Error> {
    let read =
        |(key, record): (String, Record)| Some((Digest::try_from(key.strip_prefix(RECORDS)?.to_owned()).ok()?, record));
    Ok(store.list_json(SPACE, RECORDS).await?.into_iter().filter_map(read).collect())
}

pub async fn publish(store: &Store, id: Digest, record: &Record, ttl: Option<Duration>) -> Result<(), store::Error> {
    store.put_json(SPACE, &format!("{RECORDS}{id}"), record, ttl).await?;
    store.put(SPACE, EPOCH, Digest::random().as_ref(), None).await
}

pub async fn erase_folders(folders: &Folders, record: &Record) -> std::io::Result<()> {
    for &(tenant, user) in &record.erase {
        let folders = folders.clone();
        tokio::task::spawn_blocking(move || folders.erase(tenant, user)).await??;
    }
    Ok(())
}

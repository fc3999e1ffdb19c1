//! Lasting state behind one interface: an embedded database for one node, Redis for several.
//!
//! Values are encrypted and bound to their space and key. Keys are not encrypted, so they hold no secret.

mod backend;
mod certificate;
mod embedded;
mod folder;
mod once;
mod quota;
mod records;
mod redis;
mod secret;
#[cfg(test)]
mod tests;
mod upkeep;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::backend::{Backend, Condition};
pub use self::certificate::keep_certificate;
use self::embedded::Embedded;
use self::once::Seen;
pub use self::quota::{Quota, Quotas, Rate, Spent};
use self::records::Records;
use self::redis::Redis;
use crate::config::Config;
use crate::identity::{Digest, Sealer};

pub type Result<T> = std::result::Result<T, Error>;

/// Why the store cannot be opened or reached. Its text holds no secret.
#[derive(Clone, Debug)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    records: Arc<Records>,
    quotas: Quotas,
    seen: Seen,
    /// Held for as long as a gateway runs on the embedded store.
    _lock: Option<std::fs::File>,
}

impl Store {
    /// Opens the store for a gateway, and makes it if there is none.
    pub async fn open(config: &Config) -> Result<Self> {
        folder::prepare(&config.state_dir)?;
        let lock = config.cluster.is_none().then(|| folder::lock(&config.state_dir)).transpose()?;
        let records = Arc::new(connect(config, true).await?);
        secret::verify(&records).await?;
        secret::mark(&records).await?;
        tokio::spawn(upkeep::run(Arc::downgrade(&records)));
        Ok(Self::new(records, lock))
    }

    /// Opens the store for a command, whether or not a gateway is running on it. It makes nothing.
    pub async fn attach(config: &Config) -> Result<Self> {
        let records = Arc::new(connect(config, false).await?);
        secret::verify(&records).await?;
        Ok(Self::new(records, None))
    }

    /// A store that ends with the process, for commands that must not touch the real one.
    pub fn in_memory() -> Self {
        let sealer = Sealer::new(&crate::identity::random::<32>(), []);
        Self::new(Arc::new(Records::new(Backend::Embedded(Embedded::in_memory()), sealer)), None)
    }

    fn new(records: Arc<Records>, lock: Option<std::fs::File>) -> Self {
        Self(Arc::new(Inner { quotas: Quotas::new(records.clone()), records, seen: Seen::default(), _lock: lock }))
    }

    /// Writes out what is only in memory. A gateway calls it last.
    pub async fn close(&self) {
        self.0.quotas.close().await;
    }

    pub fn sealer(&self) -> &Arc<Sealer> {
        &self.0.records.sealer
    }

    /// Whether other replicas see what is stored.
    pub fn is_shared(&self) -> bool {
        self.0.records.backend.redis().is_some()
    }

    /// False while Redis is away, when every operation fails at once.
    pub fn is_up(&self) -> bool {
        self.0.records.backend.redis().is_none_or(Redis::is_up)
    }

    pub fn quotas(&self) -> &Quotas {
        &self.0.quotas
    }

    /// Sets how many replicas are alive, which decides this one's share of each quota while Redis is away.
    pub fn set_replicas(&self, count: usize) {
        self.0.quotas.set_replicas(count);
    }

    pub async fn get(&self, space: &'static str, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.records.get(space, key).await
    }

    pub async fn put(&self, space: &'static str, key: &str, value: &[u8], ttl: Option<Duration>) -> Result<()> {
        self.0.records.write(space, key, Condition::Always, Some(value), ttl).await.map(drop)
    }

    /// Stores the value only if the key has none, and tells whether it did.
    pub async fn put_new(&self, space: &'static str, key: &str, value: &[u8], ttl: Option<Duration>) -> Result<bool> {
        self.swap(space, key, None, Some(value), ttl).await
    }

    /// Replaces or removes the value only if it is `expected`, in one step, and tells whether it did.
    pub async fn swap(
        &self,
        space: &'static str,
        key: &str,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
        ttl: Option<Duration>,
    ) -> Result<bool> {
        let records = &self.0.records;
        let condition = expected.map_or(Condition::Absent, |value| records.holding(space, key, value));
        records.write(space, key, condition, new, ttl).await
    }

    /// Removes the value and returns it. Of several callers, one gets it.
    pub async fn take(&self, space: &'static str, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.records.take(space, key).await
    }

    pub async fn delete(&self, space: &'static str, key: &str) -> Result<()> {
        self.0.records.write(space, key, Condition::Always, None, None).await.map(drop)
    }

    /// The entries whose keys begin with `prefix`, in key order.
    pub async fn list(&self, space: &'static str, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.0.records.list(space, prefix).await
    }

    pub async fn get_json<T: DeserializeOwned>(&self, space: &'static str, key: &str) -> Result<Option<T>> {
        self.get(space, key).await?.map(|value| from_json(space, &value)).transpose()
    }

    pub async fn list_json<T: DeserializeOwned>(&self, space: &'static str, prefix: &str) -> Result<Vec<(String, T)>> {
        self.list(space, prefix).await?.into_iter().map(|(key, value)| Ok((key, from_json(space, &value)?))).collect()
    }

    pub async fn put_json(
        &self,
        space: &'static str,
        key: &str,
        value: &impl Serialize,
        ttl: Option<Duration>,
    ) -> Result<()> {
        let json = serde_json::to_vec(value).map_err(|error| Error(format!("cannot store in `{space}`: {error}")))?;
        self.put(space, key, &json, ttl).await
    }

    /// True the first time that a key is given within `ttl`. While Redis is away, only this replica's memory is asked.
    pub async fn once(&self, key: Digest, ttl: Duration) -> bool {
        let first_here = self.0.seen.insert(key, ttl);
        first_here
            && (!self.is_shared() || self.put_new("once", &key.to_string(), &[], Some(ttl)).await.unwrap_or(true))
    }
}

async fn connect(config: &Config, create: bool) -> Result<Records> {
    if let Some(cluster) = &config.cluster {
        let sealer = secret::sealer(cluster)?;
        return Ok(Records::new(Backend::Redis(Redis::connect(cluster).await?), sealer));
    }
    let folder = config.state_dir.clone();
    embedded::blocking(move || {
        let embedded = Embedded::open(&folder::database(&folder, create)?)?;
        Ok(Records::new(Backend::Embedded(embedded), Sealer::new(&folder::secret(&folder, create)?, [])))
    })
    .await
}

/// serde's own message would quote the value.
fn from_json<T: DeserializeOwned>(space: &str, value: &[u8]) -> Result<T> {
    serde_json::from_slice(value)
        .map_err(|_| Error(format!("a record in `{space}` has a form that this version cannot read")))
}

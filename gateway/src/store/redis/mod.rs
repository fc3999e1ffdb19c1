//! The store of a cluster. Each operation is one script, so one atomic round trip on Redis's clock.

mod link;
mod topology;

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use parking_lot::Mutex;
use redis::{FromRedisValue, Script, ScriptInvocation, ToRedisArgs};

use self::link::Link;
use super::Result;
use super::backend::{Condition, Entries, Expiry, PAGE, Write, Written, milliseconds};
use crate::config::Cluster;

static RECORDS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("records.lua")));

pub(super) struct Redis {
    link: Arc<Link>,
    prefix: String,
    /// The spaces that this replica has written to.
    spaces: Mutex<HashSet<String>>,
}

impl Redis {
    pub async fn connect(cluster: &Cluster) -> Result<Self> {
        let prefix = cluster.key_prefix.clone();
        Ok(Self { link: Link::connect(cluster, format!("{prefix}:probe")).await?, prefix, spaces: Mutex::default() })
    }

    pub fn is_up(&self) -> bool {
        self.link.is_up()
    }

    /// Redis Cluster keeps the keys of one `group` on one node, where a script can use them together.
    pub fn key(&self, group: impl std::fmt::Display, name: impl std::fmt::Display) -> String {
        format!("{}:{{{group}}}:{name}", self.prefix)
    }

    pub async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T> {
        self.link.run(async |connection| script.invoke_async(connection).await).await
    }

    pub async fn get(&self, space: &str, key: &str) -> Result<Option<Vec<u8>>> {
        self.invoke(&self.operation(space, ("get", key))).await
    }

    pub async fn write(&self, write: Write) -> Result<Written> {
        if !self.spaces.lock().contains(&write.space) {
            self.register(vec![write.space.clone()]).await?;
            self.spaces.lock().insert(write.space.clone());
        }
        let (condition, tags) = match write.condition {
            Condition::Always => ("always", Vec::new()),
            Condition::Absent => ("absent", Vec::new()),
            Condition::Tagged(tags) => ("tagged", tags.concat()),
        };
        let expiry = match write.expiry {
            Expiry::Never => "never".to_owned(),
            Expiry::After(ttl) => milliseconds(ttl).to_string(),
            Expiry::Unchanged => "unchanged".to_owned(),
        };
        let script = self.operation(&write.space, ("write", &write.key, condition, tags, expiry, write.value));
        let (done, removed) = self.invoke(&script).await?;
        Ok(Written { done, removed })
    }

    pub async fn page(&self, space: &str, prefix: &str, from: &str) -> Result<(Entries, Option<String>)> {
        let (keys, values, next): (Vec<String>, Vec<Vec<u8>>, _) =
            self.invoke(&self.operation(space, ("page", prefix, from, PAGE))).await?;
        Ok((keys.into_iter().zip(values).collect(), next))
    }

    pub async fn spaces(&self) -> Result<Vec<String>> {
        // Ours are entered again, in case Redis has come back empty.
        let ours: Vec<_> = self.spaces.lock().iter().cloned().collect();
        if !ours.is_empty() {
            self.register(ours).await?;
        }
        let command = redis::Cmd::smembers(self.key("spaces", "names"));
        self.link.run(async |connection| command.query_async(connection).await).await
    }

    pub async fn sweep(&self) -> Result<()> {
        for space in self.spaces().await? {
            while self.invoke(&self.operation(&space, "sweep")).await? {}
        }
        Ok(())
    }

    async fn register(&self, spaces: Vec<String>) -> Result<()> {
        let command = redis::Cmd::sadd(self.key("spaces", "names"), spaces);
        self.link.run(async |connection| command.exec_async(connection).await).await
    }

    fn operation(&self, space: &str, arguments: impl ToRedisArgs) -> ScriptInvocation<'static> {
        let mut script = RECORDS.arg(arguments);
        script.key(&["values", "keys", "expiries"].map(|part| self.key(space, part)));
        script
    }
}

//! Keeps one connection to Redis. While there is none, operations fail at once and a task makes another.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use redis::{Cmd, ErrorKind, RedisError, RedisResult, ServerErrorKind};
use tokio::time::{Instant, sleep, timeout};

use super::topology::{Connection, Topology};
use crate::config::Cluster;
use crate::store::{Error, Result};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer, since it may have to pass over sentinels or nodes that are down.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A Redis that is started together with us has this long to come up.
const START_WAIT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Link(ArcSwapOption<Connection>);

impl Link {
    pub async fn connect(cluster: &Cluster, probe_key: String) -> Result<Arc<Self>> {
        let unusable = |error| Error(format!("cannot use the Redis of `cluster.redis`: {error}"));
        let mut topology = Topology::new(cluster).map_err(unusable)?;
        // A write that changes nothing: unlike `PING`, it fails on a read-only replica or a broken cluster.
        let probe = Cmd::srem(probe_key, "");
        let deadline = Instant::now() + START_WAIT;
        let connection = loop {
            match open(&mut topology, &probe).await {
                Err(error) if is_outage(&error) && Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
                connected => break connected.map_err(unusable)?,
            }
        };
        let link = Arc::new(Self(ArcSwapOption::from_pointee(connection)));
        tokio::spawn(supervise(Arc::downgrade(&link), topology, probe));
        Ok(link)
    }

    pub fn is_up(&self) -> bool {
        self.0.load().is_some()
    }

    /// Never repeats the operation, which may have run even if it fails.
    pub async fn run<T>(&self, operation: impl AsyncFnOnce(&mut Connection) -> RedisResult<T>) -> Result<T> {
        let current = self.0.load_full().ok_or_else(|| Error("Redis is away".into()))?;
        within(ANSWER_TIMEOUT, operation(&mut Connection::clone(&current))).await.map_err(|error| {
            if is_outage(&error)
                && self.0.compare_and_swap(&current, None).as_ref().is_some_and(|was| Arc::ptr_eq(was, &current))
            {
                tracing::warn!(%error, "Redis is away; each replica enforces its share of each quota until it is back");
            }
            Error(format!("Redis failed: {error}"))
        })
    }
}

async fn supervise(link: Weak<Link>, mut topology: Topology, probe: Cmd) {
    let mut checked = Instant::now();
    loop {
        sleep(RETRY_INTERVAL).await;
        let Some(link) = link.upgrade() else { return };
        if link.is_up() && checked.elapsed() >= CHECK_INTERVAL {
            checked = Instant::now();
            // A failure takes the link down by itself.
            let _ = link.run(async |connection| probe.exec_async(connection).await).await;
            if within(ANSWER_TIMEOUT, topology.has_moved()).await.unwrap_or(false) {
                link.0.store(None);
                tracing::warn!("leaving the Redis master that the sentinels are replacing");
            }
        }
        if !link.is_up()
            && let Ok(connection) = open(&mut topology, &probe).await
        {
            link.0.store(Some(Arc::new(connection)));
            tracing::info!("connected to Redis again");
        }
    }
}

async fn open(topology: &mut Topology, probe: &Cmd) -> RedisResult<Connection> {
    let mut connection = within(CONNECT_TIMEOUT, topology.connect()).await?;
    within(ANSWER_TIMEOUT, probe.exec_async(&mut connection)).await?;
    Ok(connection)
}

async fn within<T>(limit: Duration, operation: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    timeout(limit, operation).await.unwrap_or_else(|_| Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into()))
}

/// Whether another connection, now or later, may do better.
fn is_outage(error: &RedisError) -> bool {
    use ServerErrorKind::{BusyLoading, ClusterDown, MasterDown, ReadOnly};
    matches!(
        error.kind(),
        ErrorKind::Io
            | ErrorKind::ClusterConnectionNotFound
            | ErrorKind::MasterNameNotFoundBySentinel
            | ErrorKind::Server(BusyLoading | ClusterDown | MasterDown | ReadOnly)
    )
}

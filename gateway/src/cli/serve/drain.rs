//! Stops the gateway: calls get until a deadline to finish, and what is buffered is written.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::parts::Parts;
use super::signals::Signals;
use crate::edge::Edge;
use crate::upstream::Cluster;

/// After the deadline: the time for cut calls' answers to go out, and then for the audit log.
const LAST_WRITES: Duration = Duration::from_secs(1);

pub async fn drain(parts: &Parts, edge: &Edge, signals: &mut Signals) {
    let limits = edge.snapshot().config.limits.clone();
    let deadline = Instant::now() + limits.drain;
    tracing::info!("draining; signal again to stop at once");
    edge.drain.begin();
    parts.draining.cancel();
    let cluster = parts.upstream.cluster();
    let finish = async {
        let until_none = async |open: &dyn Fn(&Cluster) -> usize| {
            while edge.drain.calls() + parts.upstream.parked_calls() + cluster.map_or(0, |cluster| open(cluster)) > 0 {
                sleep(Duration::from_millis(20)).await;
            }
        };
        if let Some(cluster) = cluster {
            cluster.begin_drain().await;
        }
        sleep(limits.drain_delay).await;
        until_none(&Cluster::early_calls).await;
        if let Some(cluster) = cluster {
            cluster.leave().await;
        }
        edge.drain.close().await;
        until_none(&Cluster::calls).await;
        if let Some(cluster) = cluster {
            cluster.say_goodbye().await;
        }
    };
    tokio::select! {
        _ = timeout_at(deadline, finish) => {}
        () = signals.stop() => {}
    }
    // Calls that are still open fail here, and their hosts are told.
    tokio::join!(parts.upstream.shutdown(), timeout(LAST_WRITES, edge.drain.close())).1.ok();
    timeout(LAST_WRITES, edge.close()).await.ok();
    parts.telemetry.shutdown(LAST_WRITES).await;
    timeout(LAST_WRITES, parts.store.close()).await.ok();
}

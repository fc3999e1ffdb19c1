//! Takes a call to where its instance is: here, on another replica, or behind a tunnel.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Cluster;
use super::leases::{Claim, Key};
use super::peer::Reach;
use crate::identity::Digest;
use crate::upstream::{Call, Outlet, Server};
use crate::wire::{Code, Failure, Reply};

/// Long enough for an owner that fell silent to be declared dead.
const SEARCH: Duration = Duration::from_secs(12);
const PAUSE: Duration = Duration::from_millis(100);

type Outcome = Result<Reply, Failure>;

/// Where a call is to go next.
enum Place {
    Here,
    Replica(Digest),
}

impl Server {
    pub(in crate::upstream) async fn serve_in_cluster(
        self: &Arc<Self>,
        cluster: &Cluster,
        mut call: Call,
        outlet: &Outlet,
    ) -> Outcome {
        match take_replica(&mut call) {
            Some(replica) if replica == cluster.id => return self.serve_and_mark(cluster, call, outlet).await,
            Some(replica) => {
                if let Some(outcome) = self.forward_to(cluster, replica, true, &call, outlet).await {
                    return outcome;
                }
            }
            None => {}
        }
        let Some(owner) = self.scope(&call.from)?.owner else {
            return self.serve_and_mark(cluster, call, outlet).await;
        };
        let key = (self.name().to_owned(), owner);
        let (mut disowned_by, mut since) = (None, None);
        loop {
            let Place::Replica(replica) = self.locate(cluster, &key, disowned_by, &call).await else {
                return self.serve_and_mark(cluster, call, outlet).await;
            };
            if let Some(outcome) = self.forward_to(cluster, replica, false, &call, outlet).await {
                return outcome;
            }
            cluster.leases.known.remove(&(key.0.clone(), Some(owner)));
            let is_unreachable = matches!(cluster.reach(replica).await, Reach::Unreachable);
            if since.get_or_insert_with(Instant::now).elapsed() > SEARCH {
                return Err(
                    self.failure(Code::ServerDown, "runs on a replica that we cannot reach (cluster.advertise)")
                );
            }
            if is_unreachable || disowned_by == Some(replica) {
                sleep(PAUSE).await;
            }
            disowned_by = (!is_unreachable).then_some(replica);
        }
    }

    /// `None` if the instance is not ours and cannot become ours.
    pub(super) async fn serve_for_peer(
        self: &Arc<Self>,
        cluster: &Cluster,
        resumes: bool,
        call: Call,
        outlet: &Outlet,
    ) -> Option<Outcome> {
        let is_listen = call.method == Call::LISTEN;
        let _counted = (!is_listen)
            .then(|| (cluster.calls.token(), (!cluster.is_draining()).then(|| cluster.early_calls.token())));
        if self.is_tunnel() {
            let tunnel = self.tunnel.current().filter(|_| !cluster.left.is_cancelled())?;
            return self.call_connector(&tunnel, &call, outlet).await;
        }
        if let Some(owner) = self.scope(&call.from).ok().and_then(|scope| scope.owner).filter(|_| !resumes) {
            let key = (self.name().to_owned(), owner);
            let is_ours = self.keeps(cluster, &key, &call)
                || (!cluster.is_draining() && self.take_lease(cluster, &key, &call).await);
            if !is_ours {
                return None;
            }
        }
        Some(self.serve_and_mark(cluster, call, outlet).await)
    }

    async fn locate(&self, cluster: &Cluster, key: &Key, disowned_by: Option<Digest>, call: &Call) -> Place {
        if self.keeps(cluster, key, call) {
            return Place::Here;
        }
        let known = (key.0.clone(), Some(key.1));
        if let Some(replica) = cluster.leases.known.get(&known) {
            return Place::Replica(replica);
        }
        let replica = if cluster.is_draining() {
            let holder = Box::pin(cluster.ask_around(&key.0, Some(key.1))).await;
            holder.or_else(|| cluster.heir(key.1))
        } else {
            self.claim(cluster, key, disowned_by, call).await
        };
        replica.map_or(Place::Here, |replica| {
            cluster.leases.known.insert(known, replica);
            Place::Replica(replica)
        })
    }

    /// Takes a lease that is free, or that a draining replica has let go.
    async fn take_lease(&self, cluster: &Cluster, key: &Key, call: &Call) -> bool {
        let Some(holder) = self.claim(cluster, key, None, call).await else { return true };
        let has_let_go =
            cluster.is_draining_peer(holder) && Box::pin(cluster.ask_around(&key.0, Some(key.1))).await.is_none();
        has_let_go && self.claim(cluster, key, Some(holder), call).await.is_none()
    }

    /// The replica that has the lease, or `None` if we do now.
    async fn claim(&self, cluster: &Cluster, key: &Key, disowned_by: Option<Digest>, call: &Call) -> Option<Digest> {
        match Box::pin(cluster.claim(key, disowned_by)).await {
            Claim::Theirs(replica) => return Some(replica),
            Claim::Ours { taken_over: true } => self.note_loss(&call.from, "moved to another replica"),
            Claim::Ours { taken_over: false } => {}
        }
        None
    }

    /// A draining replica keeps an instance only while something is open on it, or nobody else could take it.
    fn keeps(&self, cluster: &Cluster, key: &Key, call: &Call) -> bool {
        let is_busy = || {
            self.running(&call.from)
                .is_ok_and(|running| running.is_some_and(|connection| connection.instance.idle_for().is_none()))
        };
        let lets_go =
            || cluster.is_draining() && (cluster.left.is_cancelled() || !is_busy()) && cluster.heir(key.1).is_some();
        let is_held = cluster.leases.is_held(key);
        if is_held && lets_go() {
            cluster.release(key);
            return false;
        }
        is_held
    }

    pub(super) async fn forward_to(
        self: &Arc<Self>,
        cluster: &Cluster,
        replica: Digest,
        resumes: bool,
        call: &Call,
        outlet: &Outlet,
    ) -> Option<Outcome> {
        let Reach::Linked(link) = cluster.reach(replica).await else { return None };
        // The owner keeps the server's own clocks; this one only catches an owner that hangs.
        let patience = self.config.call_timeout + self.config.start_timeout;
        self.forward(&link, resumes, call, outlet, patience).await
    }

    /// Marks a state with our name, so that the next round comes back to the call that is parked here.
    async fn serve_and_mark(self: &Arc<Self>, cluster: &Cluster, call: Call, outlet: &Outlet) -> Outcome {
        if call.method == Call::LISTEN {
            // Whoever listens opens it again, and so finds the next owner.
            let ended = cluster.left.run_until_cancelled(self.serve_here(call, outlet)).await;
            return ended.unwrap_or(Ok(Reply::result(Default::default())));
        }
        let mut reply = self.serve_here(call, outlet).await?;
        if let Some(result) = reply.result_of_type("input_required")
            && let Some(state) = result.str("requestState").map(|state| format!("{MARK}{}:{state}", cluster.id))
        {
            result.set("requestState", state.as_str());
        }
        Ok(reply)
    }
}

const MARK: &str = "portico.replica.";

/// Undoes [`Server::serve_and_mark`]. The state was sealed on its way, so the mark is ours.
fn take_replica(call: &mut Call) -> Option<Digest> {
    let marked = call.params.str("requestState")?.into_owned();
    let (replica, state) = marked.strip_prefix(MARK)?.split_once(':')?;
    call.params.set("requestState", state);
    replica.to_owned().try_into().ok()
}

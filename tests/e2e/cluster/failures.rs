//! Replicas restart and die, and Redis goes away, while users keep calling.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use super::*;

const USERS: [&str; 6] = ["ann", "bob", "cat", "dan", "eve", "fay"];

/// Each user calls again and again with a text of their own.
#[derive(Default)]
struct Load {
    stopped: Cell<bool>,
    served: [Cell<usize>; USERS.len()],
    failures: RefCell<Vec<String>>,
}

impl Load {
    async fn beside(&self, url: &str, events: impl Future<Output = ()>) {
        let user = async |(at, name): (usize, &str)| {
            let host = Host::new(url, ERAS[at % 2]).token(&api_key(name)).connect().await;
            for number in (0..20_000).take_while(|_| !self.stopped.get()) {
                let text = format!("{name} {number}");
                let outcome = match host.call_request("a__echo", json!({"text": text})).try_send().await {
                    Ok(mut reply) => reply.text().await,
                    Err(error) => error.to_string(),
                };
                match serde_json::from_str::<Value>(outcome.rsplit("data: ").next().unwrap()) {
                    Ok(reply) if reply["result"]["content"][0]["text"] == text => {
                        self.served[at].update(|served| served + 1)
                    }
                    _ => self.failures.borrow_mut().push(format!("{text}: {outcome}")),
                }
                tokio::time::sleep(Duration::from_millis(30)).await;
            }
        };
        let run = async {
            self.progress().await;
            events.await;
            self.stopped.set(true);
        };
        tokio::join!(join_all(USERS.into_iter().enumerate().map(user)), run);
    }

    /// Waits until every user has been served often enough to have met every replica.
    async fn progress(&self) {
        let before = self.served.clone();
        until("more calls", async || {
            self.served.iter().zip(&before).all(|(now, before)| now.get() >= before.get() + 10)
        })
        .await;
    }
}

fn config(server: &Fault) -> Value {
    json!({"auth": api_keys(&USERS), "servers": {"a": server.entry()}, "limits": {"drain_delay": "3s", "drain": "2m"}})
}

fn assert_none_ran_twice(server: &Fault) {
    let mut seen = HashSet::new();
    for call in server.calls() {
        assert!(seen.insert(call["params"]["arguments"]["text"].to_string()), "{call} ran twice");
    }
}

#[tokio::test]
async fn a_rolling_restart_fails_no_call() {
    let (redis, server, load) = (Redis::start().await, Fault::stdio(json!({})), Load::default());
    let mut cluster = Cluster::start(&redis, config(&server)).await;
    let url = cluster.url("/mcp");
    let roll = async {
        for replica in &mut cluster.replicas {
            replica.restart().await;
            load.progress().await;
        }
    };
    load.beside(&url, roll).await;
    assert_eq!(load.failures.take(), [""; 0]);
    assert_none_ran_twice(&server);
}

#[tokio::test]
async fn a_draining_replica_finishes_the_calls_that_others_sent_it() {
    let (redis, server) = (Redis::start().await, Fault::stdio(json!({})));
    let cluster = Cluster::start(&redis, merged(config(&server), json!({"limits": {"drain_delay": "0s"}}))).await;
    let ann = cluster.user("ann", Era::Modern);
    let pid = ann.pid("a__echo").await;
    let owner = cluster.parent_of(pid);
    let ann = ann.at(&cluster.replicas[(owner + 1) % 3].url("/mcp"));
    let drain = async {
        server.wait_for("tools/call", 2).await;
        cluster.replicas[owner].process().signal(Signal::TERM);
        until("the drain", async || cluster.replicas[owner].status().await["draining"] == true).await;
        assert_eq!(ann.pid("a__echo").await, pid);
        server.open_gate("g");
    };
    let (slow, ()) = tokio::join!(ann.facts("a__echo", json!({"gate": "g"})), drain);
    assert_eq!(slow["pid"], pid);
    assert!(cluster.replicas[owner].exit().await.status.success());
    assert_ne!(ann.pid("a__echo").await, pid);
}

#[tokio::test]
async fn killing_a_replica_fails_only_the_calls_that_ran_through_it() {
    let (redis, server, load) = (Redis::start().await, Fault::stdio(json!({})), Load::default());
    let cluster = Cluster::start(&redis, config(&server)).await;
    let kill = async {
        let victim = cluster.parent_of(cluster.user("ann", Era::Modern).pid("a__echo").await);
        cluster.replicas[victim].kill().await;
        load.progress().await;
    };
    load.beside(&cluster.url("/mcp"), kill).await;
    // Each user has one call open at most.
    let failures = load.failures.take();
    assert!(
        USERS.iter().all(|user| failures.iter().filter(|failure| failure.starts_with(user)).count() <= 1),
        "{failures:#?}"
    );
    assert_none_ran_twice(&server);
}

#[tokio::test]
async fn an_owner_that_falls_silent_is_replaced_and_its_user_is_told() {
    let (redis, server) = (Redis::start().await, Fault::stdio(json!({})));
    let cluster = Cluster::start(&redis, config(&server)).await;
    let ann = cluster.user("ann", Era::Modern);
    let pid = ann.pid("a__echo").await;
    let owner = cluster.parent_of(pid);
    cluster.replicas[owner].process().signal(Signal::STOP);

    let ann = ann.at(&cluster.replicas[(owner + 1) % 3].url("/mcp"));
    let served = eventually("another owner", async || {
        Some(ann.result("tools/call", json!({"name": "a__echo"})).await).filter(|result| result["isError"] != true)
    })
    .await;
    assert_ne!(served["structuredContent"]["pid"], pid);
    assert_contains(served["content"].to_string(), "moved to another replica");
}

#[tokio::test]
async fn redis_stopping_failing_over_and_returning_fails_no_call_and_quotas_hold_afterwards() {
    let mut master = Redis::start_with("redis-server", "repl-diskless-sync-delay 0").await;
    let follower = Redis::start_with("redis-server", &format!("replicaof 127.0.0.1 {}", master.port)).await;
    until("the follower to sync", async || {
        follower.cli(&["info", "replication"]).await.contains("master_link_status:up")
    })
    .await;
    let watch = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 5000",
        master.port
    );
    let sentinel = Redis::start_with("redis-sentinel", &watch).await;
    until("the sentinel to see it", async || {
        sentinel.cli(&["sentinel", "replicas", "main"]).await.contains(&follower.port.to_string())
    })
    .await;

    let (server, load) = (Fault::stdio(json!({"tools": ["echo", "scarce"]})), Load::default());
    let limits = json!([{"per": "tenant", "rate": "100000/min"}, {"per": "user", "rate": "7/day", "server": "a", "tools": ["scarce"]}]);
    let settings = json!({
        "cluster": {"sentinel": {"master": "main"}},
        "tenants": {"all": {"match": {}, "servers": {"a": "all"}, "rate_limits": limits}},
    });
    let cluster = Cluster::start(&sentinel, merged(config(&server), settings)).await;
    let trouble = async {
        master.kill();
        load.progress().await;
        until("the failover", async || follower.cli(&["role"]).await.starts_with("master")).await;
        master.resume().await;
        let is_back = async |replica: &Gateway| replica.metric("portico_store_up", &[]).await == 1.0;
        until("every replica to find the new master", async || {
            join_all(cluster.replicas.iter().map(is_back)).await == [true; 3]
        })
        .await;
        load.progress().await;
    };
    load.beside(&cluster.url("/mcp"), trouble).await;
    assert_eq!(load.failures.take(), [""; 0]);
    assert_none_ran_twice(&server);
    assert!(server.starts().len() <= USERS.len() + 3, "an instance was started twice");

    let ann = cluster.user("ann", Era::Modern);
    let results = join_all((0..21).map(|_| ann.result("tools/call", json!({"name": "a__scarce"})))).await;
    assert_eq!(results.iter().filter(|result| result["isError"] != true).count(), 7);
}

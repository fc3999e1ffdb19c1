//! Quotas across restarts and replicas, and a Redis that goes away.

use futures_util::future::join_all;

use super::{cluster, file, is_served, two_tenants};
use crate::harness::*;

/// How many of `calls` at once, spread over `hosts`, are served.
async fn served(hosts: &[Host], calls: usize) -> usize {
    join_all(hosts.iter().cycle().take(calls).map(is_served)).await.into_iter().filter(|served| *served).count()
}

async fn hosts(gateways: &[Gateway], user: &str) -> Vec<Host> {
    join_all(gateways.iter().map(|gateway| gateway.user(user, Era::Modern))).await
}

#[tokio::test]
async fn a_monthly_quota_survives_a_restart_and_a_crash_on_one_node() {
    let server = Fault::stdio(json!({}));
    let mut gateway = Gateway::start(file(&server, two_tenants(json!([{"per": "user", "rate": "5/month"}])))).await;
    assert_eq!(served(&[gateway.user("ann", Era::Modern).await], 3).await, 3);
    gateway.restart().await;
    assert_eq!(served(&[gateway.user("ann", Era::Modern).await], 3).await, 2);

    // Counts are saved more often than usage is, so two saves of usage have one of counts between them.
    for calls in [1, 2] {
        assert!(is_served(&gateway.user("bob", Era::Modern).await).await);
        until("a save", async || super::usage::calls_of(&gateway, "beta").await == calls).await;
    }
    gateway.kill().await;
    gateway.resume().await;
    assert_eq!(served(&[gateway.user("ann", Era::Modern).await], 1).await, 0);
}

#[tokio::test]
async fn a_second_gateway_on_one_state_folder_is_told_why_it_cannot_start() {
    let server = Fault::stdio(json!({}));
    let first = Gateway::start(file(&server, json!({}))).await;
    let second = Gateway::default();
    std::os::unix::fs::symlink(first.path("state"), second.path("state")).unwrap();
    assert_contains(second.refusal(file(&server, json!({}))).await, "another gateway is using the state folder");
}

#[tokio::test]
async fn the_embedded_store_recovers_once_its_disk_takes_writes_again() {
    let (server, mut gateway) = (Fault::http(json!({"era": "modern"})).await, Gateway::default());
    gateway.program.splice(..0, ["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"].map(Into::into));
    let gateway = gateway.serve(file(&server, two_tenants(json!([])))).await;
    let pid = gateway.process().pid().to_string();
    let limit_files_to = async |size: &str| run_ok(part_command("prlimit").args(["--pid", &pid, size])).await;
    limit_files_to("--fsize=1:").await;
    assert!(is_served(&gateway.user("ann", Era::Modern).await).await);
    gateway.process().wait_for("cannot store usage").await;
    limit_files_to("--fsize=unlimited:").await;
    until("a save", async || super::usage::calls_of(&gateway, "acme").await == 1).await;
}

#[tokio::test]
async fn quotas_hold_across_replicas() {
    let (server, redis) = (Fault::http(json!({"era": "modern"})).await, Redis::start().await);
    let limits = json!([{"per": "tenant", "rate": "25/month"}, {"per": "user", "rate": "1/hour", "burst": 30}]);
    let config = file(&server, merged(two_tenants(limits), cluster(&redis, 'a')));
    let mut gateways = join_all([&config, &config].map(Gateway::start)).await;
    assert_eq!(served(&hosts(&gateways, "ann").await, 60).await, 25);
    assert_eq!(server.calls().len(), 25);
    gateways[0].kill().await;
    gateways[0].resume().await;
    assert_eq!(served(&hosts(&gateways, "ann").await, 4).await, 0);
    assert_eq!(served(&hosts(&gateways, "bob").await, 4).await, 4);

    let other_secret = merged(config, cluster(&redis, 'b'));
    assert_contains(Gateway::default().refusal(other_secret).await, "`cluster.secret` cannot open what Redis holds");
}

#[tokio::test]
async fn calls_go_on_while_redis_hangs_or_is_down_and_count_afterwards() {
    let server = Fault::http(json!({"era": "modern"})).await;
    let mut redis = Redis::start_with("redis-server", "appendonly yes\nappendfsync always").await;
    let limits = json!([{"per": "tenant", "rate": "30/month"}]);
    let config = file(&server, merged(two_tenants(limits), cluster(&redis, 'a')));
    let gateways = join_all([&config, &config].map(Gateway::start)).await;
    let ann = hosts(&gateways, "ann").await;
    assert_eq!(served(&ann, 2).await, 2);

    redis.process().signal(Signal::STOP);
    assert_eq!(served(&ann, 2).await, 2);
    redis.kill();
    assert_eq!(served(&ann, 4).await, 4);
    assert_eq!(gateways[0].metric("portico_store_up", &[]).await, 0.0);

    redis.resume().await;
    until("the calls to be reported", async || {
        let keys = redis.cli(&["keys", "portico:{????????????????????????????????}:*"]).await;
        redis.cli(&["hget", &keys, "used"]).await == "8"
    })
    .await;
    assert_eq!(served(&ann, 40).await, 22);
}

//! One suite against both stores, and what is particular to each.

mod servers;
mod suite;

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::servers::{Certificates, Server};
use super::{Quota, Rate, Result, Store};
use crate::config::Config;
use crate::identity::Digest;

const HOUR: Duration = Duration::from_secs(3600);
const OLD: &str = "an old secret that is long enough";
const NEW: &str = "the new secret that is long enough";

#[tokio::test]
async fn the_embedded_store_passes_the_suite() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(&single(folder.path())).await.unwrap();
    suite::run(&store, &store).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_passes_the_suite() {
    let redis = Server::start("redis-server", "").await;
    run_suite(redis.section()).await;
}

#[tokio::test]
#[ignore = "needs Valkey"]
async fn valkey_passes_the_suite_over_tls() {
    let certificates = Certificates::new();
    let server = certificates.server("valkey-server", "hunter2", "").await;
    run_suite(certificates.section("hunter2", &[server.port])).await;
    let refusal = replica(&certificates.section("hunter3", &[server.port]), &[NEW]).await.err().unwrap().to_string();
    assert!(refusal.contains("`cluster.redis`") && !refusal.contains("hunter"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_redis_cluster_passes_the_suite() {
    let certificates = Certificates::new();
    let (_nodes, section) = servers::sharded(&certificates).await;
    run_suite(section).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn sentinel_passes_the_suite_and_fails_over() {
    let certificates = Certificates::new();
    let ([mut master, follower, _sentinel], section) = servers::watched(&certificates).await;
    let store = run_suite(section).await;
    store.put("last", "k", b"v", None).await.unwrap();
    until("the replica to catch up", async || follower.cli("-n 2 keys *last*").await.contains("values")).await;
    master.kill();
    until("the new master", async || store.put("after", "k", b"v", None).await.is_ok()).await;
    assert_eq!(store.get("last", "k").await.unwrap().unwrap(), b"v");
    assert_eq!(admitted(&store, 2, Rate::Daily(10), 1).await, 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_master_that_is_being_replaced_is_not_written_to_though_it_answers() {
    let certificates = Certificates::new();
    let ([_master, follower, sentinel], section) = servers::watched(&certificates).await;
    let store = replica(&section, &[OLD]).await.unwrap();
    // The failover stays under way until the follower is promoted below.
    follower.cli("acl setuser default -slaveof -replicaof").await;
    sentinel.cli("sentinel set main failover-timeout 600000").await;
    until("the failover to begin", async || sentinel.cli("sentinel failover main").await.starts_with("OK")).await;
    until("writes to stop", async || store.put("before", "k", b"v", None).await.is_err()).await;
    follower.cli("acl setuser default +replicaof").await;
    follower.cli("replicaof no one").await;
    until("the new master", async || store.put("after", "k", b"v", None).await.is_ok()).await;
    assert!(follower.cli("-n 2 keys *after*").await.contains("values"));
}

#[tokio::test]
async fn a_command_shares_the_embedded_store_but_a_second_gateway_does_not() {
    let folder = TempDir::new().unwrap();
    let config = single(&folder.path().join("state"));
    assert!(Store::attach(&config).await.err().unwrap().to_string().starts_with("no gateway has run"));
    let gateway = Store::open(&config).await.unwrap();
    assert!(Store::open(&config).await.err().unwrap().to_string().starts_with("another gateway is using"));
    Store::attach(&config).await.unwrap().put("s", "k", b"v", None).await.unwrap();
    assert_eq!(gateway.get("s", "k").await.unwrap().unwrap(), b"v");
    #[cfg(unix)]
    for (name, mode) in [("", 0o700), ("secret", 0o600), ("store.redb", 0o600)] {
        let permissions = config.state_dir.join(name).metadata().unwrap().permissions();
        assert_eq!(std::os::unix::fs::PermissionsExt::mode(&permissions) & 0o777, mode, "{name}");
    }
    std::fs::write(config.state_dir.join("secret"), "another").unwrap();
    assert!(Store::attach(&config).await.err().unwrap().to_string().contains("cannot open `store.redb`"));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_secret_is_rotated_without_losing_anything() {
    let redis = Server::start("redis-server", "").await;
    let section = redis.section();
    let old = replica(&section, &[OLD]).await.unwrap();
    old.put("s", "k", b"v", Some(HOUR)).await.unwrap();
    let expiry = redis.cli("zscore portico:{s}:expiries k").await;
    assert!(replica(&section, &[NEW]).await.err().unwrap().to_string().starts_with("`cluster.secret` cannot open"));
    let both = replica(&section, &[NEW, OLD]).await.unwrap();
    assert_eq!(both.get("s", "k").await.unwrap().unwrap(), b"v");
    until("the old secret to be needless", async || replica(&section, &[NEW]).await.is_ok()).await;
    assert_eq!(redis.cli("zscore portico:{s}:expiries k").await, expiry);
    assert!(replica(&section, &[NEW]).await.unwrap().swap("s", "k", Some(b"v"), None, None).await.unwrap());
    old.put("s", "late", b"v", None).await.unwrap();
    assert!(both.swap("s", "late", Some(b"v"), None, None).await.unwrap());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_replica_enforces_its_share_while_redis_is_away() {
    let mut redis = Server::start("redis-server", "appendonly yes\nappendfsync always").await;
    let store = replica(&redis.section(), &[NEW]).await.unwrap();
    store.set_replicas(2);
    let rates = [(1, Rate::Daily(24)), (2, hourly(24))];
    for (key, rate) in rates {
        assert_eq!(admitted(&store, key, rate, 2).await, 2);
    }
    redis.kill();
    until("the loss to be noticed", async || !store.is_up()).await;
    assert_eq!(store.get("s", "k").await.unwrap_err().to_string(), "Redis is away");
    for (key, rate) in rates {
        assert_eq!(admitted(&store, key, rate, 24).await, 11);
    }
    redis.resume().await;
    let other = replica(&redis.section(), &[NEW]).await.unwrap();
    for (key, rate) in rates {
        until("the calls to be reported", async || other.quotas().remaining(&quota(&other, key, rate)).await == 11)
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn leases_spare_redis_and_never_exceed_the_limit() {
    const LIMIT: u64 = 20_000;
    let redis = Server::start("redis-server", "").await;
    let stores = join_all([(); 2].map(async |()| replica(&redis.section(), &[NEW]).await.unwrap())).await;
    let yearly = Rate::Even { count: 1, period: 365 * 24 * HOUR, burst: LIMIT };
    for (key, rate) in [(1, Rate::Monthly(LIMIT)), (2, yearly)] {
        let flood = |store: &Store| {
            let store = store.clone();
            tokio::spawn(async move { admitted(&store, key, rate, LIMIT as usize / 8).await })
        };
        let first: usize = join_all(stores.iter().cycle().take(4).map(flood)).await.into_iter().flatten().sum();
        assert_eq!(first as u64, LIMIT / 2);
        let left = async || stores[0].quotas().remaining(&quota(&stores[0], key, rate)).await;
        // A lease on an even rate may come back a rounding error short.
        until("unused leases to come back", async || (LIMIT / 2 - 1..=LIMIT / 2).contains(&left().await)).await;
        let second: usize = join_all(stores.iter().cycle().take(8).map(flood)).await.into_iter().flatten().sum();
        assert!((LIMIT * 49 / 100..=LIMIT / 2).contains(&(second as u64)), "{second}");
    }
    let statistics = redis.cli("info commandstats").await;
    let scripts = statistics.split_once("cmdstat_evalsha:calls=").unwrap().1.split(',').next().unwrap();
    assert!(scripts.parse::<u64>().unwrap() < LIMIT, "{scripts} scripts for {} calls", 3 * LIMIT);
}

async fn run_suite(section: Value) -> Store {
    let (a, b) = (replica(&section, &[NEW]).await.unwrap(), replica(&section, &[NEW]).await.unwrap());
    suite::run(&a, &b).await;
    a
}

fn single(folder: &Path) -> Config {
    config(json!({ "state_dir": folder }))
}

async fn replica(section: &Value, secrets: &[&str]) -> Result<Store> {
    let (mut section, folder) = (section.clone(), TempDir::new().unwrap());
    section["secret"] = json!(secrets);
    Store::open(&config(json!({ "state_dir": folder.path(), "cluster": section }))).await
}

fn config(mut file: Value) -> Config {
    file["auth"] = "none".into();
    file["servers"] = json!({ "s": { "command": "s" } });
    Config::from_yaml(&file.to_string()).unwrap()
}

fn hourly(count: u64) -> Rate {
    Rate::Even { count, period: HOUR, burst: count }
}

fn quota(store: &Store, key: u8, rate: Rate) -> Quota {
    store.quotas().quota(Digest::default(), Digest([key; 16]), rate)
}

/// How many of `calls`, one after the other, a quota lets through.
async fn admitted(store: &Store, key: u8, rate: Rate, calls: usize) -> usize {
    let (quota, mut admitted) = (quota(store, key, rate), 0);
    for _ in 0..calls {
        admitted += usize::from(store.quotas().take(&[&quota]).await.is_ok());
    }
    admitted
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

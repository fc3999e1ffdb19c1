//! The conformance suite, the era matrix and a whole sign-in, with every request on another replica than the last.

use super::*;
use crate::auth::flow;
use crate::protocol::conformance::{Over, conforms};
use crate::protocol::deployment::{Deployed, wait_until_up};
use crate::protocol::matrix::matrix_holds;

async fn three_replicas(config: Value) -> Deployed {
    let redis = Redis::start().await;
    let cluster = Cluster::start(&redis, merged(config.clone(), json!({"auth": "none"}))).await;
    for replica in &cluster.replicas {
        wait_until_up(replica, &config).await;
    }
    Deployed { url: cluster.url(""), _running: Box::new((cluster, redis)) }
}

#[tokio::test]
async fn the_legacy_conformance_run_passes() {
    conforms(three_replicas, Era::Legacy, Era::Legacy, Over::Stdio).await;
}

#[tokio::test]
async fn the_modern_conformance_run_passes() {
    conforms(three_replicas, Era::Modern, Era::Modern, Over::Stdio).await;
}

#[tokio::test]
async fn the_era_matrix_holds() {
    matrix_holds(three_replicas).await;
}

#[tokio::test]
async fn a_sign_in_works_with_each_step_on_another_replica() {
    let (port, redis, server) = (free_port(), Redis::start().await, Fault::stdio(json!({})));
    let (oidc, login) = Oidc::for_gateway(&format!("http://127.0.0.1:{port}")).await;
    let config = json!({
        "auth": {"login": login},
        "servers": {"a": server.entry()},
        "tenants": {"acme": {"match": {"org": "acme"}, "servers": {"a": "all"}}},
    });
    let cluster = Cluster::start_on(port, &redis, config).await;
    flow::whole_sign_in(&cluster.url(""), &oidc, "a__echo", async || {}).await;
}

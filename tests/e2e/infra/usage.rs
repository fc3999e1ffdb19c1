//! `portico usage`, beside a running gateway and after it.

use futures_util::future::join_all;

use super::{cluster, file, is_served, two_tenants};
use crate::harness::*;

async fn report(gateway: &Gateway, arguments: &[&str]) -> String {
    run_ok(gateway.command("usage").args(arguments)).await
}

async fn rows(gateway: &Gateway, arguments: &[&str]) -> Vec<Value> {
    serde_json::from_str(&report(gateway, &[arguments, &["--json"]].concat()).await).unwrap()
}

pub async fn calls_of(gateway: &Gateway, tenant: &str) -> u64 {
    rows(gateway, &["--tenant", tenant]).await.iter().map(|row| row["calls"].as_u64().unwrap()).sum()
}

#[tokio::test]
async fn calls_are_reported_by_tenant_server_and_tool_across_restarts() {
    let server = Fault::stdio(json!({"tools": ["echo", "other"]}));
    let mut gateway = Gateway::start(file(&server, two_tenants(json!([{"per": "tenant", "rate": "3/month"}])))).await;
    assert_eq!(report(&gateway, &[]).await, "No calls.\n");
    let ann = gateway.user("ann", Era::Legacy).await;
    ann.tool_names().await;
    ann.call("s__echo", json!({})).await;
    ann.call_error("s__other", json!({"result": "{\"content\":[],\"isError\":true}"})).await;
    until("a report beside the running gateway", async || calls_of(&gateway, "acme").await == 2).await;
    gateway.kill().await;
    gateway.resume().await;
    let bob = gateway.user("bob", Era::Modern).await;
    for _ in 0..4 {
        is_served(&bob).await;
    }
    gateway.stop().await;

    let brief =
        |row: &Value| json!([row["tenant"], row["server"], row["tool"], row["calls"], row["errors"], row["refused"]]);
    let by_tool: Vec<_> = rows(&gateway, &["--by", "tool", "--period", "month"]).await.iter().map(brief).collect();
    assert_eq!(
        json!(by_tool),
        json!([["acme", "s", "echo", 1, 0, 0], ["acme", "s", "other", 1, 1, 0], ["beta", "s", "echo", 3, 0, 1]])
    );
    let table = report(&gateway, &["--period", "month"]).await;
    assert!(
        table.starts_with("PERIOD   TENANT  CALLS  ERRORS  REFUSED\n")
            && table.ends_with("  beta        3       0        1\n"),
        "{table}"
    );
    assert_eq!(rows(&gateway, &["--period", "hour"]).await[0]["period"].as_str().unwrap().len(), "2027-01-02T13".len());
    assert!(rows(&gateway, &["--to", "2020-01-01"]).await.is_empty());
}

#[tokio::test]
async fn a_report_covers_every_replica() {
    let (server, redis) = (Fault::http(json!({"era": "modern"})).await, Redis::start().await);
    let config = file(&server, merged(two_tenants(json!([])), cluster(&redis, 'a')));
    let gateways = join_all([&config, &config].map(Gateway::start)).await;
    for gateway in &gateways {
        assert!(is_served(&gateway.user("ann", Era::Modern).await).await);
    }
    until("both replicas' calls", async || calls_of(&gateways[0], "acme").await == 2).await;
}

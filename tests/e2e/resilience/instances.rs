//! When processes start and stop.

use super::{MIB, recovered, start_call};
use crate::harness::*;

#[tokio::test]
async fn sessions_that_are_never_deleted_pile_up_nothing() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(json!({"servers": {"a": server.entry()}})).await;
    let mut host = gateway.host(Era::Legacy).await;
    let mut memory = Vec::new();
    for _ in 0..2 {
        for _ in 0..500 {
            host = host.connect().await;
            host.tool_names().await;
            host.call("a__echo", json!({})).await;
        }
        memory.push(gateway.process().memory("RssAnon"));
    }
    assert_eq!(server.starts().len(), 1);
    assert!(memory[1] < memory[0] + 4 * MIB as u64, "{memory:?}");
}

#[tokio::test]
async fn connecting_and_listing_start_nothing() {
    let server = Fault::stdio(json!({}));
    let users = ["ann", "bob", "eve"];
    let gateway = Gateway::start(json!({"auth": api_keys(&users), "servers": {"a": server.entry()}})).await;
    let mut streams = Vec::new();
    for (user, era) in users.into_iter().flat_map(|user| ERAS.map(|era| (user, era))) {
        let host = gateway.user(user, era).await;
        assert_eq!(host.tool_names().await, ["a__echo"]);
        streams.push(host.listen().await);
    }
    let listing_instance = server.starts();
    assert_eq!([gateway.user("ann", Era::Legacy).await.pid("a__echo").await], *listing_instance);
}

#[tokio::test]
async fn many_first_calls_share_one_start_and_a_removed_server_leaves_no_process() {
    const CALLS: usize = 50;
    let (server, other) = (Fault::stdio(json!({})), Fault::stdio(json!({})));
    let config = |servers| json!({"auth": api_keys(&["ann", "bob"]), "servers": servers});
    let gateway = Gateway::start(config(json!({"slow": server.entry(), "other": other.entry()}))).await;
    gateway.user("bob", Era::Modern).await.call("slow__echo", json!({})).await;

    server.set_script(json!({"start": {"gate": "up"}}));
    let ann = gateway.user("ann", Era::Modern).await;
    // A host that takes only a stream has its headers once the call is under way.
    let calls =
        (0..CALLS).map(|_| ann.call_request("slow__echo", json!({})).header("accept", "text/event-stream").send());
    let calls = futures_util::future::join_all(calls).await;
    until("Ann's process", async || server.starts().len() == 2).await;
    gateway.reload(config(json!({"other": other.entry()}))).await;
    server.open_gate("up");

    for mut call in calls {
        assert_ne!(call.result().await["isError"], true, "a call that was accepted must finish");
    }
    until("the removed server's processes to end", async || server.running().is_empty()).await;
    assert_eq!((server.starts().len(), server.calls().len()), (2, 1 + CALLS));
    assert_eq!(ann.tool_names().await, ["other__echo"]);
}

#[tokio::test]
async fn an_idle_instance_stops_but_not_one_with_a_call_or_subscription_open() {
    let server = Fault::stdio(json!({"resources": ["memo:a"]}));
    let servers = json!({"a": server.entry_with(json!({"idle_timeout": "1s"}))});
    let gateway = Gateway::start(json!({"auth": api_keys(&["ann", "bob", "eve"]), "servers": servers})).await;

    let call = start_call(&gateway.user("ann", Era::Modern).await, "a__echo", json!({"gate": "end"}));
    let calling = server.wait_for("tools/call", 1).await[0]["pid"].as_u64().unwrap() as u32;
    let subscription = json!({"notifications": {"resourceSubscriptions": ["memo:a"]}});
    let stream = gateway.user("bob", Era::Modern).await.request("subscriptions/listen", subscription).send().await;
    let subscribed = server.wait_for("resources/subscribe", 1).await[0]["pid"].as_u64().unwrap() as u32;
    let eve = gateway.user("eve", Era::Modern).await;
    let idle = eve.pid("a__echo").await;

    until("the idle process to end", async || !is_running(idle)).await;
    assert_eq!(server.running(), [calling, subscribed]);
    assert!(server.events("eof").iter().any(|event| event["pid"] == idle), "it must be stopped through its stdin");

    server.open_gate("end");
    assert_ne!(call.await.unwrap()["isError"], true);
    drop(stream);
    until("the others to end", async || server.running().is_empty()).await;
    assert_eq!(eve.tool_names().await, ["a__echo"]);
    assert_ne!(eve.pid("a__echo").await, idle);
}

#[tokio::test]
async fn an_idle_session_on_an_http_server_is_deleted() {
    let server = Fault::http(json!({})).await;
    let gateway = Gateway::start(json!({"servers": {"a": server.entry_with(json!({"idle_timeout": "1s"}))}})).await;
    let session = gateway.host(Era::Modern).await.facts("a__echo", json!({})).await["session"].take();
    until("a DELETE", async || {
        server.events("DELETE").iter().any(|event| event["headers"]["mcp-session-id"] == session)
    })
    .await;
}

#[tokio::test]
async fn a_warm_spare_serves_each_new_user_and_is_replaced() {
    let server = Fault::stdio(json!({}));
    let users = ["ann", "bob", "eve"];
    let servers = json!({"a": server.entry_with(json!({"warm_spare": true}))});
    let gateway = Gateway::start(json!({"auth": api_keys(&users), "servers": servers})).await;
    for (served, user) in users.into_iter().enumerate() {
        let spare = server.wait_for("notifications/initialized", served + 1).await[served]["pid"].take();
        assert_eq!(gateway.user(user, Era::Modern).await.facts("a__echo", json!({})).await["pid"], spare);
    }
    server.wait_for("notifications/initialized", users.len() + 1).await;
}

/// A gateway with room for `processes`, whose users' names begin with the letter of their tenant.
async fn crowded(server: &Fault, processes: usize, users: &[&str]) -> (Gateway, Vec<Host>) {
    let keys: Value = users.iter().map(|user| key_entry(user, json!({"tenant": user[..1]}))).collect();
    let config =
        json!({"auth": {"api_keys": keys}, "servers": {"a": server.entry()}, "limits": {"processes": processes}});
    let gateway = Gateway::start(config).await;
    let hosts = users.iter().map(|user| gateway.host_of("/mcp", Era::Modern).token(&api_key(user))).collect();
    (gateway, hosts)
}

#[tokio::test]
async fn eviction_takes_the_requesters_own_tenant_first_and_tells_the_user() {
    let server = Fault::stdio(json!({}));
    let (_gateway, hosts) = crowded(&server, 2, &["b1", "a1", "a2"]).await;
    let (other_tenants, colleagues) = (hosts[0].pid("a__echo").await, hosts[1].pid("a__echo").await);
    let newcomers = hosts[2].pid("a__echo").await;
    assert!(!is_running(colleagues));
    assert_eq!(server.running(), [other_tenants, newcomers]);

    assert_contains(text_of(&hosts[1].call("a__echo", json!({})).await), "to make room");
    assert_eq!(text_of(&hosts[1].call("a__echo", json!({})).await), "");
    assert!(is_running(other_tenants));
}

#[tokio::test]
async fn another_tenants_instance_is_evicted_only_above_its_share() {
    let server = Fault::stdio(json!({}));
    let (_gateway, hosts) = crowded(&server, 4, &["a1", "a2", "a3", "a4", "b1", "b2", "b3"]).await;
    let mut pids = Vec::new();
    for host in &hosts[..4] {
        pids.push(host.pid("a__echo").await);
    }
    for (busy, host) in hosts[4..6].iter().enumerate() {
        start_call(host, "a__echo", json!({"gate": "end"}));
        server.wait_for("tools/call", 5 + busy).await;
    }
    assert_contains(hosts[6].call_error("a__echo", json!({})).await, "limits.processes");
    assert_eq!(server.running()[..2], pids[2..], "the longest idle go first");

    server.open_gate("end");
    recovered(&hosts[6], "a__echo").await;
    assert_eq!(server.running()[..2], pids[2..]);
}

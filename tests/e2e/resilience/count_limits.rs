//! Limits on how many things there are at once, each tried at the limit and far over, under a memory cap.

use super::{capped, last_words, raw_connection, recovered, start_call};
use crate::harness::*;

const USERS: usize = 40;

/// A gateway for the server `a`, and a host for each of its many users.
async fn limited(entry: Value, limits: Value) -> (Gateway, Vec<Host>) {
    let keys: Value = (0..USERS).map(|n| key_entry(&format!("user{n}"), json!({}))).collect();
    let gateway = capped(json!({"auth": {"api_keys": keys}, "servers": {"a": entry}, "limits": limits})).await;
    let hosts = (0..USERS).map(|n| gateway.host_of("/mcp", Era::Modern).token(&api_key(&format!("user{n}")))).collect();
    (gateway, hosts)
}

/// `within` each hold a call open; `over` are refused meanwhile, and served once those calls end.
async fn fill_and_overflow(server: &Fault, within: &[Host], over: &[Host], setting: &str) {
    let before = server.calls().len();
    let held: Vec<_> = within.iter().map(|host| start_call(host, "a__echo", json!({"gate": "end"}))).collect();
    server.wait_for("tools/call", before + within.len()).await;
    for host in over {
        assert_contains(host.call_error("a__echo", json!({})).await, setting);
    }
    assert_eq!(server.calls().len(), before + within.len());
    server.open_gate("end");
    for call in held {
        assert_ne!(call.await.unwrap()["isError"], true);
    }
    recovered(&over[0], "a__echo").await;
}

#[tokio::test]
async fn calls_per_user() {
    let server = Fault::stdio(json!({}));
    let (_gateway, hosts) = limited(server.entry(), json!({})).await;
    let mut within = vec![hosts[0].clone(); 256];
    within.push(hosts[1].clone());
    fill_and_overflow(&server, &within, &vec![hosts[0].clone(); 1000], "limits.calls_per_user").await;
}

#[tokio::test]
async fn processes() {
    let server = Fault::stdio(json!({}));
    let (_gateway, hosts) = limited(server.entry(), json!({"processes": 4})).await;
    fill_and_overflow(&server, &hosts[..4], &hosts[4..], "limits.processes").await;
    assert_eq!(server.running().len(), 4);
}

#[tokio::test]
async fn max_instances() {
    let server = Fault::stdio(json!({}));
    let (_gateway, hosts) = limited(server.entry_with(json!({"max_instances": 3})), json!({})).await;
    fill_and_overflow(&server, &hosts[..3], &hosts[3..], "max_instances").await;
}

#[tokio::test]
async fn sessions_per_server() {
    let server = Fault::http(json!({})).await;
    let (_gateway, hosts) = limited(server.entry(), json!({"sessions_per_server": 4})).await;
    fill_and_overflow(&server, &hosts[..4], &hosts[4..], "limits.sessions_per_server").await;
    assert_eq!(server.received("initialize").len() - server.events("DELETE").len(), 4);
}

#[tokio::test]
async fn min_free_memory() {
    let server = Fault::stdio(json!({}));
    let (_gateway, hosts) = limited(server.entry(), json!({"min_free_memory": 1_u64 << 50})).await;
    // One process is always allowed, or a small machine would serve nothing.
    fill_and_overflow(&server, &hosts[..1], &hosts[1..], "limits.min_free_memory").await;
}

#[tokio::test]
async fn streams_per_user() {
    let server = Fault::stdio(json!({}));
    let (gateway, hosts) = limited(server.entry(), json!({})).await;
    let both_eras = [hosts[0].clone(), gateway.user("user0", Era::Legacy).await];
    let mut open = Vec::new();
    for _ in 0..500 {
        open.push(hosts[0].listen().await);
        open.push(both_eras[1].clone().connect().await.listen().await);
    }
    for host in both_eras.iter().cycle().take(2000) {
        assert_contains(host.listen_request().send().await.text().await, "limits.streams_per_user");
    }
    hosts[0].call("a__echo", json!({})).await;
    hosts[1].listen().await;
    open.clear();
    until("room for a stream", async || both_eras[1].listen_request().send().await.is_stream()).await;
}

#[tokio::test]
async fn connections() {
    let server = Fault::stdio(json!({}));
    let (gateway, hosts) = limited(server.entry(), json!({"connections": 20})).await;
    let mut open = Vec::new();
    for host in &hosts[..20] {
        open.push(host.listen().await);
    }
    for _ in 0..500 {
        assert_contains(
            last_words(raw_connection(&gateway, "GET / HTTP/1.1\r\n\r\n").await).await,
            "limits.connections",
        );
    }
    assert_eq!(gateway.admin("/healthz").send().await.status, 200);
    open.clear();
    until("room for a connection", async || hosts[20].hello().try_send().await.is_ok_and(|reply| reply.status == 200))
        .await;
}

#[tokio::test]
async fn parked_call() {
    let server = Fault::stdio(json!({}));
    let (gateway, hosts) = limited(server.entry(), json!({"parked_call": "5s"})).await;
    let host = hosts[0].clone().capabilities(json!({"elicitation": {}}));
    let params = json!({"name": "a__echo", "arguments": {"ask": "Go on?"}});
    let retry = |asked: &Value| {
        let answers: Value =
            asked["inputRequests"].as_object().unwrap().keys().map(|key| (key, json!({"action": "decline"}))).collect();
        merged(params.clone(), json!({"requestState": asked["requestState"], "inputResponses": answers}))
    };
    let asked = host.result("tools/call", params.clone()).await;
    assert_eq!(host.result("tools/call", retry(&asked)).await["structuredContent"]["answer"]["action"], "decline");

    let asked = host.result("tools/call", params.clone()).await;
    let legacy = gateway.host_of("/mcp", Era::Legacy).token(&api_key("user1")).capabilities(json!({"elicitation": {}}));
    let unanswered = legacy.connect().await.result("tools/call", params.clone()).await;
    assert_contains(unanswered.to_string(), "limits.parked_call");
    let late = host.rpc("tools/call", retry(&asked)).await;
    assert_contains(late.to_string(), "limits.parked_call");
    assert_eq!(server.calls().len(), 3, "a late answer must not run the tool again");
}

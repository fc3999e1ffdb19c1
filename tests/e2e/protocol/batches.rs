//! JSON-RPC batches, which only revision 2025-03-26 has. Each member is checked and counted alone.

use crate::harness::*;

async fn setup(settings: Value) -> (Gateway, Fault, Host) {
    let server = Fault::stdio(json!({"tools": ["echo", "secret"]}));
    let tenant = json!({"servers": {"s": {"tools": ["echo"]}}, "rate_limits": [{"per": "user", "rate": "3/day"}]});
    let config = json!({
        "auth": {"api_keys": [key_entry("ann", json!({"tenant": "acme"}))]},
        "servers": {"s": server.entry()},
        "tenants": {"acme": tenant},
    });
    let gateway = Gateway::start(merged(config, settings)).await;
    let host = gateway.host_of("/mcp", Era::Legacy).token(&api_key("ann")).revision("2025-03-26").connect().await;
    (gateway, server, host)
}

/// What comes back for a batch, as an array or as events.
async fn send(host: &Host, members: &[Value]) -> Vec<Value> {
    // That revision has no version header.
    let mut reply = host.post(&json!(members)).without("mcp-protocol-version").send().await;
    let messages = reply.messages().await;
    assert_eq!(reply.status, 200, "{messages:?}");
    messages.into_iter().flat_map(|message| message.as_array().cloned().unwrap_or(vec![message])).collect()
}

fn response_to<'a>(responses: &'a [Value], request: &Value) -> &'a Value {
    responses.iter().find(|response| response["id"] == request["id"]).expect("a member has no response")
}

#[tokio::test]
async fn each_member_gets_its_own_verdict() {
    let (gateway, server, host) = setup(json!({})).await;
    let members = [
        host.call_message("s__echo", json!({"text": "one", "progress": 1})),
        host.call_message("s__secret", json!({})),
        host.message("tools/list", json!({})),
        host.message("no/such", json!({})),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!(7),
    ];
    let messages = send(&host, &members).await;

    assert_eq!(text_of(&response_to(&messages, &members[0])["result"]), "one");
    assert_eq!(response_to(&messages, &members[1])["error"]["code"], -32602);
    assert_eq!(response_to(&messages, &members[2])["result"]["tools"].as_array().unwrap().len(), 1);
    assert_eq!(response_to(&messages, &members[3])["error"]["code"], -32601);
    assert_eq!(messages.iter().filter(|message| message["error"]["code"] == -32600).count(), 1);
    assert_eq!(messages.iter().filter(|message| message["method"] == "notifications/progress").count(), 1);
    assert_eq!(messages.len(), 6);
    assert_eq!(server.calls().len(), 1);
    gateway.wait_for_audit(|line| line["outcome"] == "ok" && line["tool"] == "echo").await;
    gateway.wait_for_audit(|line| line["outcome"] == "denied").await;
}

#[tokio::test]
async fn each_member_spends_quota() {
    let (_gateway, server, host) = setup(json!({})).await;
    let members: Vec<_> = (0..5).map(|_| host.call_message("s__echo", json!({}))).collect();
    let responses = send(&host, &members).await;
    let limited = members.iter().filter(|member| response_to(&responses, member)["result"]["isError"] == true);
    assert_eq!((limited.count(), server.calls().len()), (2, 3));
}

#[tokio::test]
async fn a_batch_of_notifications_is_accepted_with_no_body() {
    let (_gateway, _server, host) = setup(json!({})).await;
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let mut reply = host.post(&json!([notification, notification])).send().await;
    assert_eq!((reply.status, reply.text().await.as_str()), (202, ""));
}

#[tokio::test]
async fn a_batch_that_is_empty_too_long_or_of_a_later_revision_is_refused_whole() {
    let (gateway, server, host) = setup(json!({"limits": {"batch_size": 2}})).await;
    let calls = |host: &Host, count| (0..count).map(|_| host.call_message("s__echo", json!({}))).collect::<Value>();
    let (later, modern) = (gateway.user("ann", Era::Legacy).await, gateway.user("ann", Era::Modern).await);
    for (host, count, named) in
        [(&host, 0, "from 1"), (&host, 3, "batch_size"), (&later, 1, "batch"), (&modern, 1, "one request")]
    {
        let mut reply = host.post(&calls(host, count)).send().await;
        assert_contains(reply.response().await["error"]["message"].as_str().unwrap(), named);
        std::assert_matches!(reply.status, 400 | 413);
    }
    assert!(server.calls().is_empty());
}

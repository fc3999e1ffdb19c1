//! How a user gets the link, and who can use it.

use super::*;

const SECRET: &str = "anns-own-secret";

async fn secret_gateway(more: Value) -> (Gateway, Fault) {
    let server = Fault::http(json!({})).await;
    (Gateway::start(merged(keyed(server.entry_with(json!({"auth": {"type": "secret"}}))), more)).await, server)
}

async fn eliciting_host(gateway: &Gateway, user: &str, era: Era) -> Host {
    gateway.host_of("/mcp", era).token(&api_key(user)).capabilities(json!({"elicitation": {"url": {}}})).connect().await
}

#[tokio::test]
async fn a_legacy_host_is_asked_to_open_the_link_and_its_call_then_goes_on() {
    let (gateway, server) = secret_gateway(json!({})).await;
    let ann = eliciting_host(&gateway, "ann", Era::Legacy).await;
    let mut changes = ann.listen().await;

    let mut declined = ann.call_request("s__echo", json!({})).send().await;
    ann.answer(&declined.wait_for("elicitation/create").await, json!({"action": "decline"})).await;
    assert!(link_in(&text_of(&declined.result().await)).is_some());

    let mut call = ann.call_request("s__echo", json!({"text": "hi"})).send().await;
    let question = call.wait_for("elicitation/create").await;
    assert_eq!(question["params"]["mode"], "url");
    ann.answer(&question, json!({"action": "accept"})).await;
    enter(question["params"]["url"].as_str().unwrap(), "ann", SECRET).await;
    let completed = call.wait_for("notifications/elicitation/complete").await;
    assert_eq!(completed["params"]["elicitationId"], question["params"]["elicitationId"]);
    assert_eq!(text_of(&call.result().await), "hi");
    changes.wait_for("notifications/tools/list_changed").await;
    assert_eq!(server.calls().len(), 1);
}

#[tokio::test]
async fn a_modern_host_gets_input_required_and_its_retry_goes_on() {
    let (gateway, server) = secret_gateway(json!({})).await;
    for (user, tool, expected) in [("ann", "s__echo", "hi"), ("bob", "s__connect", "is connected")] {
        let host = eliciting_host(&gateway, user, Era::Modern).await;
        let mut changes = host.listen().await;
        let params = json!({"name": tool, "arguments": {"text": "hi"}});
        let asked = host.result("tools/call", params.clone()).await;
        assert_eq!(asked["resultType"], "input_required");
        let (key, request) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
        let retry = |action| merged(params.clone(), json!({"inputResponses": {key: {"action": action}}}));
        assert!(link_in(&text_of(&host.result("tools/call", retry("cancel")).await)).is_some());

        let connecting = enter(request["params"]["url"].as_str().unwrap(), user, SECRET);
        let (result, _) = tokio::join!(host.result("tools/call", retry("accept")), connecting);
        assert_contains(text_of(&result), expected);
        changes.wait_for("notifications/tools/list_changed").await;
    }
    assert_eq!(server.calls().len(), 1);
    assert!(!server.calls()[0].to_string().contains("inputResponses"));
}

#[tokio::test]
async fn the_connect_tool_follows_the_grant_on_the_server_and_not_its_list_of_tools() {
    let keys = [key_entry("ann", json!({"tenant": "a"})), key_entry("bob", json!({"tenant": "b"}))];
    let tenants = json!({"a": {"servers": {"s": {"tools": ["echo"]}}}, "b": {"servers": {}}});
    let (gateway, server) = secret_gateway(json!({"auth": {"api_keys": keys}, "tenants": tenants})).await;
    let (ann, bob) = (gateway.user("ann", Era::Modern).await, gateway.user("bob", Era::Modern).await);
    assert_eq!(ann.tool_names().await, ["s__connect"]);
    let single = ann.at(&gateway.url("/servers/s/mcp"));
    assert_eq!(single.tool_names().await, ["connect"]);
    assert_eq!(link_from(&single, "connect").await, link_from(&ann, "s__connect").await);

    assert!(bob.tool_names().await.is_empty());
    assert_contains(bob.rpc("tools/call", json!({"name": "s__connect"})).await["error"].to_string(), "Unknown tool");
    open(&gateway.url("/connect/s"), Login::Key(&api_key("bob"))).await.1.assert_stops(404, "no such server");
    assert!(server.received("initialize").is_empty());
}

#[tokio::test]
async fn an_authorization_can_be_begun_and_finished_only_by_its_own_user() {
    let server = Protected::start(&[]).await;
    let gateway = server.gateway().await;
    let (ann, bob) = (gateway.user("ann", Era::Modern).await, gateway.user("bob", Era::Modern).await);
    let link = link_from(&ann, "s__connect").await;
    let (mut bobs, refusal) = open(&link, Login::Key(&api_key("bob"))).await;
    refusal.assert_stops(403, "another user");

    let (mut anns, page) = open(&link, Login::Key(&api_key("ann"))).await;
    assert_eq!(page.reply.header("x-frame-options"), Some("DENY"));
    for path in ["/connect/s", "/connect/s/disconnect"].map(|path| gateway.url(path)) {
        anns.send(&path, Request::post(&path).form(&[("csrf", "a guess")])).await.assert_stops(403, "own page");
    }

    // Ann passes on the provider's own URL, and Bob authorizes his account there.
    let callback = server.authorize(&mut anns, &page, "bob").await;
    bobs.get(&callback).await.assert_stops(400, "not your latest");
    assert!(!Browser::default().get(&callback).await.location().contains("code"));
    anns.get(&callback.replace("state=", "state=x")).await.assert_stops(400, "not your latest");
    assert_eq!(server.oidc.requests("/token").await, 0);
    assert_eq!([ann.tool_names().await, bob.tool_names().await], [["s__connect"], ["s__connect"]]);

    let callback = server.authorize(&mut anns, &page, "ann").await;
    anns.get(&callback.replace("iss=", "iss=x")).await.assert_stops(400, "does not come from");
    let callback = server.authorize(&mut anns, &page, "ann").await;
    anns.get(&callback).await.assert_stops(200, "is connected");
    anns.get(&callback).await.assert_stops(400, "used already");
    assert_eq!(server.oidc.requests("/token").await, 1);
    assert_eq!(user_of(&ann).await, "ann");
}

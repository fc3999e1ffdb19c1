//! Each user's own OAuth grant, at a real provider and a real server.

use super::*;

#[tokio::test]
async fn each_call_arrives_with_its_own_users_token_before_and_after_a_crash() {
    let server = Protected::start(&[]).await;
    let mut gateway = server.gateway().await;
    let (ann, bob) = (gateway.user("ann", Era::Modern).await, gateway.user("bob", Era::Legacy).await);
    assert_eq!(ann.tool_names().await, ["s__connect"]);
    server.connect(&link_from(&ann, "s__connect").await, "ann").await;
    assert_eq!(ann.tool_names().await, ["s__whoami", "s__write", "s__impossible"]);
    assert_contains(text_of(&ann.call("s__connect", json!({})).await), "is connected");
    assert_eq!(bob.tool_names().await, ["s__connect"]);
    server.connect(&link_from(&bob, "s__whoami").await, "bob").await;
    assert_eq!([user_of(&ann).await, user_of(&bob).await], ["ann", "bob"]);
    assert_eq!(server.oidc.requests("/reg").await, 1);
    gateway.wait_for_audit(|line| line.to_string().contains("account_connected")).await;
    let token = token_at(&ann, "s__whoami").await;
    assert_kept_secret(&gateway, &[token["token"].as_str().unwrap()]).await;

    gateway.kill().await;
    gateway.resume().await;
    let (ann, bob) = (ann.at(&gateway.url("/mcp")), bob.at(&gateway.url("/mcp")));
    assert_eq!([user_of(&ann).await, user_of(&bob).await], ["ann", "bob"]);
    assert_eq!(token_at(&ann, "s__whoami").await, token);
}

#[tokio::test]
async fn a_person_connects_in_a_real_browser_to_a_legacy_server_with_a_preset_client() {
    let gateway = Gateway::default();
    let (server, auth) = Protected::with_preset_client(&gateway).await;
    let gateway = gateway.serve(keyed(merged(server.entry(auth), json!({"era": "legacy"})))).await;
    let ann = gateway.user("ann", Era::Modern).await;

    let link = link_from(&ann, "s__connect").await;
    let options = json!({"chromium": part("chromium"), "url": link, "key": api_key("ann"), "user": "eve"});
    let pages = run_ok(part_command("node").arg(fixture("credentials/browser.ts")).arg(options.to_string())).await;
    let pages: Value = serde_json::from_str(&pages).unwrap();
    assert_contains(pages["before"].as_str().unwrap(), server.oidc.url.trim_start_matches("http://"));
    assert_contains(pages["after"].as_str().unwrap(), "is connected");
    let token = token_at(&ann, "s__whoami").await;
    assert_eq!([&token["clientId"], &token["extra"]["user"]], ["preset", "eve"]);
    assert_eq!(server.oidc.requests("/reg").await, 0);
}

#[tokio::test]
async fn more_scopes_are_asked_for_only_when_needed_and_only_once() {
    let server = Protected::start(&[]).await;
    let gateway = server.gateway().await;
    let ann = gateway.user("ann", Era::Modern).await;
    server.connect(&link_from(&ann, "s__connect").await, "ann").await;
    assert_eq!(token_at(&ann, "s__whoami").await["scopes"], json!(["mcp"]));

    let link = link_from(&ann, "s__write").await;
    assert_eq!(user_of(&ann).await, "ann");
    server.connect(&link, "ann").await;
    assert_eq!(token_at(&ann, "s__write").await["scopes"], json!(["mcp", "write"]));

    server.connect(&link_from(&ann, "s__impossible").await, "ann").await;
    let error = ann.call_error("s__impossible", json!({})).await;
    assert_contains(&error, "connecting again would not");
    assert_eq!(link_in(&error), None);
    assert_eq!(user_of(&ann).await, "ann");
}

#[tokio::test]
async fn disconnecting_revokes_the_grant_and_brings_back_the_one_tool() {
    let server = Protected::start(&[]).await;
    let gateway = server.gateway().await;
    let ann = gateway.user("ann", Era::Modern).await;
    let link = link_from(&ann, "s__connect").await;
    let mut browser = server.connect(&link, "ann").await;
    let token = token_at(&ann, "s__whoami").await;

    let page = browser.get(&link).await;
    submit(&mut browser, &page, "/disconnect", &[]).await.assert_stops(200, "has revoked it");
    assert_eq!(ann.tool_names().await, ["s__connect"]);
    assert_eq!(link_from(&ann, "s__whoami").await, link);
    let direct = Host::new(&server.url, Era::Modern).token(token["token"].as_str().unwrap());
    assert_eq!(direct.hello().send().await.status, 401);
}

//! What everyone can do in the console, and no more.

use super::*;

#[tokio::test]
async fn a_tool_is_tried_under_the_grants_rules_and_limits_of_the_user() {
    let [a, b] = servers();
    let mut config = organisation(&a, &b);
    config["tenants"]["acme"]["servers"]["a"]["when"] = json!("args.text != 'no'");
    config["tenants"]["acme"]["rate_limits"][0]["rate"] = json!("1/month");
    let gateway = Gateway::start(config).await;
    let mut bob = Person::with_key(&gateway, "bob").await;

    for (server, tool) in [("a", "hidden"), ("a", "absent"), ("b", "private"), ("absent", "echo")] {
        bob.run(server, tool, "{}").await.assert_stops(404, "no such tool");
        bob.get(&format!("/console/tool?server={server}&name={tool}")).await.assert_stops(404, "no such tool");
    }
    for arguments in ["{", "[]", "", r#"{"text": "no"}"#, r#"{"text": "yes", "text": "no"}"#] {
        bob.run("a", "echo", arguments).await.assert_stops(200, ">failed<");
    }
    bob.run("a", "echo", "{\r\n  \"text\": \"yes\"\r\n}").await.assert_stops(200, "<pre>yes</pre>");
    bob.run("a", "echo", r#"{"text": "yes"}"#).await.assert_stops(200, "1/month");
    assert_eq!((a.calls().len(), b.calls().len()), (1, 0));
    gateway.wait_for_audit(|line| line["user"] == "bob" && line["tool"] == "echo" && line["outcome"] == "ok").await;
}

#[tokio::test]
async fn a_call_that_needs_confirmation_is_not_sent_from_the_console() {
    let [a, b] = servers();
    let mut config = organisation(&a, &b);
    config["tenants"]["acme"]["servers"]["a"]["confirm"] = json!(true);
    let gateway = Gateway::start(config).await;
    Person::with_key(&gateway, "bob").await.run("a", "echo", "{}").await.assert_stops(200, "confirmation");
    assert!(a.calls().is_empty());
}

#[tokio::test]
async fn no_form_works_without_its_token_or_a_session() {
    let [a, b] = servers();
    let gateway = Gateway::start(organisation(&a, &b)).await;
    let mut ann = Person::with_key(&gateway, "ann").await;
    let mut stranger = Person { browser: Browser::default(), base: gateway.url(""), csrf: ann.csrf.clone() };
    ann.csrf = Person::with_key(&gateway, "bob").await.csrf;
    let fields = [("server", "a"), ("name", "echo"), ("arguments", "{}")];
    for page in ["tool", "account", "users/cut-off", "users/restore", "explain"] {
        ann.post(&format!("/console/{page}"), &fields).await.assert_stops(403, "own page");
        assert_contains(stranger.post(&format!("/console/{page}"), &fields).await.location(), "/oauth/sign-in");
    }
    assert!(a.calls().is_empty());
}

#[tokio::test]
async fn a_user_revokes_a_client_of_their_own_and_nobody_elses() {
    let [a, b] = servers();
    let gateway = Gateway::start(organisation(&a, &b)).await;
    let token = App::register(&gateway.url("")).await.sign_in(Login::Key(&api_key("bob")), &[]).await.access;
    let (mut bob, mut eve) = (Person::with_key(&gateway, "bob").await, Person::with_key(&gateway, "eve").await);

    let page = bob.get("/console/account").await;
    eve.post("/console/account", &[("id", page.field("id"))]).await;
    assert_eq!(gateway.list_status(&token).await, 200);
    bob.press("/console/account", "Revoke").await;
    assert_eq!(gateway.list_status(&token).await, 401);
    assert_contains(bob.read("/console/account").await, "No host has signed in");
}

#[tokio::test]
async fn a_user_connects_and_disconnects_an_account() {
    let (a, b) = (Fault::http(json!({})).await, Fault::stdio(json!({})));
    let mut config = organisation(&a, &b);
    config["servers"]["a"]["auth"] = json!({"type": "secret"});
    let gateway = Gateway::start(config).await;
    let mut bob = Person::with_key(&gateway, "bob").await;
    assert_contains(bob.read("/console/account").await, r#"href="/connect/a""#);

    bob.post("/connect/a", &[("secret", "bobs-own-token")]).await;
    let page = bob.read("/console/account").await;
    assert!(page.contains(">connected<") && !page.contains("bobs-own-token"), "{page}");
    bob.press("/console/account", "Disconnect").await;
    assert_contains(bob.read("/console/account").await, "not connected");
}

#[tokio::test]
async fn snippets_name_only_endpoints_that_the_user_has() {
    let [a, b] = servers();
    let sets = json!({"mine": {"servers": {"a": "all"}}, "theirs": {"servers": {"b": "all"}}});
    let gateway = Gateway::start(merged(organisation(&a, &b), json!({"endpoints": sets}))).await;
    let mut bob = Person::with_key(&gateway, "bob").await;
    let cases = [
        ("/endpoints/mine/mcp", "/endpoints/mine/mcp"),
        ("/servers/a/mcp", "/servers/a/mcp"),
        ("/endpoints/theirs/mcp", "/mcp"),
        ("/mcp;reboot", "/mcp"),
    ];
    for (asked, given) in cases {
        let page = bob.read(&format!("/console/hosts?endpoint={asked}")).await;
        assert_eq!(between(&page, "--url ", "<"), gateway.url(given));
        assert!(!page.contains("theirs") && !page.contains("/servers/b/"));
    }
}

#[tokio::test]
async fn the_console_can_be_turned_off() {
    let [a, b] = servers();
    let gateway = Gateway::start(organisation(&a, &b)).await;
    let mut ann = Person::with_key(&gateway, "ann").await;
    assert_contains(ann.get("/console").await.reply.header("content-security-policy").unwrap(), "default-src 'none'");
    gateway.reload(merged(organisation(&a, &b), json!({"console": false}))).await;
    for path in ["/console", "/console/users"] {
        assert_eq!(ann.get(path).await.reply.status, 404);
    }
    assert_eq!(ann.run("a", "echo", "{}").await.reply.status, 404);
}

#[tokio::test]
async fn a_server_that_needs_the_users_account_says_so_and_links_to_its_page() {
    let server = Fault::http(json!({})).await;
    let servers = json!({"wiki": server.entry_with(json!({"auth": {"type": "secret"}}))});
    let gateway = Gateway::start(json!({"auth": api_keys(&["ann"]), "servers": servers})).await;
    let page = Person::with_key(&gateway, "ann").await.read("/console").await;
    assert!(page.contains("not connected") && page.contains(r#"href="/connect/wiki""#), "{page}");
}

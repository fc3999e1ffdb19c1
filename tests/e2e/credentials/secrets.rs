//! Each user's own static secret, and those that the file gives to API keys.

use super::*;

pub async fn inspect(host: &Host) -> Value {
    host.facts("s__echo", json!({"inspect": true})).await
}

#[tokio::test]
async fn a_secret_goes_in_its_users_header_and_is_never_shown_again() {
    for era in ERAS {
        let server = Fault::http(json!({"era": era.name()})).await;
        let auth = json!({"type": "secret", "header": "X-Api-Key", "help": "From <b>Settings</b>"});
        let gateway = Gateway::start(keyed(server.entry_with(json!({"auth": auth})))).await;
        let (ann, bob) = (gateway.user("ann", era).await, gateway.user("bob", era).await);
        let link = link_from(&ann, "s__echo").await;
        let (mut browser, page) = open(&link, Login::Key(&api_key("ann"))).await;
        assert!(page.html.contains("Settings") && !page.html.contains("<b>"));
        for unfit in ["", "short", "two-lines\r\nX-Admin: yes", &"x".repeat(9000)] {
            submit(&mut browser, &page, "", &[("secret", unfit)]).await.assert_stops(400, "one line");
        }
        enter(&link, "ann", " anns-own-secret\n").await;
        enter(&link_from(&bob, "s__echo").await, "bob", "bobs-own-secret").await;

        for (host, secret) in [(&ann, "anns-own-secret"), (&bob, "bobs-own-secret")] {
            let headers = inspect(host).await["headers"].take();
            assert_eq!((headers["x-api-key"].as_str(), headers.get("authorization")), (Some(secret), None));
        }
        let rejection = json!({"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "anns-own-secret is wrong"}});
        let error = ann.call_error("s__echo", json!({"http": {"status": 401, "body": rejection.to_string()}})).await;
        assert_eq!(link_in(&error), Some(link.clone()));
        assert!(!(error + &browser.get(&link).await.html).contains("anns-own-secret"));
        assert_kept_secret(&gateway, &["anns-own-secret", "bobs-own-secret"]).await;
    }
}

#[tokio::test]
async fn a_child_starts_with_its_users_secret_and_ends_when_that_changes() {
    let server = Fault::stdio(json!({}));
    let mut gateway =
        Gateway::start(keyed(server.entry_with(json!({"auth": {"type": "secret", "env": "TOKEN"}})))).await;
    let ann = gateway.user("ann", Era::Modern).await;
    let link = link_from(&ann, "s__connect").await;
    assert!(server.starts().is_empty());
    enter(&link, "ann", "the-first-secret").await;
    assert_eq!(inspect(&ann).await["env"]["TOKEN"], "the-first-secret");

    let first = ann.pid("s__echo").await;
    enter(&link, "ann", "the-second-secret").await;
    assert_eq!(inspect(&ann).await["env"]["TOKEN"], "the-second-secret");
    until("the first process to end", async || !is_running(first)).await;

    gateway.kill().await;
    gateway.resume().await;
    assert_eq!(inspect(&gateway.user("ann", Era::Modern).await).await["env"]["TOKEN"], "the-second-secret");
    assert_eq!(gateway.user("bob", Era::Modern).await.tool_names().await, ["s__connect"]);
}

#[tokio::test]
async fn a_child_that_prints_its_secret_does_not_put_it_in_the_log() {
    let script = r#"echo "out $TOKEN"; echo "err $TOKEN" >&2; read -r line; exit 1"#;
    let entry = json!({"command": "sh", "args": ["-c", script], "auth": {"type": "secret", "env": "TOKEN"}});
    let gateway = Gateway::start(keyed(entry)).await;
    let ann = gateway.user("ann", Era::Modern).await;
    enter(&link_from(&ann, "s__connect").await, "ann", "anns-own-secret").await;
    assert!(!ann.call_error("s__echo", json!({})).await.contains("anns-own-secret"));
    until("both lines to be logged", async || ["on stdout", "\"err "].iter().all(|sign| gateway.log().contains(sign)))
        .await;
    assert_kept_secret(&gateway, &["anns-own-secret"]).await;
}

#[tokio::test]
async fn a_stored_secret_does_not_follow_the_servers_name_to_another_url() {
    let servers = [Fault::http(json!({})).await, Fault::http(json!({})).await];
    let config = |at: usize| keyed(servers[at].entry_with(json!({"auth": {"type": "secret"}})));
    let gateway = Gateway::start(config(0)).await;
    let ann = gateway.user("ann", Era::Modern).await;
    enter(&link_from(&ann, "s__connect").await, "ann", "anns-own-secret").await;
    gateway.reload(config(1)).await;
    link_from(&ann, "s__echo").await;
    assert!(servers[1].received("initialize").is_empty());
    gateway.reload(config(0)).await;
    assert_eq!(inspect(&ann).await["headers"]["authorization"], "Bearer anns-own-secret");
}

#[tokio::test]
async fn with_a_provider_people_connect_and_api_keys_use_what_the_file_gives_them() {
    let (gateway, server) = (Gateway::default(), Fault::http(json!({})).await);
    let (oidc, login) = Oidc::for_gateway(&gateway.url("")).await;
    let auth = json!({"type": "secret", "api_keys": {"ci": "the-robots-secret"}});
    let config = json!({
        "auth": merged(api_keys(&["ci", "other"]), json!({"login": login})),
        "servers": {"s": server.entry_with(json!({"auth": auth}))},
        "tenants": {"all": {"match": {}, "servers": {"s": "all"}}},
    });
    let gateway = gateway.serve(config).await;
    let ci = gateway.user("ci", Era::Modern).await;
    assert_eq!(inspect(&ci).await["headers"]["authorization"], "Bearer the-robots-secret");
    let error = gateway.user("other", Era::Modern).await.call_error("s__echo", json!({})).await;
    assert!(error.contains("auth.api_keys") && link_in(&error).is_none(), "{error}");

    let tokens = App::register(&gateway.url("")).await.sign_in(Login::User(&oidc, "ann"), &[]).await;
    let ann = gateway.host_with(&tokens.access, Era::Modern).await;
    let link = link_from(&ann, "s__echo").await;
    open(&link, Login::User(&oidc, "bob")).await.1.assert_stops(403, "another user");
    let (mut browser, page) = open(&link, Login::User(&oidc, "ann")).await;
    submit(&mut browser, &page, "", &[("secret", "anns-own-secret")]).await.assert_stops(200, "is connected");
    assert_eq!(inspect(&ann).await["headers"]["authorization"], "Bearer anns-own-secret");
}

#[tokio::test]
async fn erasing_a_user_erases_their_secret() {
    let server = Fault::http(json!({})).await;
    let gateway = Gateway::start(keyed(server.entry_with(json!({"auth": {"type": "secret"}})))).await;
    let ann = gateway.user("ann", Era::Modern).await;
    enter(&link_from(&ann, "s__connect").await, "ann", "anns-own-secret").await;
    inspect(&ann).await;
    for action in ["--erase", "--undo"] {
        run_ok(gateway.command("revoke").args(["--user", "ann", action])).await;
    }
    let is_asked = async || ann.call_request("s__echo", json!({})).send().await.text().await.contains("/connect/s");
    until("Ann to be asked to connect", is_asked).await;
}

#[tokio::test]
async fn sign_in_returns_to_a_server_named_like_a_step_of_connecting() {
    let server = Fault::http(json!({})).await;
    let servers = json!({"callback": server.entry_with(json!({"auth": {"type": "secret"}}))});
    let gateway = Gateway::start(merged(keyed(server.entry()), json!({"servers": servers}))).await;
    let ann = gateway.user("ann", Era::Modern).await;
    enter(&link_from(&ann, "callback__echo").await, "ann", "anns-own-secret").await;
    assert_eq!(text_of(&ann.call("callback__echo", json!({"text": "hi"})).await), "hi");
}

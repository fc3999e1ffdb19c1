//! Revocation, by a client and by `portico revoke`.

use super::*;

/// A user is recorded just after their first request, so the command may be too early.
pub async fn revoke_known(gateway: &Gateway, arguments: &[&str]) {
    until("the command to succeed", async || {
        let output = run(gateway.command("revoke").args(arguments)).await;
        assert!(output.status.success() || output.stderr.contains("has used this gateway"), "{output:?}");
        output.status.success()
    })
    .await;
}

#[tokio::test]
async fn revoking_either_token_ends_the_sign_in_and_its_streams_for_good() {
    let (mut gateway, _server) = keyed_gateway(json!({})).await;
    let app = App::register(&gateway.url("")).await;
    for by_access_token in [true, false] {
        let tokens = app.sign_in(Login::Key(&api_key("ann")), &[]).await;
        let mut stream = gateway.host_with(&tokens.access, Era::Modern).await.listen().await;
        app.revoke(if by_access_token { &tokens.access } else { &tokens.refresh }).await;
        assert_eq!(gateway.list_status(&tokens.access).await, 401);
        stream.text().await;
        gateway.kill().await;
        gateway.resume().await;
        assert_eq!(gateway.list_status(&tokens.access).await, 401);
        assert_eq!(app.refresh(&tokens.refresh, &[]).await.unwrap_err(), "invalid_grant");
    }
}

#[tokio::test]
async fn a_user_is_cut_off_from_a_running_gateway_until_restored() {
    let org = Organisation::start(json!({}), json!({})).await;
    let (gateway, app) = (&org.gateway, org.app().await);
    let [ann, bob] = [app.sign_in(org.user("ann"), &[]).await, app.sign_in(org.user("bob"), &[]).await];
    let mut stream = gateway.host_with(&ann.access, Era::Legacy).await.listen().await;
    let mistyped = run(gateway.command("revoke").args(["--user", "anne"])).await;
    assert!(!mistyped.status.success());
    assert_contains(mistyped.stderr, "\"anne\"");

    revoke_known(gateway, &["--user", "Ann@example.com"]).await;
    stream.text().await;
    assert_eq!([gateway.list_status(&ann.access).await, gateway.list_status(&bob.access).await], [401, 200]);
    Browser::default().sign_in(&app.authorize_url(&[]), org.user("ann")).await.assert_stops(403, "cut off");
    audited(gateway, &["cut_off", "ann"]).await;

    revoke_known(gateway, &["--user", "ann", "--undo"]).await;
    audited(gateway, &["restored", "ann"]).await;
    assert_eq!(gateway.list_status(&app.sign_in(org.user("ann"), &[]).await.access).await, 200);
    assert_eq!(gateway.list_status(&ann.access).await, 401);
    assert_eq!(app.refresh(&ann.refresh, &[]).await.unwrap_err(), "invalid_grant");
}

#[tokio::test]
async fn erasing_removes_only_the_targets_folders_and_works_on_a_stopped_gateway() {
    let (issuer, server) = (Issuer::default(), Fault::stdio(json!({})));
    let mut entry = server.entry();
    entry["env"]["FOLDER"] = "${instance.dir}".into();
    let tenants = json!({"customers": {"match": {}, "split_by": "org", "servers": {"a": "all"}}});
    let mut gateway = Gateway::start(json!({"auth": issuer.auth(), "servers": {"a": entry}, "tenants": tenants})).await;
    let tokens = [("ann", "acme"), ("bob", "acme"), ("eve", "globex")]
        .map(|(sub, org)| issuer.token(json!({"sub": sub, "org": org})));
    let mut folders = Vec::new();
    for token in &tokens {
        let facts = gateway.host_with(token, Era::Modern).await.facts("a__echo", json!({"inspect": true})).await;
        folders.push(std::fs::canonicalize(facts["env"]["FOLDER"].as_str().unwrap()).unwrap());
    }
    let left = || folders.iter().map(|folder| folder.exists()).collect::<Vec<_>>();

    revoke_known(&gateway, &["--user", "ann", "--erase"]).await;
    assert_eq!(left(), [false, true, true]);
    until("Ann to be refused", async || gateway.list_status(&tokens[0]).await == 403).await;
    let elsewhere = issuer.token(json!({"sub": "ann", "org": "globex"}));
    assert_eq!(gateway.list_status(&elsewhere).await, 403);

    gateway.stop().await;
    revoke_known(&gateway, &["--tenant", "acme", "--erase"]).await;
    assert_eq!(left(), [false, false, true]);
    gateway.resume().await;
    assert_eq!([gateway.list_status(&tokens[1]).await, gateway.list_status(&tokens[2]).await], [403, 200]);
}

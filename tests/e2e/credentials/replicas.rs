//! Each step on another replica than the last.

use futures_util::future::join_all;

use super::*;

/// Two replicas whose public URL is the first one's.
pub async fn pair(redis: &Redis, config: Value) -> [Gateway; 2] {
    let replicas = [Gateway::default(), Gateway::default()];
    let shared =
        json!({"public_url": replicas[0].url(""), "allowed_hosts": [format!("127.0.0.1:{}", replicas[1].port)]});
    let own = || {
        let listen = format!("127.0.0.1:{}", free_port());
        let cluster = json!({"cluster": redis.cluster(json!({"listen": listen}))});
        merged(merged(config.clone(), shared.clone()), cluster)
    };
    let [first, second] = replicas;
    [first.serve(own()).await, second.serve(own()).await]
}

#[tokio::test]
async fn a_grant_is_begun_finished_used_and_ended_on_different_replicas() {
    let (server, mut redis) = (Protected::start(&[]).await, Redis::start().await);
    let [a, b] = pair(&redis, keyed(server.entry(json!({"type": "oauth"})))).await;
    let (on_a, on_b) = (a.user("ann", Era::Modern).await, b.user("ann", Era::Modern).await);
    assert_eq!([on_a.tool_names().await, on_b.tool_names().await], [["s__connect"], ["s__connect"]]);
    let mut changes = on_a.listen().await;

    let (mut browser, page) = open(&link_from(&on_b, "s__connect").await, Login::Key(&api_key("ann"))).await;
    let callback = server.authorize(&mut browser, &page, "ann").await;
    browser.get(&callback.replace(&a.url(""), &b.url(""))).await.assert_stops(200, "is connected");
    assert_eq!([user_of(&on_a).await, user_of(&on_b).await], ["ann", "ann"]);
    changes.wait_for("notifications/tools/list_changed").await;

    submit(&mut browser, &page, "/disconnect", &[]).await.assert_stops(200, "forgotten");
    until("the other replica to forget", async || on_b.tool_names().await == ["s__connect"]).await;

    server.connect(&link_from(&on_b, "s__whoami").await, "ann").await;
    assert_eq!([user_of(&on_a).await, user_of(&on_b).await], ["ann", "ann"]);
    redis.kill();
    let past_recheck = unix_time() + 7;
    until("calls to outlast a rereading of the store", async || {
        assert_eq!([user_of(&on_a).await, user_of(&on_b).await], ["ann", "ann"]);
        unix_time() >= past_recheck
    })
    .await;
    assert_contains(b.user("bob", Era::Modern).await.call_error("s__whoami", json!({})).await, "is away");
}

#[tokio::test]
async fn two_replicas_share_one_refresh() {
    let (server, redis) = (Protected::start(&[]).await, Redis::start().await);
    let entry = merged(server.entry(json!({"type": "oauth"})), json!({"era": "modern"}));
    let [a, b] = pair(&redis, keyed(entry)).await;
    let hosts = [a.user("ann", Era::Modern).await, b.user("ann", Era::Modern).await];
    refresh::connect_briefly(&server, &hosts[0]).await;

    let tokens = join_all((0..20).map(|at| token_at(&hosts[at % 2], "s__whoami"))).await;
    assert!(tokens.iter().all(|token| *token == tokens[0]));
    assert_eq!(server.oidc.requests("/token").await, 2);
}

#[tokio::test]
async fn a_child_on_one_replica_gets_the_secret_that_was_entered_on_another() {
    let (server, redis) = (Fault::stdio(json!({})), Redis::start().await);
    let [a, b] = pair(&redis, keyed(server.entry_with(json!({"auth": {"type": "secret", "env": "TOKEN"}})))).await;
    let (on_a, on_b) = (a.user("ann", Era::Modern).await, b.user("ann", Era::Modern).await);
    let link = link_from(&on_b, "s__connect").await;
    for secret in ["the-first-secret", "the-second-secret"] {
        enter(&link, "ann", secret).await;
        until("the new secret to be used", async || secrets::inspect(&on_b).await["env"]["TOKEN"] == secret).await;
        assert_eq!(on_a.pid("s__echo").await, on_b.pid("s__echo").await);
    }
}

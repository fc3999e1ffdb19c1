//! Tokens that expire, and grants that end.

use futures_util::future::join_all;

use super::*;

/// Connects Ann with a token that lives two seconds, and waits until it has expired. Later tokens live long.
pub async fn connect_briefly(server: &Protected, ann: &Host) {
    server.oidc.set(json!({"ttl": 2})).await;
    server.connect(&link_from(ann, "s__connect").await, "ann").await;
    let expired = unix_time() + 3;
    server.oidc.set(json!({"ttl": 3600})).await;
    until("the token to expire", async || unix_time() >= expired).await;
}

#[tokio::test]
async fn twenty_calls_share_one_refresh_and_a_revoked_grant_says_how_to_reconnect() {
    let gateway = Gateway::default();
    let (server, auth) = Protected::with_preset_client(&gateway).await;
    let gateway = gateway.serve(keyed(server.entry(auth))).await;
    let ann = gateway.user("ann", Era::Modern).await;
    connect_briefly(&server, &ann).await;

    let tokens = join_all((0..20).map(|_| token_at(&ann, "s__whoami"))).await;
    assert!(tokens.iter().all(|token| *token == tokens[0]));
    assert_eq!(server.oidc.requests("/token").await, 2);

    let token = tokens[0]["token"].as_str().unwrap();
    assert_eq!(server.oidc.as_client("preset", "/token/revocation", &[("token", token)]).send().await.status, 200);
    server.oidc.set(json!({"users": {"bob": {}}})).await;
    let errors = join_all((0..20).map(|_| ann.call_error("s__whoami", json!({})))).await;
    assert!(errors.iter().all(|error| link_in(error).is_some() && !error.contains(token)), "{errors:#?}");
    assert_eq!(server.oidc.requests("/token").await, 3);
    assert_eq!(ann.tool_names().await, ["s__connect"]);
    assert_kept_secret(&gateway, &[token, Oidc::SECRET]).await;

    server.oidc.set(json!({"users": {"ann": {}}})).await;
    server.connect(&link_in(&errors[0]).unwrap(), "ann").await;
    assert_eq!(user_of(&ann).await, "ann");
}

#[tokio::test]
async fn a_provider_that_is_down_costs_nobody_their_grant() {
    let server = Protected::start(&[]).await;
    let gateway = server.gateway().await;
    let ann = gateway.user("ann", Era::Legacy).await;
    connect_briefly(&server, &ann).await;

    server.oidc.set(json!({"down": true})).await;
    assert_contains(ann.call_error("s__whoami", json!({})).await, "HTTP 503");
    server.oidc.set(json!({"down": false})).await;
    let works = async || ann.call_request("s__whoami", json!({})).send().await.result().await["isError"] != true;
    until("a refresh to succeed", works).await;
    assert_eq!(user_of(&ann).await, "ann");
}

#[tokio::test]
async fn a_grant_that_ended_before_its_first_use_says_how_to_reconnect() {
    let server = Protected::start(&[]).await;
    let gateway = server.gateway().await;
    let ann = gateway.user("ann", Era::Modern).await;
    assert_eq!(ann.tool_names().await, ["s__connect"]);
    connect_briefly(&server, &ann).await;
    server.oidc.set(json!({"users": {"bob": {}}})).await;
    link_from(&ann, "s__whoami").await;
}

//! Refresh tokens rotate, and each refresh asks the provider again.

use super::*;

#[tokio::test]
async fn five_bare_refreshes_at_once_all_keep_the_resource_and_scope() {
    let org = Organisation::start(json!({"refresh_grace": "10m"}), json!({"scopes": {"use-a": {"server": "a"}}})).await;
    let (app, resource) = (org.app().await, org.gateway.url("/servers/a/mcp"));
    let first = app.sign_in(org.user("ann"), &[("resource", &resource), ("scope", "use-a unheard-of")]).await;
    let all = futures_util::future::join_all((0..5).map(|_| app.refresh(&first.refresh, &[]))).await;
    assert_eq!(org.oidc.requests("/token").await, 2, "one code and one refresh");
    for tokens in all.into_iter().map(Result::unwrap) {
        assert_ne!(tokens.refresh, first.refresh);
        assert_eq!((&*tokens.scope, &claims_of(&tokens.access)["aud"]), ("use-a", &json!(resource)));
        assert_eq!(list_at(&org.gateway, "/servers/a/mcp", &tokens.access).await.status, 200);
        assert_eq!(org.gateway.list_status(&tokens.access).await, 401);
        let wider = [("resource", &*org.gateway.url("/mcp"))];
        assert_eq!(app.refresh(&tokens.refresh, &wider).await.unwrap_err(), "invalid_target");
        app.refresh(&tokens.refresh, &[]).await.unwrap();
    }
}

#[tokio::test]
async fn later_reuse_of_a_refresh_token_ends_its_whole_family() {
    let org = Organisation::start(json!({"refresh_grace": "1s"}), json!({})).await;
    let app = org.app().await;
    let [first, unrelated] = [app.sign_in(org.user("ann"), &[]).await, app.sign_in(org.user("ann"), &[]).await];
    let second = app.refresh(&first.refresh, &[]).await.unwrap();
    assert_eq!(org.gateway.list_status(&second.access).await, 200);
    until("the grace to end", async || app.refresh(&first.refresh, &[]).await.is_err()).await;
    assert_eq!(org.gateway.list_status(&second.access).await, 401);
    assert_eq!(app.refresh(&second.refresh, &[]).await.unwrap_err(), "invalid_grant");
    assert_eq!(org.gateway.list_status(&unrelated.access).await, 200);
    audited(&org.gateway, &["sign_out", "used again"]).await;
}

#[tokio::test]
async fn a_refresh_follows_a_change_of_group_and_fails_for_someone_who_left() {
    let org = Organisation::start(json!({}), json!({})).await;
    let app = org.app().await;
    let tools = async |token: &str| org.gateway.host_with(token, Era::Modern).await.tool_names().await;
    let [ann, bob] = [app.sign_in(org.user("ann"), &[]).await, app.sign_in(org.user("bob"), &[]).await];
    assert_eq!(tools(&ann.access).await, ["a__echo", "a__write", "b__echo"]);

    org.oidc.set(json!({"users": {"ann": {"org": "acme"}}})).await;
    assert_eq!(tools(&app.refresh(&ann.refresh, &[]).await.unwrap().access).await, ["a__echo", "a__write"]);
    assert_eq!(app.refresh(&bob.refresh, &[]).await.unwrap_err(), "invalid_grant");
    assert_eq!(org.gateway.list_status(&bob.access).await, 401);
}

#[tokio::test]
async fn neither_the_providers_outage_nor_our_own_wrong_secret_signs_anyone_out() {
    let org = Organisation::start(json!({"refresh_grace": "0s"}), json!({})).await;
    let app = org.app().await;
    let tokens = app.sign_in(org.user("ann"), &[]).await;
    org.oidc.set(json!({"down": true})).await;
    assert_eq!(app.refresh(&tokens.refresh, &[]).await.unwrap_err(), "temporarily_unavailable");
    org.oidc.set(json!({"down": false})).await;
    org.gateway.reload(org.config.to_string().replace(Oidc::SECRET, "an expired secret")).await;
    assert_eq!(app.refresh(&tokens.refresh, &[]).await.unwrap_err(), "temporarily_unavailable");
    org.gateway.reload(&org.config).await;
    assert_eq!(org.gateway.list_status(&app.refresh(&tokens.refresh, &[]).await.unwrap().access).await, 200);
}

#[tokio::test]
async fn without_the_providers_refresh_token_we_give_none() {
    let org = Organisation::start(json!({}), json!({})).await;
    let application = Oidc::application("portico", &[&org.gateway.url("/oauth/callback")]);
    org.oidc.set(json!({"clients": [merged(application, json!({"grant_types": ["authorization_code"]}))]})).await;
    let tokens = org.app().await.sign_in(org.user("ann"), &[]).await;
    assert_eq!((org.gateway.list_status(&tokens.access).await, &*tokens.refresh), (200, ""));
    org.gateway.process().wait_for("gave no refresh token").await;
}

#[tokio::test]
async fn access_tokens_carry_the_chosen_claims_and_verify_with_the_published_keys() {
    let org = Organisation::start(json!({"claims": ["org"], "user_claim": "email"}), json!({})).await;
    let token = org.app().await.sign_in(org.user("ann"), &[]).await.access;
    let metadata = Request::get(&org.gateway.url("/.well-known/oauth-authorization-server")).send().await.json().await;
    let keys = Request::get(metadata["jwks_uri"].as_str().unwrap()).send().await.json().await;
    let keys: jsonwebtoken::jwk::JwkSet = serde_json::from_value(keys).unwrap();
    let key = keys.find(&jsonwebtoken::decode_header(&token).unwrap().kid.unwrap()).unwrap();
    let mut validation = jsonwebtoken::Validation::new(jsonwebtoken::Algorithm::ES256);
    validation.set_audience(&[org.gateway.url("/mcp")]);
    let claims = jsonwebtoken::decode::<Value>(&token, &key.try_into().unwrap(), &validation).unwrap().claims;
    assert_eq!(claims["sub"], "ann@example.com");
    assert!(claims.to_string().contains("acme") && !claims.to_string().contains("admins"), "{claims}");
}

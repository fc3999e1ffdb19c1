//! Enterprise-managed authorization. No packaged provider issues these assertions, so the test signs them.

use jsonwebtoken::Algorithm;

use super::signing::SigningKey;
use super::site::Site;
use super::*;

const KIND: &str = "oauth-id-jag+jwt";

#[tokio::test]
async fn an_assertion_buys_a_token_only_for_its_client_resource_and_scope() {
    let (site, key) = (Site::start("").await, SigningKey::new(Algorithm::RS256));
    let jwks_uri = site.put("/jwks", json!({"keys": [key.jwk()]}));
    site.put("/.well-known/oauth-authorization-server", json!({"issuer": site.url(""), "jwks_uri": jwks_uri}));
    let clients = json!([{"client_id": "public"}, {"client_id": "confidential", "client_secret": Oidc::SECRET}]);
    let login =
        json!({"issuer": site.url(""), "ca": site.ca(), "client_id": "portico", "id_jag": true, "clients": clients});
    let scopes = json!({"read": {"server": "a"}, "write": {"server": "a", "tools": ["write"]}});
    let (gateway, _server) = gateway_with(Gateway::default(), json!({"login": login, "scopes": scopes})).await;
    let metadata = Request::get(&gateway.url("/.well-known/oauth-authorization-server")).send().await.json().await;
    assert_eq!(
        metadata["authorization_grant_profiles_supported"],
        json!(["urn:ietf:params:oauth:grant-profile:id-jag"])
    );

    let usual = json!({
        "iss": site.url(""), "sub": "ann", "aud": gateway.url(""), "client_id": "public", "jti": "1",
        "resource": gateway.url("/servers/a/mcp"), "scope": "read",
    });
    let sign = |changes| key.sign(KIND, merged(usual.clone(), changes));
    let trade = async |assertion: &str, more: &[(&str, &str)]| {
        let grant = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", assertion)];
        App::new(&gateway.url(""), "public").token(&grant, more).await
    };
    for (assertion, error) in [
        (key.sign("JWT", usual.clone()), "invalid_grant"),
        (SigningKey::new(Algorithm::RS256).sign(KIND, usual.clone()), "invalid_grant"),
        (sign(json!({"iss": "https://other.example"})), "invalid_grant"),
        (sign(json!({"aud": [gateway.url(""), "https://other.example"]})), "invalid_grant"),
        (sign(json!({"client_id": "confidential"})), "invalid_grant"),
        (sign(json!({"exp": unix_time() - 1})), "invalid_grant"),
        (sign(json!({"resource": "https://other.example/mcp"})), "invalid_target"),
    ] {
        assert_eq!(trade(&assertion, &[]).await.unwrap_err(), error, "{}", claims_of(&assertion));
    }

    let assertion = sign(json!({}));
    let tokens = trade(&assertion, &[("scope", "read write")]).await.unwrap();
    assert_eq!((&*tokens.scope, &*tokens.refresh), ("read", ""));
    gateway.host_of("/servers/a/mcp", Era::Modern).token(&tokens.access).call("echo", json!({})).await;
    assert_eq!(gateway.list_status(&tokens.access).await, 401);
    assert_eq!(gateway.list_status(&assertion).await, 401);
    assert_eq!(trade(&assertion, &[]).await.unwrap_err(), "invalid_grant");

    let assertion = sign(json!({"client_id": "confidential"}));
    for _ in 0..2 {
        trade(&assertion, &[("client_id", "confidential"), ("client_secret", Oidc::SECRET)]).await.unwrap();
    }
}

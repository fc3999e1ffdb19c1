//! Identity providers: their keys, their outages and the shapes of their tokens.

use super::*;

async fn gateway_trusting(oidc: &Oidc, more: Value) -> (Gateway, Fault) {
    gateway_with(Gateway::default(), json!({"issuers": [merged(json!({"issuer": oidc.url}), more)]})).await
}

#[tokio::test]
async fn a_new_key_works_at_once_and_unknown_ones_cause_one_fetch() {
    let oidc = Oidc::start(json!({})).await;
    let (gateway, _server) = gateway_trusting(&oidc, json!({})).await;
    let token = async || oidc.token("robot", &gateway.url("/mcp")).await;
    let old = token().await;
    assert_eq!(gateway.list_status(&old).await, 200);
    oidc.rotate_key().await;
    assert_eq!(gateway.list_status(&token().await).await, 200);
    assert_eq!(oidc.requests("/jwks").await, 2);

    let unknown = (0..100).map(async |id| {
        gateway.list_status(&with_header(&old, json!({"alg": "RS256", "kid": format!("unknown {id}")}))).await
    });
    assert_eq!(futures_util::future::join_all(unknown).await, [401; 100]);
    assert_eq!(oidc.requests("/jwks").await, 3);
}

#[tokio::test]
async fn cached_keys_outlast_an_outage_and_with_none_it_is_503() {
    let oidc = Oidc::start(json!({})).await;
    let (mut gateway, _server) = gateway_trusting(&oidc, json!({"jwks_url": format!("{}/jwks", oidc.url)})).await;
    let resource = gateway.url("/mcp");
    let [seen, unseen] = [oidc.token("robot", &resource).await, oidc.token("robot", &resource).await];
    assert_eq!(gateway.list_status(&seen).await, 200);
    oidc.set(json!({"down": true})).await;
    gateway.reload(std::fs::read_to_string(gateway.path(Gateway::FILE)).unwrap() + "\n# changed").await;
    assert_eq!(gateway.list_status(&unseen).await, 200);

    gateway.restart().await;
    let reply = list_at(&gateway, "/mcp", &seen).await;
    assert_eq!((reply.status, reply.header("www-authenticate")), (503, None));
    oidc.set(json!({"down": false})).await;
    until("the keys to be fetched", async || gateway.list_status(&seen).await == 200).await;
}

#[tokio::test]
async fn an_issuer_that_calls_itself_otherwise_is_not_trusted() {
    let oidc = Oidc::start(json!({})).await;
    let gateway = Gateway::default();
    let config = json!({"auth": {"issuers": [{"issuer": format!("{}/", oidc.url)}]}, "servers": {}, "tenants": {}});
    let file = gateway.write("slash.yaml", config.to_string());
    let output = run(portico().args(["check", "--connect", "--config"]).arg(file)).await;
    assert!(!output.status.success());
    assert_contains(output.stdout + &output.stderr, "`issuer` must be exactly that");
}

#[tokio::test]
async fn an_opaque_token_is_introspected_and_believed_only_for_a_while() {
    let oidc = Oidc::start(json!({"format": "opaque"})).await;
    let settings = |cache: &str| {
        let introspection = json!({"client_id": "robot", "client_secret": Oidc::SECRET, "cache": cache});
        json!({"user_claim": "client_id", "introspection": introspection})
    };
    let (gateway, _server) = gateway_trusting(&oidc, settings("1h")).await;
    let token = oidc.token("robot", &gateway.url("/mcp")).await;
    for _ in 0..3 {
        assert_eq!(gateway.list_status(&token).await, 200);
    }
    assert_eq!(gateway.list_status("ptk_a-mistyped-key-of-ours").await, 401);
    assert_eq!(oidc.requests("/token/introspection").await, 1);
    assert_eq!(gateway.list_status(&oidc.token("robot", "https://other.example/mcp").await).await, 401);

    let (gateway, _server) = gateway_trusting(&oidc, settings("1s")).await;
    let token = oidc.token("robot", &gateway.url("/mcp")).await;
    assert_eq!(gateway.list_status(&token).await, 200);
    oidc.as_client("robot", "/token/revocation", &[("token", &token)]).send().await;
    until("the revocation to be seen", async || gateway.list_status(&token).await == 401).await;
    oidc.set(json!({"down": true})).await;
    assert_eq!(gateway.list_status(&token).await, 503);
}

/// The tokens follow each vendor's documentation; no vendor's service is run.
#[tokio::test]
async fn each_vendors_token_shape_is_understood() {
    const GUID: &str = "6e74172b-be56-4843-9ff4-e66a39bb12e3";
    let vendors = [
        (
            "https://login.microsoftonline.com/a-tenant/v2.0",
            json!({"audience": GUID, "user_claim": "oid", "scope_prefix": "api://portico/"}),
            json!({"groups": "staff"}),
            json!({"aud": GUID, "oid": "ann", "scp": "other mcp", "groups": ["staff"]}),
        ),
        (
            "https://acme.okta.com/oauth2/default",
            json!({}),
            json!({"groups": "staff"}),
            json!({"sub": "ann", "scp": ["mcp"], "groups": ["staff"]}),
        ),
        (
            "https://keycloak.example/realms/acme",
            json!({}),
            json!({"realm_access.roles": "staff"}),
            json!({"sub": "ann", "aud": ["account", Issuer::AUDIENCE], "scope": "mcp", "realm_access": {"roles": ["staff"]}}),
        ),
        (
            "https://acme.auth0.com/",
            json!({}),
            json!({"https://acme.example/app.roles": "staff"}),
            json!({"sub": "auth0|ann", "scope": "mcp", "https://acme.example/app.roles": ["staff"]}),
        ),
        (
            "https://cognito-idp.eu-west-1.amazonaws.com/a-pool",
            json!({"audience": null, "client_ids": ["an-app"]}),
            json!({"cognito:groups": "staff"}),
            json!({"sub": "ann", "aud": null, "client_id": "an-app", "token_use": "access", "scope": "mcp", "cognito:groups": ["staff"]}),
        ),
        (
            "https://mail.example",
            json!({}),
            json!({"email": "ann@example.com"}),
            json!({"sub": "1", "scope": "mcp", "email": "ann@example.com", "email_verified": true}),
        ),
    ];
    let issuers = vendors.each_ref().map(|(url, ..)| Issuer::named(url));
    let (mut entries, mut tenants) = (Vec::new(), json!({}));
    for (index, (url, settings, matching, _)) in vendors.iter().enumerate() {
        entries.push(merged(issuers[index].entry(), settings.clone()));
        tenants[format!("t{index}")] = json!({"issuer": url, "match": matching, "servers": {"a": "all"}});
    }
    let server = Fault::stdio(json!({}));
    let auth = json!({"issuers": entries, "scopes": {"mcp": {}}});
    let gateway = Gateway::start(json!({"auth": auth, "servers": {"a": server.entry()}, "tenants": tenants})).await;
    let send = async |vendor: usize, changes: Value| {
        list_at(&gateway, "/mcp", &issuers[vendor].token(merged(vendors[vendor].3.clone(), changes))).await
    };
    for (vendor, (url, ..)) in vendors.iter().enumerate() {
        assert_eq!(send(vendor, json!({})).await.status, 200, "{url}");
    }

    let unscoped = send(0, json!({"scp": "other"})).await;
    assert_eq!(unscoped.status, 403);
    assert_contains(unscoped.header("www-authenticate").unwrap(), r#"scope="api://portico/mcp""#);
    let mut overage = send(0, json!({"groups": null, "_claim_names": {"groups": "src1"}})).await;
    assert_eq!(overage.status, 403);
    assert_contains(overage.text().await, "the user is in too many");
    assert_eq!(send(2, json!({"aud": "account"})).await.status, 401);
    assert_eq!(send(4, json!({"token_use": "id"})).await.status, 401);
    assert_eq!(send(4, json!({"client_id": "another-app"})).await.status, 401);
    let bound = issuers[4].token(merged(vendors[4].3.clone(), json!({"aud": "https://other.example"})));
    assert_eq!(gateway.list_status(&bound).await, 401);
    assert_eq!(send(5, json!({"email_verified": false})).await.status, 403);
}

//! Bearer tokens and API keys, and the metadata that leads a host to them.

use jsonwebtoken::{Algorithm, EncodingKey, Header};

use super::signing::SigningKey;
use super::*;

#[tokio::test]
async fn a_bad_token_gets_401_and_the_log_says_why_without_holding_it() {
    let issuer = Issuer::default();
    let (gateway, _server) = gateway_with(Gateway::default(), issuer.auth()).await;
    let token = |claims| issuer.token(merged(json!({"sub": "ann"}), claims));
    let good = token(json!({}));
    let public_key = EncodingKey::from_secret(&std::fs::read(issuer.jwks_file()).unwrap()).unwrap();
    let shared_secret = Header { kid: Some("test".into()), ..Header::new(Algorithm::HS256) };
    let cases = [
        (issuer.token(json!({"sub": "ann", "aud": null})), "has no audience"),
        (token(json!({"aud": ["https://other.example/mcp"]})), "not this gateway"),
        (token(json!({"exp": unix_time() - 1})), "has expired"),
        (issuer.token(json!({"sub": "ann", "exp": null})), "has no expiry"),
        (token(json!({"nbf": unix_time() + 1800})), "not valid yet"),
        (token(json!({"iss": "https://other.example"})), "issuer is not in"),
        (token(json!({"sub": ""})), "no `sub` claim"),
        (token(json!({"cnf": {"jkt": "a thumbprint"}})), "bound to a key"),
        (Issuer::default().token(json!({"sub": "ann"})), "signature"),
        (jsonwebtoken::encode(&shared_secret, &claims_of(&good), &public_key).unwrap(), "not RSA, EC or EdDSA"),
        (with_header(&good, json!({"alg": "none"})), "unsupported algorithm"),
        (with_header(&good, json!({"alg": "RS256", "kid": "test"})), "does not fit its key"),
        (with_header(&good, json!({"alg": "ES256", "typ": "logout+jwt"})), "not an access token"),
        ("not-a-token-of-any-kind".into(), "neither a known API key nor a JWT"),
    ];
    for (token, reason) in &cases {
        let reply = list_at(&gateway, "/mcp", token).await;
        assert_eq!(reply.status, 401, "{reason}");
        assert_contains(reply.header("www-authenticate").unwrap(), r#"error="invalid_token""#);
        audited(&gateway, &["unauthenticated", reason]).await;
        assert_never_printed(&gateway, &[token.rsplit('.').next().unwrap()]);
    }
    assert_eq!(gateway.list_status(&good).await, 200);
    let in_the_query = gateway.host_of(&format!("/mcp?access_token={good}"), Era::Modern);
    assert_eq!(in_the_query.hello().send().await.status, 401);
}

#[tokio::test]
async fn rsa_ec_and_eddsa_keys_verify_only_their_own_issuers_tokens() {
    let gateway = Gateway::default();
    let keys = [Algorithm::RS256, Algorithm::PS384, Algorithm::ES384, Algorithm::EdDSA].map(SigningKey::new);
    let name = |index: usize| format!("https://issuer{index}.example");
    let (mut issuers, mut tenants) = (Vec::new(), json!({}));
    for (index, key) in keys.iter().enumerate() {
        let set = json!({"keys": [{"kty": "unheard-of"}, {"kty": "oct", "k": "c2VjcmV0"}, key.jwk()]});
        let file = gateway.write(&format!("{index}.json"), format!("\u{feff}{set}\r\n"));
        issuers.push(json!({"issuer": name(index), "audience": "us", "jwks_file": file}));
        tenants[format!("t{index}")] = json!({"issuer": name(index), "match": {}, "servers": {"a": "all"}});
    }
    let server = Fault::stdio(json!({}));
    let config = json!({"auth": {"issuers": issuers}, "servers": {"a": server.entry()}, "tenants": tenants});
    let gateway = gateway.serve(config).await;
    for (signer, key) in keys.iter().enumerate() {
        for named in 0..keys.len() {
            let token = key.sign("at+jwt", json!({"iss": name(named), "aud": "us", "sub": "ann"}));
            assert_eq!(gateway.list_status(&token).await, if named == signer { 200 } else { 401 }, "{signer} {named}");
        }
    }
}

#[tokio::test]
async fn a_cached_token_still_keeps_to_its_endpoint_and_its_expiry() {
    let issuer = Issuer::default();
    let auth = json!({"issuers": [merged(issuer.entry(), json!({"audience": null}))]});
    let (gateway, _server) = gateway_with(Gateway::default(), auth).await;
    let token = |path: &str, exp: u64| issuer.token(json!({"sub": "ann", "aud": gateway.url(path), "exp": exp}));
    let [merged, single] = ["/mcp", "/servers/a/mcp"].map(|path| token(path, unix_time() + 3600));
    for _ in 0..2 {
        assert_eq!(list_at(&gateway, "/servers/a/mcp", &merged).await.status, 200);
        assert_eq!(list_at(&gateway, "/servers/a/mcp/", &single).await.status, 200);
        assert_eq!(list_at(&gateway, "/mcp", &single).await.status, 401);
    }
    let brief = eventually("a brief token to be accepted", async || {
        let brief = token("/mcp", unix_time() + 3);
        (gateway.list_status(&brief).await == 200).then_some(brief)
    })
    .await;
    until("its expiry", async || gateway.list_status(&brief).await == 401).await;
}

#[tokio::test]
async fn each_paths_metadata_names_exactly_that_url() {
    let issuer = Issuer::default();
    let (gateway, _server) = gateway_with(Gateway::default(), issuer.auth()).await;
    let location = |path: &str| gateway.url(&format!("/.well-known/oauth-protected-resource{path}"));
    for path in ["/mcp", "/mcp/", "/servers/a/mcp", "/servers/a/mcp/", "/servers/unknown/mcp", "/endpoints/few/mcp"] {
        let refusal = gateway.host_of(path, Era::Modern).hello().send().await;
        let challenge = format!(r#"Bearer resource_metadata="{}""#, location(path));
        assert_eq!((refusal.status, refusal.header("www-authenticate")), (401, Some(&*challenge)));
        let mut reply = Request::get(&location(path)).header("origin", "https://app.example").send().await;
        assert_eq!(reply.header("access-control-allow-origin"), Some("*"));
        let metadata = reply.json().await;
        assert_eq!(metadata["resource"], gateway.url(path));
        assert_eq!(metadata["authorization_servers"], json!([issuer.url]));
    }
    assert_eq!(Request::get(&location("")).send().await.json().await["resource"], gateway.url("/mcp"));
    assert_eq!(Request::get(&location("/other")).send().await.status, 404);
    let preflight = Request::new("OPTIONS", &location("/mcp")).header("origin", "https://app.example").send().await;
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (204, Some("*")));
    let not_ours = Request::get(&gateway.url("/.well-known/oauth-authorization-server"));
    assert_eq!(not_ours.send().await.status, 404);
}

#[tokio::test]
async fn the_key_made_on_first_start_is_private_and_lasts() {
    use std::os::unix::fs::PermissionsExt;
    let server = Fault::stdio(json!({}));
    let mut gateway = Gateway::start(json!({"servers": {"a": server.entry()}})).await;
    let key = gateway.default_key().unwrap();
    assert_eq!(gateway.path("state/api-key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(Host::new(&gateway.url("/mcp"), Era::Modern).hello().send().await.status, 401);
    assert_eq!(gateway.list_status(&format!("{key}x")).await, 401);
    assert_never_printed(&gateway, &[&key]);
    gateway.restart().await;
    let lower_case = gateway.host_of("/mcp", Era::Modern).hello().header("authorization", &format!("bearer  {key}"));
    assert_eq!(lower_case.send().await.status, 200);
}

#[tokio::test]
async fn a_key_works_until_it_expires_or_leaves_the_file() {
    let server = Fault::stdio(json!({}));
    let config = |keys: Value| json!({"auth": {"api_keys": keys}, "servers": {"a": server.entry()}});
    let ann =
        key_entry("ann", json!({"sha256": [sha256("an older key"), sha256(&api_key("ann"))], "expires": "2999-01-01"}));
    let bob = key_entry("bob", json!({"expires": "2020-01-01T10:00:00+02:00"}));
    let gateway = Gateway::start(config(json!([ann, bob]))).await;
    assert_eq!(gateway.list_status("an older key").await, 200);
    assert_eq!(gateway.list_status(&api_key("bob")).await, 401);
    let app = App::register(&gateway.url("")).await;
    let tokens = app.sign_in(Login::Key("an older key"), &[]).await;
    assert_eq!(gateway.list_status(&tokens.access).await, 200);

    gateway.reload(config(json!([key_entry("ann", json!({}))]))).await;
    assert_eq!(gateway.list_status(&api_key("ann")).await, 200);
    assert_eq!(gateway.list_status("an older key").await, 401);
    assert_eq!(gateway.list_status(&tokens.access).await, 401);
    assert_eq!(app.refresh(&tokens.refresh, &[]).await.unwrap_err(), "invalid_grant");
}

#[tokio::test]
async fn with_no_auth_anyone_is_served_and_nothing_is_advertised() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(json!({"auth": "none", "servers": {"a": server.entry()}})).await;
    assert_eq!(gateway.host(Era::Modern).await.tool_names().await, ["a__echo"]);
    assert_eq!(gateway.list_status("left over").await, 200);
    assert_eq!(Request::get(&gateway.url("/.well-known/oauth-protected-resource")).send().await.status, 404);
}

#[tokio::test]
async fn the_callers_token_never_reaches_a_server() {
    let (issuer, server) = (Issuer::default(), Fault::http(json!({"era": "modern"})).await);
    let tenants = json!({"all": {"match": {}, "servers": {"a": "all"}}});
    let gateway =
        Gateway::start(json!({"auth": issuer.auth(), "servers": {"a": server.entry()}, "tenants": tenants})).await;
    let token = issuer.token(json!({"sub": "ann"}));
    let seen = gateway.host_with(&token, Era::Modern).await.facts("a__echo", json!({"inspect": true})).await;
    assert_contains(seen["headers"].to_string(), "mcp-method");
    assert!(!seen.to_string().contains(&token));
}

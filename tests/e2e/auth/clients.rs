//! How a host becomes a client: by registration, by its document, or by the file.

use base64::Engine;
use jsonwebtoken::Algorithm;

use super::signing::SigningKey;
use super::site::Site;
use super::*;

#[tokio::test]
async fn any_port_matches_on_loopback_only_and_an_app_scheme_registers() {
    let (gateway, _server) = keyed_gateway(json!({})).await;
    let (base, key) = (gateway.url(""), api_key("ann"));
    let good =
        ["cursor://anysphere.cursor-mcp/oauth/callback", "https://app.example/back?a=1", "http://localhost:1/back"];
    let mut reply =
        registration(&base, json!({"redirect_uris": [good[0], good[1], good[2], "other-app://back"]})).await;
    let registered = reply.json().await;
    assert_eq!((reply.status, &registered["redirect_uris"]), (201, &json!(good)));
    let app = App::new(&base, registered["client_id"].as_str().unwrap());
    for uri in [good[0], good[1], "http://localhost:50123/back"] {
        let page = Browser::default().sign_in(&app.authorize_url(&[("redirect_uri", uri)]), Login::Key(&key)).await;
        assert!(page.location().starts_with(uri), "{}", page.location());
        app.redeem(&page.answer("code").unwrap(), &[("redirect_uri", uri)]).await.unwrap();
    }
    for uri in [
        "https://app.example:444/back?a=1",
        "https://app.example/back",
        "http://localhost:1/other",
        "other-app://back",
        "",
    ] {
        Browser::default().get(&app.authorize_url(&[("redirect_uri", uri)])).await.assert_stops(400, "redirect_uri");
    }
}

#[tokio::test]
async fn a_registration_is_bounded_and_sends_no_code_to_an_unsafe_place() {
    let (gateway, _server) = keyed_gateway(json!({})).await;
    let error = async |changes| registration(&gateway.url(""), changes).await.json().await["error"].take();
    for uri in
        ["http://app.example/", "javascript:alert(1)", "https://a@app.example/", "https://app.example/#x", "/back"]
    {
        assert_eq!(error(json!({"redirect_uris": [uri]})).await, "invalid_redirect_uri", "{uri}");
    }
    let long = vec![format!("https://app.example/{}", "x".repeat(400)); 8];
    assert_eq!(error(json!({"redirect_uris": long})).await, "invalid_client_metadata");
    assert_eq!(error(json!({"token_endpoint_auth_method": "tls_client_auth"})).await, "invalid_client_metadata");
    assert_eq!(registration(&gateway.url(""), json!({"client_name": "x".repeat(70_000)})).await.status, 413);
}

#[tokio::test]
async fn a_registration_expires_and_can_be_turned_off() {
    let (gateway, _server) = keyed_gateway(json!({"registration_lifetime": "1s"})).await;
    let app = App::register(&gateway.url("")).await;
    until("its expiry", async || Browser::default().get(&app.authorize_url(&[])).await.reply.status == 400).await;
    assert_eq!(app.redeem("a code", &[]).await.unwrap_err(), "invalid_client");

    let (gateway, _server) = keyed_gateway(json!({"registration": false, "documents": {"hosts": []}})).await;
    assert_eq!(registration(&gateway.url(""), json!({})).await.status, 404);
    let metadata = Request::get(&gateway.url("/.well-known/oauth-authorization-server")).send().await.json().await;
    assert_eq!(metadata.get("registration_endpoint"), None);
    assert_eq!(metadata["client_id_metadata_document_supported"], false);
}

#[tokio::test]
async fn a_client_with_a_secret_must_show_it() {
    let secret = "a secret + of 16 characters";
    let preset = json!({"client_id": "preset", "client_secret": secret, "redirect_uris": [REDIRECT]});
    let (gateway, _server) = keyed_gateway(json!({"clients": [preset]})).await;
    let registered = registration(&gateway.url(""), json!({"token_endpoint_auth_method": null})).await.json().await;
    let [id, issued] = ["client_id", "client_secret"].map(|name| registered[name].as_str().unwrap());
    for (id, secret) in [("preset", secret), (id, issued)] {
        let app = App::new(&gateway.url(""), id);
        let code = app.code(Login::Key(&api_key("ann")), &[]).await;
        for wrong in ["", "another secret"] {
            assert_eq!(app.redeem(&code, &[("client_secret", wrong)]).await.unwrap_err(), "invalid_client");
        }
        let tokens = app.redeem(&code, &[("client_secret", secret)]).await.unwrap();
        let basic = format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("{id}:{secret}")));
        let refresh = app.post(
            "/oauth/token",
            &[("grant_type", "refresh_token"), ("refresh_token", &tokens.refresh), ("client_id", "")],
        );
        assert_eq!(refresh.header("authorization", &basic).send().await.status, 200);
    }
}

#[tokio::test]
async fn a_code_redeems_only_for_its_client_verifier_and_redirect() {
    let (gateway, _server) = keyed_gateway(json!({})).await;
    let (app, other) = (App::register(&gateway.url("")).await, App::register(&gateway.url("")).await);
    let code = app.code(Login::Key(&api_key("ann")), &[]).await;
    assert_eq!(other.redeem(&code, &[]).await.unwrap_err(), "invalid_grant");
    assert_eq!(app.redeem(&code, &[("code_verifier", &VERIFIER.repeat(2))]).await.unwrap_err(), "invalid_grant");
    assert_eq!(app.redeem(&code, &[("code_verifier", "")]).await.unwrap_err(), "invalid_request");
    let tokens = app.redeem(&code, &[]).await.unwrap();
    assert_eq!(other.refresh(&tokens.refresh, &[]).await.unwrap_err(), "invalid_grant");
    other.revoke(&tokens.access).await;
    assert_eq!(gateway.list_status(&tokens.access).await, 200);
    for not_for_calls in [&code, &tokens.refresh, &app.id] {
        assert_eq!(gateway.list_status(not_for_calls).await, 401);
    }

    let code = app.code(Login::Key(&api_key("ann")), &[]).await;
    assert_eq!(
        app.redeem(&code, &[("redirect_uri", "http://127.0.0.1:1/callback")]).await.unwrap_err(),
        "invalid_grant"
    );
}

#[tokio::test]
async fn a_document_is_not_fetched_from_a_private_address_that_the_file_does_not_list() {
    let site = Site::start("").await;
    let id = site.put_client("/client.json", json!({}));
    let (gateway, _server) = keyed_gateway(json!({"documents": {"ca": site.ca()}})).await;
    for host in ["127.0.0.1", "localhost", "[::ffff:7f00:1]"] {
        let app = App::new(&gateway.url(""), &id.replace("127.0.0.1", host));
        Browser::default().get(&app.authorize_url(&[])).await.assert_stops(400, "private_hosts");
    }
    assert_eq!(site.log(), "");
}

#[tokio::test]
async fn a_document_must_be_small_direct_and_about_itself() {
    let site = Site::start("location /moved.json { return 302 /target.json; }").await;
    let (gateway, _server) = keyed_gateway(json!({"documents": site.trusted()})).await;
    let good = site.put_client("/client.json", json!({}));
    let ask = async |id: &str| Browser::default().get(&App::new(&gateway.url(""), id).authorize_url(&[])).await;
    for (id, status, words) in [
        (site.put_client("/borrowed.json", json!({"client_id": good})), 400, "own URL"),
        (site.put_client("/secret.json", json!({"client_secret": "x"})), 400, "shared secret"),
        (site.put_client("/elsewhere.json", json!({"redirect_uris": ["https://app.example/"]})), 400, "redirect_uri"),
        (site.put("/page.json", "<html>"), 400, "not a JSON object"),
        (site.url("/moved.json"), 400, "status 302"),
        (site.url("/a/../client.json"), 400, "dot segment"),
        (site.put_client("/large.json", json!({"more": "x".repeat(100_000)})), 503, "metadata document"),
    ] {
        ask(&id).await.assert_stops(status, words);
    }
    let tokens = App::new(&gateway.url(""), &good).sign_in(Login::Key(&api_key("ann")), &[]).await;
    assert_eq!(gateway.list_status(&tokens.access).await, 200);
    assert_eq!([" /client.json", " /target.json"].map(|path| site.log().matches(path).count()), [1, 0]);
}

#[tokio::test]
async fn a_documented_client_with_keys_signs_a_new_assertion_each_time() {
    let (site, key) = (Site::start("").await, SigningKey::new(Algorithm::ES256));
    let (gateway, _server) = keyed_gateway(json!({"documents": site.trusted()})).await;
    let jwks_uri = site.put("/jwks.json", json!({"keys": [key.jwk()]}));
    let id =
        site.put_client("/client.json", json!({"token_endpoint_auth_method": "private_key_jwt", "jwks_uri": jwks_uri}));
    let app = App::new(&gateway.url(""), &id);
    let code = app.code(Login::Key(&api_key("ann")), &[]).await;
    let claims = json!({"iss": id, "sub": id, "aud": gateway.url("/oauth/token"), "jti": "1"});
    let for_another = key.sign("JWT", merged(claims.clone(), json!({"aud": "https://other.example"})));
    for bad in [String::new(), for_another, SigningKey::new(Algorithm::ES256).sign("JWT", claims.clone())] {
        assert_eq!(app.redeem(&code, &[("client_assertion", &bad)]).await.unwrap_err(), "invalid_client");
    }
    let assertion = [("client_assertion", &*key.sign("JWT", claims))];
    let tokens = app.redeem(&code, &assertion).await.unwrap();
    assert_eq!(app.refresh(&tokens.refresh, &assertion).await.unwrap_err(), "invalid_client");
}

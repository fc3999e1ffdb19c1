//! The consent page and the trip to the provider: nobody gets a code that the user did not approve.

use super::*;

const ALLOW: &[(&str, &str)] = &[("decision", "allow")];

#[tokio::test]
async fn the_page_shows_where_the_code_goes_as_text_and_cannot_be_framed() {
    let (gateway, _server) = keyed_gateway(json!({})).await;
    let uri = "https://app.example/back?<b>";
    let metadata = json!({"client_name": "<script>alert(1)</script>\u{202e}", "redirect_uris": [uri]});
    let app = App::register_with(&gateway.url(""), metadata).await;
    let page = Browser::default().get(&app.authorize_url(&[("redirect_uri", uri)])).await;
    page.assert_stops(200, "<strong>app.example</strong>");
    assert_contains(&page.html, "alert(1)");
    assert!(!["<script", "<b>", "\u{202e}"].iter().any(|markup| page.html.contains(markup)));
    assert_eq!(page.reply.header("x-frame-options"), Some("DENY"));
    for rule in ["default-src 'none'", "frame-ancestors 'none'"] {
        assert_contains(page.reply.header("content-security-policy").unwrap(), rule);
    }
}

#[tokio::test]
async fn consent_counts_only_from_the_browser_and_page_that_it_was_asked_in() {
    let org = Organisation::start(json!({}), json!({})).await;
    let url = org.app().await.authorize_url(&[]);
    let (mut own, mut other) = (Browser::default(), Browser::default());
    let page = own.get(&url).await;
    other.submit(&page, ALLOW).await.assert_stops(400, "another browser");
    other.get(&url).await;
    other.submit(&page, ALLOW).await.assert_stops(400, "another browser");
    let (action, form) = page.form(ALLOW);
    own.send(&action, form.header("sec-fetch-site", "same-site")).await.assert_stops(400, "another browser");

    let denied = own.submit(&page, &[("decision", "deny")]).await;
    assert_eq!(
        [denied.answer("error"), denied.answer("iss")],
        [Some("access_denied".into()), Some(org.gateway.url(""))]
    );
    assert!(own.cookies.keys().eq(["portico-form"]), "no state is set without consent");
    assert_eq!(org.oidc.requests("/auth").await, 0);
}

#[tokio::test]
async fn the_providers_answer_counts_once_and_only_in_the_browser_that_consented() {
    let org = Organisation::start(json!({}), json!({})).await;
    let url = org.app().await.authorize_url(&[]);
    let mut own = Browser::default();
    let page = own.get(&url).await;
    let callback = org.oidc.sign_in(&own.submit(&page, ALLOW).await.location(), "ann").await;

    Browser::default().get(&callback).await.assert_stops(400, "another browser");
    own.clone().get(&callback.replace("state=", "other=")).await.assert_stops(400, "another browser");
    for mixed_up in [callback.replace("iss=", "iss=x"), callback.replace("iss=", "other=")] {
        own.clone().get(&mixed_up).await.assert_stops(403, "not from the gateway");
    }
    assert_eq!(org.oidc.requests("/token").await, 0);

    let mut copy = own.clone();
    assert!(own.get(&callback).await.answer("code").is_some());
    copy.get(&callback).await.assert_stops(400, "expired");
    // One client's approval is not another's.
    own.get(&org.app().await.authorize_url(&[])).await.assert_stops(200, "Allow");
}

#[tokio::test]
async fn a_bad_request_goes_back_to_the_client_but_never_unasked_to_a_strangers_site() {
    let (gateway, _server) = keyed_gateway(json!({})).await;
    let app = App::register(&gateway.url("")).await;
    for (change, error) in [
        (("code_challenge", ""), "invalid_request"),
        (("code_challenge_method", "plain"), "invalid_request"),
        (("response_type", "token"), "unsupported_response_type"),
        (("resource", "https://other.example/mcp"), "invalid_target"),
    ] {
        let page = Browser::default().get(&app.authorize_url(&[change])).await;
        assert_eq!([page.answer("error"), page.answer("state")], [Some(error.into()), Some("a state".into())]);
    }
    let twice = app.authorize_url(&[]) + "&redirect_uri=https://app.example/";
    Browser::default().get(&twice).await.assert_stops(400, "two values");
    Browser::default().get(&app.authorize_url(&[("client_id", "unknown")])).await.assert_stops(400, "not registered");

    let stranger = App::register_with(&gateway.url(""), json!({"redirect_uris": ["https://app.example/"]})).await;
    let url = stranger.authorize_url(&[("redirect_uri", ""), ("code_challenge", "")]);
    Browser::default().get(&url).await.assert_stops(400, "Return to app.example");
}

#[tokio::test]
async fn a_user_in_no_tenant_is_told_so_and_sign_ins_are_audited_without_secrets() {
    let org = Organisation::start(json!({}), json!({})).await;
    let app = org.app().await;
    Browser::default().sign_in(&app.authorize_url(&[]), org.user("eve")).await.assert_stops(403, "tenant");
    let refused = org.gateway.wait_for_audit(|line| line["event"] == "sign_in_refused").await;
    assert_eq!(refused["user"], "eve");
    assert!(refused["claims"].as_str().unwrap().split(' ').any(|name| name == "org"), "{refused}");
    let code = app.code(org.user("ann"), &[]).await;
    let tokens = app.redeem(&code, &[]).await.unwrap();
    app.revoke(&tokens.refresh).await;
    audited(&org.gateway, &["\"sign_in\"", "\"ann\"", "\"acme\"", "Test app", "127.0.0.1"]).await;
    audited(&org.gateway, &["sign_out", "\"ann\"", "revoked by the client"]).await;
    assert_never_printed(&org.gateway, &[&code, &tokens.access, &tokens.refresh, Oidc::SECRET]);
}

#[tokio::test]
async fn a_wrong_key_can_be_corrected_and_is_never_shown() {
    let (gateway, _server) = keyed_gateway(json!({})).await;
    let mut browser = Browser::default();
    let url = App::register(&gateway.url("")).await.authorize_url(&[]);
    let page = browser.sign_in(&url, Login::Key("a-mistyped-key")).await;
    page.assert_stops(403, "not known");
    assert!(!page.html.contains("a-mistyped-key"));
    let pasted = format!(" {}\n", api_key("ann"));
    assert!(browser.submit(&page, &[ALLOW[0], ("key", &pasted)]).await.answer("code").is_some());
    audited(&gateway, &["sign_in_refused"]).await;
    assert_never_printed(&gateway, &["a-mistyped-key", &api_key("ann")]);
}

#[tokio::test]
async fn over_https_cookies_are_bound_to_the_host() {
    let gateway = Gateway::start(json!({"public_url": "https://mcp.example.com", "servers": {}})).await;
    let request = Request::get(&gateway.url("/oauth/sign-in?return_to=/")).header("host", "mcp.example.com");
    let reply = request.send().await;
    for part in ["__Host-", "; Secure", "; HttpOnly", "; SameSite=Lax", "; Path=/"] {
        assert_contains(reply.header("set-cookie").unwrap(), part);
    }
}

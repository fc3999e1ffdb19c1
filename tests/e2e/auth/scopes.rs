//! Scopes hold a client back until the user grants more.

use super::*;

#[tokio::test]
async fn a_tool_that_needs_a_scope_asks_for_it_and_works_after_a_step_up() {
    let scopes = json!({
        "mcp": {},
        "write": {"server": "a", "tools": ["wri*"], "description": "Change things"},
        "b": {"server": "b"},
        "everything": {"includes": ["write", "b"]},
    });
    let keys = json!([key_entry("ci", json!({"tenant": "acme"}))]);
    let org = Organisation::start(json!({}), json!({"scopes": scopes, "api_keys": keys})).await;
    let first = org.gateway.host_of("/mcp", Era::Modern).hello().send().await;
    assert_contains(first.header("www-authenticate").unwrap(), r#"scope="mcp""#);
    let metadata = Request::get(&org.gateway.url("/.well-known/oauth-protected-resource")).send().await.json().await;
    assert_eq!(metadata["scopes_supported"], json!(["mcp"]));

    let app = org.app().await;
    let least = app.sign_in(org.user("bob"), &[]).await;
    let widened = app.refresh(&least.refresh, &[("scope", "mcp write")]).await.unwrap();
    assert_eq!(widened.scope, "mcp");
    for era in ERAS {
        let host = org.gateway.host_with(&widened.access, era).await;
        host.call("a__echo", json!({})).await;
        let refusal = host.call_request("a__write", json!({})).send().await;
        assert_eq!(refusal.status, 403);
        for part in [r#"error="insufficient_scope""#, r#"scope="mcp write""#, "resource_metadata="] {
            assert_contains(refusal.header("www-authenticate").unwrap(), part);
        }
        // No scope would give Bob this server, so he is not sent to ask for one.
        assert_eq!(host.call_request("b__echo", json!({})).send().await.status, 200);
    }

    Browser::default().get(&app.authorize_url(&[("scope", "write")])).await.assert_stops(200, "Change things");
    let [exact, broad] = [[("scope", "mcp write")], [("scope", "everything")]];
    for token in [
        app.sign_in(org.user("bob"), &exact).await.access,
        app.sign_in(org.user("bob"), &broad).await.access,
        api_key("ci"),
    ] {
        org.gateway.host_with(&token, Era::Modern).await.call("a__write", json!({})).await;
    }
}

//! Every page in headless Chromium, by keyboard alone, with HTML wherever a server or a caller can put text.

use super::*;

fn html(place: &str) -> String {
    format!(r#"'"></textarea><img src=x onerror=alert(1)><script>{place}</script>"#)
}

/// Returns each page's text by its name.
async fn tour(user: &str) -> Value {
    let schema = json!({"type": "object", "properties": {html("parameter"): {"description": html("help")}}, "required": [html("parameter")]});
    let tools =
        json!([{"name": html("name"), "description": html("description"), "inputSchema": schema}, "echo", "hidden"]);
    let a = Fault::stdio(json!({"tools": tools}));
    let b = Fault::stdio(json!({"start": {"stderr": html("stderr"), "exit": 1}}));
    let mut config = organisation(&a, &b);
    config["auth"]["api_keys"]
        .as_array_mut()
        .unwrap()
        .push(key_entry("mallory", json!({"name": html("user"), "tenant": "acme"})));
    let gateway = Gateway::start(config).await;
    gateway.wait_for_server("b", |status| status["stderr"].is_string()).await;

    let app = App::register_with(&gateway.url(""), json!({"client_name": html("client")})).await;
    app.sign_in(Login::Key(&api_key(user)), &[]).await;
    let mallory = gateway.user("mallory", Era::Modern).await;
    mallory.call("a__echo", json!({"text": "hi"})).await;
    mallory.rpc("tools/call", json!({"name": html("unknown")})).await;

    let screenshots = format!("{}/console/{user}", env!("CARGO_TARGET_TMPDIR"));
    let options = json!({
        "chromium": part("chromium"),
        "url": gateway.url("/console"),
        "key": api_key(user),
        "tool": "onerror",
        "arguments": json!({"text": html("result")}).to_string(),
        "screenshots": screenshots,
    });
    let printed = run_ok(part_command("node").arg(fixture("console/tour.ts")).arg(options.to_string())).await;
    let mut tour: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(tour["faults"], json!([]));
    assert_eq!(a.calls().len(), 2);

    let pages = tour["pages"].take();
    assert_shows(&pages, "Servers", &["a__echo", &html("description"), "99 left"]);
    assert_shows(&pages, "Tool", &[&html("parameter"), &html("help"), "Result ok", &html("result")]);
    assert_shows(&pages, "Connect", &[&format!("claude mcp add --transport http portico {}", gateway.url("/mcp"))]);
    assert_shows(&pages, "Account", &[&html("client")]);
    pages
}

#[track_caller]
fn assert_shows(pages: &Value, page: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert_contains(pages[page].as_str().unwrap(), text));
}

#[tokio::test]
async fn a_user_goes_through_every_page() {
    let pages = tour("bob").await;
    assert!(pages.as_object().unwrap().keys().eq(["Tool", "Servers", "Connect", "Account"]));
    assert!(!pages.to_string().contains("hidden"));
}

#[tokio::test]
async fn an_administrator_goes_through_every_page() {
    let pages = tour("ann").await;
    assert_shows(&pages, "Health", &["down", &html("stderr"), &format!("{} of acme", html("user"))]);
    assert_shows(&pages, "Usage", &["Calls3", "Refused1", "acme", "a / echo", &html("name")]);
    assert_shows(&pages, "Activity", &["Portico console", "not_found", &html("unknown"), &html("user")]);
    assert_shows(&pages, "Users", &["you", &html("user")]);
    assert_shows(&pages, "Explain", &["administrator admins.match", "tenants.acme.servers.a", "not granted"]);
}

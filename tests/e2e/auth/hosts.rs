//! Official clients that are given only the URL sign in through Chromium; and the official conformance scenarios.

use super::site::Site;
use super::*;
use crate::protocol::{Sdk, SdkHost};

/// Takes the sign-in that `line` asks for through a real browser, and gives the text of the consent page.
async fn sign_in_with_chromium(host: &mut SdkHost, line: &Value, redirect_uri: &str, person: Value) -> String {
    let url = line["authorize"].as_str().unwrap_or_else(|| panic!("no sign-in was asked for: {line}"));
    let options = merged(person, json!({"chromium": part("chromium"), "url": url, "redirect_uri": redirect_uri}));
    let printed = run_ok(part_command("node").arg(fixture("signin/browser.ts")).arg(options.to_string())).await;
    let visit: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(visit["violations"], json!([]));
    let outcome = host.finish_sign_in(visit["callback"].as_str().unwrap()).await;
    assert!(outcome.get("result").is_some(), "{outcome}");
    visit["text"].as_str().unwrap().into()
}

fn redirect_uri() -> String {
    format!("http://127.0.0.1:{}/callback", free_port())
}

async fn signs_in_calls_refreshes_and_is_revoked(sdk: Sdk, era: Era, by_document: bool) {
    let site = Site::start("").await;
    let login = json!({"documents": site.trusted(), "registration": !by_document, "access_token_lifetime": "20s"});
    let org = Organisation::start(login, json!({})).await;
    let (redirect_uri, document) = (redirect_uri(), by_document.then(|| site.put_client("/client.json", json!({}))));
    let sign_in = merged(json!({"redirect_uri": redirect_uri}), json!({"client_metadata_url": document}));
    let mut host = SdkHost::start(sdk, era, &org.gateway.url("/mcp"), json!({"sign_in": sign_in}));

    let line = host.step("connect", json!({})).await;
    let consent = sign_in_with_chromium(&mut host, &line, &redirect_uri, json!({"user": "bob"})).await;
    assert_contains(&consent, &redirect_uri);
    assert_contains(&consent, if by_document { "Documented app" } else { "host" });
    assert_eq!(host.tool_names().await, ["a__echo", "a__write"]);
    until("the host to refresh", async || {
        assert_eq!(text_of(&host.call("a__echo", json!({"text": "hi"})).await), "hi");
        org.oidc.requests("/token").await > 1
    })
    .await;

    revoke::revoke_known(&org.gateway, &["--user", "bob"]).await;
    audited(&org.gateway, &["cut_off"]).await;
    let refused = host.step("tools/call", json!({"name": "a__echo", "arguments": {}})).await;
    assert!(refused.get("authorize").is_some(), "{refused}");
}

#[tokio::test]
async fn the_typescript_client_signs_in_by_registration() {
    signs_in_calls_refreshes_and_is_revoked(Sdk::TypeScript, Era::Legacy, false).await;
}

#[tokio::test]
async fn the_typescript_client_signs_in_by_metadata_document() {
    signs_in_calls_refreshes_and_is_revoked(Sdk::TypeScript, Era::Modern, true).await;
}

#[tokio::test]
async fn the_python_client_signs_in_by_registration() {
    signs_in_calls_refreshes_and_is_revoked(Sdk::Python, Era::Modern, false).await;
}

#[tokio::test]
async fn the_python_client_signs_in_by_metadata_document() {
    signs_in_calls_refreshes_and_is_revoked(Sdk::Python, Era::Legacy, true).await;
}

#[tokio::test]
async fn behind_a_public_tunnel_a_client_signs_in_by_key_and_calls_a_local_server() {
    let gateway = Gateway::default();
    let forward = format!("location / {{ proxy_pass {}; proxy_set_header Host $http_host; }}", gateway.url(""));
    let tunnel = Site::start(&forward).await;
    let gateway = gateway.serve_arguments(&["--public-url", &tunnel.url(""), "--", "mcp-server-everything"]).await;
    let redirect_uri = redirect_uri();
    let options = json!({"sign_in": {"redirect_uri": redirect_uri}, "ca": tunnel.ca()});
    let mut host = SdkHost::start(Sdk::TypeScript, Era::Modern, &tunnel.url("/mcp"), options);
    let line = host.step("connect", json!({})).await;
    sign_in_with_chromium(&mut host, &line, &redirect_uri, json!({"key": gateway.default_key()})).await;
    assert_contains(text_of(&host.call("echo", json!({"message": "from afar"})).await), "from afar");
}

#[tokio::test]
async fn the_conformance_suites_authorization_server_scenarios_all_pass() {
    let org =
        Organisation::start(json!({"clients": [{"client_id": "suite", "redirect_uris": [REDIRECT]}]}), json!({})).await;
    let (base, port, results) = (org.gateway.url(""), free_port(), org.gateway.path("results"));
    let mut command = part_command("conformance");
    command.args(["authorization", "--url", &base, "--client-id", "suite", "--port", &port.to_string()]);
    let suite = Process::spawn(command.arg("--output-dir").arg(&results));
    let endpoint = format!("{base}/oauth/authorize?");
    let url = format!("{endpoint}{}", suite.wait_for(&endpoint).await);
    wait_for_port(&suite, port).await;
    Request::get(&Browser::default().sign_in(&url, org.user("ann")).await.location()).send().await;
    assert!(suite.finish().await.status.success());

    let mut passed = Vec::new();
    for scenario in std::fs::read_dir(results).unwrap() {
        let checks = std::fs::read(scenario.unwrap().path().join("checks.json")).unwrap();
        for check in serde_json::from_slice::<Vec<Value>>(&checks).unwrap() {
            assert_eq!(check["status"], "SUCCESS", "{check}");
            passed.push(check["id"].as_str().unwrap().to_owned());
        }
    }
    passed.sort();
    assert_eq!(
        passed,
        ["authorization-code-grant", "authorization-server-metadata", "authorization-server-metadata-cimd"]
    );
}

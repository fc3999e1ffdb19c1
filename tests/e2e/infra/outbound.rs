//! Reaching servers over HTTPS, over HTTP/2 and through a proxy.

use futures_util::future::join_all;
use tempfile::TempDir;

use crate::harness::*;

/// Leads to this machine without being a loopback name, for which no proxy is ever used.
const NOT_LOOPBACK: &str = "0.0.0.0";

/// nginx in front of `server`, with a certificate for `host`. It reports how each request came.
async fn https(server: &Fault, authority: &Authority, host: &str, listen: &str, directives: &str) -> (Nginx, String) {
    let (port, (cert, key), target) = (free_port(), authority.issue_files(&[host]), server.url());
    let block = format!(
        "server {{ listen 127.0.0.1:{port} ssl {listen}; ssl_certificate {cert}; ssl_certificate_key {key}; {directives}
           location / {{ proxy_pass {target}; proxy_buffering off; proxy_set_header X-Via \"$server_protocol $connection\"; }} }}"
    );
    (Nginx::start(port, &block).await, format!("https://{host}:{port}/"))
}

async fn serve(gateway: Gateway, servers: Value) -> (Gateway, Host) {
    let gateway = gateway.serve(json!({"auth": api_keys(&["ann"]), "servers": servers})).await;
    let ann = gateway.user("ann", Era::Modern).await;
    (gateway, ann)
}

async fn last_error(gateway: &Gateway, server: &str) -> String {
    gateway.wait_for_server(server, |status| status["last_error"].is_string()).await["last_error"].to_string()
}

#[tokio::test]
async fn a_private_ca_and_a_client_certificate_are_used_and_needed() {
    let (server, authority) = (Fault::http(json!({"era": "modern"})).await, Authority::default());
    let (ca, (cert, key)) = (authority.path("ca"), authority.issue_files(&["client"]));
    let verify = format!("ssl_verify_client on; ssl_client_certificate {ca};");
    let (_nginx, url) = https(&server, &authority, "127.0.0.1", "", &verify).await;
    let tls = json!({"ca": ca, "cert": cert, "key": key});
    let servers = json!({
        "good": {"url": url, "tls": tls},
        "anonymous": {"url": url, "tls": {"ca": ca}},
        "untrusted": {"url": url},
        "misnamed": {"url": url.replace("127.0.0.1", "localhost"), "tls": tls},
    });
    let (gateway, ann) = serve(Gateway::default(), servers).await;
    assert_eq!(text_of(&ann.call("good__echo", json!({"text": "hi"})).await), "hi");
    assert_eq!(ann.tool_names().await, ["good__echo"]);
    assert_contains(last_error(&gateway, "anonymous").await, "400");
    assert_contains(last_error(&gateway, "untrusted").await, "UnknownIssuer");
    assert_contains(last_error(&gateway, "misnamed").await, "not valid for name");
}

#[tokio::test]
async fn http2_is_multiplexed_and_loses_no_call_when_the_server_retires_a_connection() {
    let (server, authority) = (Fault::http(json!({"era": "modern"})).await, Authority::default());
    let (_nginx, url) = https(&server, &authority, "127.0.0.1", "http2", "keepalive_requests 25;").await;
    let system_roots = Gateway::default().env("SSL_CERT_FILE", authority.path("ca"));
    let (_gateway, ann) = serve(system_roots, json!({"s": {"url": url}})).await;
    for _ in 0..10 {
        join_all((0..10).map(|_| ann.call("s__echo", json!({"text": "hi"})))).await;
    }
    let mut routes: Vec<_> = server.calls().iter().map(|call| call["headers"]["x-via"].to_string()).collect();
    assert_eq!(routes.len(), 100);
    routes.sort();
    routes.dedup();
    assert!((4..=8).contains(&routes.len()) && routes.iter().all(|route| route.contains("HTTP/2")), "{routes:?}");
}

#[tokio::test]
async fn calls_beyond_the_stream_limit_of_http2_do_not_wait() {
    let (server, authority) = (Fault::http(json!({"era": "modern"})).await, Authority::default());
    let (_nginx, url) = https(&server, &authority, "127.0.0.1", "http2", "http2_max_concurrent_streams 3;").await;
    let (_gateway, ann) =
        serve(Gateway::default(), json!({"s": {"url": url, "tls": {"ca": authority.path("ca")}}})).await;
    let calls = join_all((0..12).map(|_| ann.call("s__echo", json!({"gate": "all"}))));
    tokio::join!(calls, async {
        server.wait_for("tools/call", 12).await;
        server.open_gate("all");
    });
    assert_eq!(server.calls().len(), 12);
}

#[tokio::test]
async fn the_proxy_variables_are_followed_except_for_loopback_and_no_proxy() {
    let (server, authority, folder) =
        (Fault::http(json!({"era": "modern"})).await, Authority::default(), TempDir::new().unwrap());
    let (_nginx, secure) = https(&server, &authority, NOT_LOOPBACK, "", "").await;
    let (port, settings) = (free_port(), folder.path().join("proxy.conf"));
    std::fs::write(&settings, format!("Port {port}\nListen 127.0.0.1\nBasicAuth ann hunter2\n")).unwrap();
    let proxy = Process::spawn(part_command("tinyproxy").args(["-d", "-c"]).arg(&settings));
    wait_for_port(&proxy, port).await;
    let servers = json!({
        "secure": {"url": secure, "tls": {"ca": authority.path("ca")}},
        "plain": {"url": server.url().replace("127.0.0.1", NOT_LOOPBACK)},
        "local": server.entry(),
    });
    let behind = async |password: &str, exempt: &str| {
        let url = format!("http://ann:{password}@127.0.0.1:{port}");
        serve(
            Gateway::default().env("HTTP_PROXY", &url).env("HTTPS_PROXY", &url).env("NO_PROXY", exempt),
            servers.clone(),
        )
        .await
    };

    let (_gateway, ann) = behind("hunter2", "").await;
    let headers = async |tool| ann.facts(tool, json!({"inspect": true})).await["headers"].to_string();
    assert_contains(headers("plain__echo").await, "tinyproxy");
    assert!(!headers("local__echo").await.contains("tinyproxy"));
    assert!(!headers("secure__echo").await.contains("proxy-authorization"));

    let (gateway, ann) = behind("hunter3", "").await;
    assert_eq!(ann.tool_names().await, ["local__echo"]);
    assert_contains(last_error(&gateway, "secure").await, "the proxy opened no tunnel");
    assert!(!gateway.log().contains("hunter3"));

    assert_eq!(behind("hunter3", NOT_LOOPBACK).await.1.tool_names().await.len(), 3);
}

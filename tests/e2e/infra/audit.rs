//! The audit log: what its lines hold, where they go, and what happens when they cannot.

use std::io::Read;
use std::path::Path;

use super::{file, is_served};
use crate::harness::*;

fn lines_of(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn served(lines: &[Value]) -> usize {
    lines.iter().filter(|line| line["tool"] == "echo" && line["outcome"] == "ok").count()
}

fn padded() -> Value {
    json!({"padding": "x".repeat(8000)})
}

#[tokio::test]
async fn a_line_names_the_caller_and_the_call_and_holds_more_only_when_asked() {
    let (server, issuer) = (Fault::stdio(json!({})), Issuer::default());
    let tenants = json!({"acme": {"match": {"org": "acme"}, "servers": {"s": "all"}}});
    let config = file(&server, json!({"auth": issuer.auth(), "tenants": tenants, "trusted_proxies": ["127.0.0.1"]}));
    let gateway = Gateway::start(&config).await;
    let token = issuer.token(json!({"sub": "ann\n\"", "org": "acme", "client_id": "app", "home": {"city": "Oslo"}}));
    let ann = gateway.host_of("/mcp", Era::Modern).token(&token).header("x-forwarded-for", "203.0.113.9");
    ann.call("s__echo", json!({"text": "private"})).await;
    let line = gateway.wait_for_audit(|line| line["tool"] == "echo").await;
    let expected = json!({
        "v": 1, "event": "call", "tenant": "acme", "user": "ann\n\"", "issuer": issuer.url, "client": "app",
        "address": "203.0.113.9", "endpoint": "/mcp", "method": "tools/call", "server": "s", "outcome": "ok",
    });
    assert_eq!(merged(line.clone(), expected), line);
    assert!(line["duration_ms"].as_f64().unwrap() > 0.0 && line["time"].as_str().unwrap().ends_with('Z'));
    for hidden in ["private", "Oslo", &token] {
        assert!(!gateway.process().stdout().contains(hidden));
    }

    gateway.reload(merged(config, json!({"audit": {"arguments": true, "claims": ["home.city", "absent"]}}))).await;
    ann.call("s__echo", json!({"text": "shown"})).await;
    let line = gateway.wait_for_audit(|line| line["arguments"] == json!({"text": "shown"})).await;
    assert_eq!(line["claims"], json!({"home.city": "Oslo"}));
}

#[tokio::test]
async fn refusals_get_lines_of_a_bounded_length() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(file(&server, json!({}))).await;
    gateway.host_of("/mcp", Era::Modern).token("a-wrong-key").call_request("s__echo", json!({})).send().await;
    let line = gateway.wait_for_audit(|line| line["outcome"] == "unauthenticated").await;
    assert!(line["reason"].is_string() && line["address"] == "127.0.0.1" && !line.to_string().contains("a-wrong-key"));
    gateway.user("ann", Era::Legacy).await.rpc("tools/call", json!({"name": "é".repeat(100_000)})).await;
    let line = gateway.wait_for_audit(|line| line["outcome"] == "not_found").await;
    assert!(line["user"] == "ann" && line.to_string().len() < 4096, "{line}");
    for padding in [0, 2000] {
        let uri = format!("db://ann:hunter2@host/{padding}?token=hunter2{}", "x".repeat(padding));
        gateway.user("ann", Era::Legacy).await.rpc("resources/read", json!({"uri": uri})).await;
        let line = gateway.wait_for_audit(|line| line["resource"] == format!("db://host/{padding}")).await;
        assert!(!line.to_string().contains("hunter2"), "{line}");
    }
}

#[tokio::test]
async fn the_file_is_rotated_between_lines_and_mended_after_a_crash() {
    let (server, gateway) = (Fault::stdio(json!({})), Gateway::default());
    gateway.write("audit.log", "{\"cut\": \"short\"}");
    let audit = json!({"file": "audit.log", "rotate_at": "64KiB", "keep": 2, "arguments": true});
    let gateway = gateway.serve(file(&server, json!({"audit": audit}))).await;
    assert_eq!(
        std::fs::read_to_string(gateway.path("audit.log")).unwrap().lines().next(),
        Some("{\"cut\": \"short\"}")
    );
    let ann = gateway.user("ann", Era::Modern).await;
    for number in 0..40 {
        ann.call("s__echo", merged(padded(), json!({"number": number}))).await;
    }
    assert_eq!(gateway.stop().await.stdout, "");
    let files =
        ["audit.log.2", "audit.log.1", "audit.log"].map(|name| std::fs::read_to_string(gateway.path(name)).unwrap());
    assert!(files.iter().all(|text| text.len() <= 64 << 10) && !gateway.path("audit.log.3").exists());
    let numbers: Vec<_> =
        lines_of(&files.concat()).iter().filter_map(|line| line["arguments"]["number"].as_u64()).collect();
    assert_eq!(numbers, (numbers[0]..40).collect::<Vec<_>>());

    let nowhere = file(&server, json!({"audit": {"file": "missing/audit.log"}}));
    assert_contains(Gateway::default().refusal(nowhere).await, "cannot open `audit.file`");
}

/// A gateway whose standard output is a pipe that nobody reads.
async fn unread(server: &Fault, when_blocked: &str) -> (Gateway, Host) {
    let mut gateway = Gateway::default();
    run_ok(part_command("mkfifo").arg(gateway.path("pipe"))).await;
    gateway.program.splice(..0, ["sh", "-c", "exec \"$@\" 1<>pipe", "sh"].map(Into::into));
    let audit = json!({"buffer": "64KiB", "arguments": true, "when_blocked": when_blocked});
    let gateway = gateway.serve(file(server, json!({"audit": audit}))).await;
    let ann = gateway.user("ann", Era::Modern).await;
    (gateway, ann)
}

/// A gateway that has served 50 calls, and dropped the lines that it had no room for.
async fn dropping_lines(server: &Fault) -> Gateway {
    let (gateway, ann) = unread(server, "drop").await;
    for _ in 0..50 {
        ann.call("s__echo", padded()).await;
    }
    gateway
}

/// Reads the pipe until the gateway ends.
fn drain(pipe: &Path) -> std::thread::JoinHandle<Vec<Value>> {
    let (mut pipe, mut text) = (std::fs::File::open(pipe).unwrap(), String::new());
    std::thread::spawn(move || pipe.read_to_string(&mut text).map(|_| lines_of(&text)).unwrap())
}

#[tokio::test]
async fn a_blocked_log_stops_calls_until_it_drains_and_loses_no_line() {
    let server = Fault::stdio(json!({}));
    let (gateway, ann) = unread(&server, "refuse").await;
    let attempt = async || Some(ann.call_request("s__echo", padded()).send().await.result().await);
    let refusal = eventually("a refusal", async || attempt().await.filter(|result| result["isError"] == true)).await;
    assert_contains(text_of(&refusal), "`audit.buffer` is full");
    until("the gauge", async || {
        attempt().await;
        gateway.metric("portico_audit_blocked", &[]).await == 1.0
    })
    .await;
    let reader = drain(&gateway.path("pipe"));
    until("calls to be served again", async || is_served(&ann).await).await;
    gateway.stop().await;
    let lines = reader.join().unwrap();
    assert_eq!(served(&lines), server.calls().len());
    assert!(lines.iter().any(|line| line["outcome"] == "overloaded"));
}

#[tokio::test]
async fn dropped_lines_are_counted_in_the_log_itself() {
    let server = Fault::stdio(json!({}));
    let gateway = dropping_lines(&server).await;
    assert!(gateway.metric("portico_audit_dropped_total", &[]).await > 0.0);
    let reader = drain(&gateway.path("pipe"));
    assert_contains(gateway.stop().await.stderr, "lines are being dropped");
    let lines = reader.join().unwrap();
    let dropped: u64 =
        lines.iter().filter(|line| line["event"] == "audit_gap").filter_map(|line| line["dropped"].as_u64()).sum();
    assert_eq!(served(&lines) + dropped as usize, 50);
}

#[tokio::test]
async fn a_blocked_log_does_not_prevent_the_stop_and_says_what_is_lost() {
    let server = Fault::stdio(json!({}));
    let gateway = dropping_lines(&server).await;
    assert_contains(gateway.stop().await.stderr, "stopping with audit lines that could not be written");
}

#[tokio::test]
async fn a_notification_that_reaches_a_server_gets_a_line_and_counts_as_a_call_in_flight() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(file(&server, json!({"limits": {"calls_per_user": 1}}))).await;
    let ann = gateway.host_of("/servers/s/mcp", Era::Legacy).token(&api_key("ann")).connect().await;
    ann.notify("notifications/custom", json!({})).await;
    let line = gateway.wait_for_audit(|line| line["method"] == "notifications/custom").await;
    assert_eq!(merged(line.clone(), json!({"user": "ann", "server": "s", "outcome": "ok"})), line);

    let _held = ann.call_request("echo", json!({"progress": 1, "gate": "never"})).send().await;
    ann.notify("notifications/custom", json!({})).await;
    gateway.wait_for_audit(|line| line["method"] == "notifications/custom" && line["outcome"] == "overloaded").await;
    assert_eq!(server.received("notifications/custom").len(), 1);
}

#[tokio::test]
async fn each_subscription_gets_a_line_whether_it_is_granted_or_not() {
    let server = Fault::stdio(json!({"resources": ["memo://open", "memo://closed"]}));
    let tenants = json!({"all": {"match": {}, "servers": {"s": {"resources": ["memo://open"]}}}});
    let gateway = Gateway::start(file(&server, json!({"tenants": tenants}))).await;
    let wanted = json!({"notifications": {"resourceSubscriptions": ["memo://open", "memo://closed"]}});
    let _stream = gateway.user("ann", Era::Modern).await.request("subscriptions/listen", wanted).send().await;
    for (uri, outcome) in [("memo://open", "ok"), ("memo://closed", "denied")] {
        assert_eq!(gateway.wait_for_audit(|line| line["resource"] == uri).await["outcome"], outcome);
    }
}

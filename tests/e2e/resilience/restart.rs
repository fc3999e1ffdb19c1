//! Draining on SIGTERM, and what outlasts a restart.

use super::start_call;
use crate::harness::*;

#[tokio::test]
async fn a_session_outlasts_a_restart_and_a_kill() {
    let server = Fault::stdio(json!({}));
    let mut gateway = Gateway::start(json!({"servers": {"a": server.entry()}})).await;
    let host = gateway.host_of("/mcp", Era::Legacy).capabilities(json!({"elicitation": {}})).connect().await;
    for signal in [Signal::TERM, Signal::KILL] {
        gateway.process().signal(signal);
        gateway.exit().await;
        gateway.resume().await;

        // Being asked shows that the session's capabilities have lasted too.
        let host = host.at(&gateway.url("/mcp"));
        let mut call = host.call_request("a__echo", json!({"ask": "Still there?"})).send().await;
        host.answer(&call.wait_for("elicitation/create").await, json!({"action": "decline"})).await;
        assert_eq!(call.result().await["structuredContent"]["answer"]["action"], "decline");
    }
}

#[tokio::test]
async fn after_a_restart_lists_do_not_wait_for_a_slow_server() {
    let server = Fault::stdio(json!({}));
    let mut gateway = Gateway::start(json!({"servers": {"a": server.entry()}})).await;
    gateway.stop().await;
    server.set_script(json!({"start": {"gate": "up"}, "tools": ["echo", "new"]}));
    gateway.spawn().wait_for("Admin endpoint:").await;
    let host = gateway.host(Era::Modern).await;
    assert_eq!(host.tool_names().await, ["a__echo"]);

    let mut stream = host.listen().await;
    server.open_gate("up");
    stream.wait_for("notifications/tools/list_changed").await;
    assert_eq!(host.tool_names().await, ["a__echo", "a__new"]);
}

#[tokio::test]
async fn a_drain_fails_readiness_finishes_calls_ends_streams_and_stops_children() {
    let (stdio, http) = (Fault::stdio(json!({})), Fault::http(json!({})).await);
    let servers = json!({"stdio": stdio.entry(), "http": http.entry()});
    let gateway = Gateway::start(json!({"servers": servers, "limits": {"drain": "10m"}})).await;
    let (legacy, modern) = (gateway.host(Era::Legacy).await, gateway.host(Era::Modern).await);
    let (mut legacy_stream, mut modern_stream) = (legacy.listen().await, modern.listen().await);
    let held = json!({"gate": "end", "text": "finished"});
    let calls = [start_call(&legacy, "stdio__echo", held.clone()), start_call(&modern.http2(), "http__echo", held)];
    stdio.wait_for("tools/call", 1).await;
    http.wait_for("tools/call", 1).await;

    gateway.process().signal(Signal::TERM);
    until("readiness to fail", async || gateway.admin("/readyz").send().await.status == 503).await;
    assert_eq!(gateway.admin("/healthz").send().await.status, 200);
    assert_eq!(gateway.status().await["draining"], true);
    legacy_stream.messages().await;
    assert_eq!(modern_stream.result().await["resultType"], "complete");
    assert!(!legacy_stream.was_cut && !modern_stream.was_cut);

    [&stdio, &http].into_iter().for_each(|server| server.open_gate("end"));
    for call in calls {
        assert_eq!(text_of(&call.await.unwrap()), "finished");
    }
    assert!(gateway.exit().await.status.success());
    assert_eq!(
        gateway.audit().iter().filter(|line| line["method"] == "tools/call" && line["outcome"] == "ok").count(),
        2
    );
    assert_eq!(stdio.events("eof").len(), stdio.starts().len());
    assert!(stdio.running().is_empty());
    assert_eq!(http.events("DELETE").len(), http.received("initialize").len());
}

#[tokio::test]
async fn a_drain_ends_at_its_deadline_and_answers_the_calls_that_it_cuts() {
    let server = Fault::stdio(json!({}));
    let gateway =
        Gateway::start(json!({"servers": {"a": server.entry()}, "limits": {"drain": "1s", "stop_grace": "200ms"}}))
            .await;
    let call = start_call(&gateway.host(Era::Legacy).await, "a__echo", json!({"gate": "never"}));
    server.wait_for("tools/call", 1).await;
    let _silent_host = super::raw_connection(&gateway, "POST /mcp HTTP/1.1\r\n").await;
    signal(server.starts()[0], Signal::STOP);

    assert!(gateway.stop().await.status.success());
    assert_contains(text_of(&call.await.unwrap()), "may have run");
    assert_eq!(gateway.audit().iter().filter(|line| line["method"] == "tools/call").count(), 1);
    assert!(server.running().is_empty());
}

#[tokio::test]
async fn a_question_can_still_be_answered_during_a_drain() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(json!({"servers": {"a": server.entry()}, "limits": {"drain": "10m"}})).await;
    let host = gateway.host_of("/mcp", Era::Legacy).capabilities(json!({"elicitation": {}})).connect().await;
    let mut call = host.call_request("a__echo", json!({"ask": "Go on?"})).send().await;
    let question = call.wait_for("elicitation/create").await;
    gateway.process().signal(Signal::TERM);
    until("the drain", async || gateway.status().await["draining"] == true).await;

    host.at(&gateway.url("/mcp")).answer(&question, json!({"action": "decline"})).await;
    assert_eq!(call.result().await["structuredContent"]["answer"]["action"], "decline");
    assert!(gateway.exit().await.status.success());
}

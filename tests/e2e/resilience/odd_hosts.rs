//! Hosts that bend the transport's rules, browsers, and proxies in front.

use crate::harness::*;

async fn serving(settings: Value) -> (Gateway, Fault) {
    let server = Fault::stdio(json!({}));
    (Gateway::start(merged(json!({"servers": {"a": server.entry()}}), settings)).await, server)
}

#[tokio::test]
async fn a_legacy_host_that_never_returns_its_session_is_served() {
    let (gateway, server) = serving(json!({})).await;
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut host = gateway.host_of("/mcp", Era::Legacy).revision(revision).connect().await;
        host.session = None;
        host.notify("notifications/initialized", json!({})).await;
        assert_eq!(host.tool_names().await, ["a__echo"]);
        host.call("a__echo", json!({})).await;
        let unversioned = host.call_request("a__echo", json!({"text": "hi"})).without("mcp-protocol-version");
        assert_eq!(text_of(&unversioned.send().await.result().await), "hi");
    }
    assert_eq!(server.starts().len(), 1);
}

#[tokio::test]
async fn a_reply_comes_in_a_type_that_the_host_accepts() {
    let (gateway, _server) = serving(json!({})).await;
    for era in ERAS {
        let host = gateway.host(era).await;
        for (accept, may_stream, may_be_json) in [
            (None, true, true),
            (Some("*/*"), true, true),
            (Some("application/json"), false, true),
            (Some("application/*"), false, true),
            (Some("Application/JSON; charset=utf-8"), false, true),
            (Some("application/json, text/event-stream;q=0"), false, true),
            (Some("text/event-stream"), true, false),
        ] {
            let calls = [0, 2].map(|progress| host.call_request("a__echo", json!({"progress": progress})));
            for request in calls.into_iter().chain([host.hello(), host.request("tools/list", json!({}))]) {
                let request = request.without("accept");
                let mut reply =
                    accept.into_iter().fold(request, |request, it| request.header("accept", it)).send().await;
                assert!(if reply.is_stream() { may_stream } else { may_be_json }, "{accept:?}: {reply:?}");
                assert_ne!(reply.result().await["isError"], true);
            }
        }
    }
}

#[tokio::test]
async fn a_charset_a_trailing_slash_or_a_query_changes_nothing() {
    let (gateway, _server) = serving(json!({})).await;
    for era in ERAS {
        for (path, tool) in [("/mcp/", "a__echo"), ("/mcp?from=test", "a__echo"), ("/servers/a/mcp/", "echo")] {
            let host = gateway.host_of(path, era).connect().await;
            for content_type in ["application/json; charset=utf-8", "Application/JSON;charset=\"UTF-8\""] {
                let call = host.call_request(tool, json!({"text": "é"})).header("content-type", content_type);
                assert_eq!(text_of(&call.send().await.result().await), "é");
            }
        }
        gateway.host(era).await.at(&gateway.url("/mcp/")).call("a__echo", json!({})).await;
    }
}

#[tokio::test]
async fn events_and_a_late_result_pass_a_default_nginx_with_a_short_idle_limit() {
    let (gateway, server) = serving(json!({"limits": {"keep_alive": "1s"}})).await;
    let nginx = Nginx::proxy(free_port(), &gateway.url(""), "proxy_read_timeout 3s;").await;
    let calls = ERAS.map(async |era| {
        let host = gateway.host_of("/mcp", era).at(&nginx.url("/mcp")).connect().await;
        let mut listening = host.listen().await;
        let silent = super::start_call(&host, "a__echo", json!({"sleep_ms": 10_000, "text": "late"}));

        // The result is held back until the event has come, so a proxy that buffered it would hang here.
        let mut talking = host.call_request("a__echo", json!({"progress": 1, "gate": era.name()})).send().await;
        talking.wait_for("notifications/progress").await;
        server.open_gate(era.name());
        talking.result().await;

        assert_eq!(text_of(&silent.await.unwrap()), "late");
        for _ in 0..5 {
            listening.next_event().await.expect("the idle stream was closed");
        }
    });
    futures_util::future::join_all(calls).await;
}

#[tokio::test]
async fn a_browser_on_an_allowed_origin_can_preflight_and_read_the_challenge() {
    const ORIGIN: &str = "https://app.example";
    let (gateway, server) = serving(json!({"allowed_origins": [ORIGIN]})).await;
    let lists = |reply: &Reply, header: &str, item: &str| {
        let list = reply.header(header).unwrap_or_default();
        assert!(list.split(',').any(|it| it.trim().eq_ignore_ascii_case(item)), "{item} is not in {header}: {list}");
    };
    let wanted = "authorization,content-type,last-event-id,mcp-method,mcp-name,mcp-param-region,mcp-protocol-version,mcp-session-id";
    let preflight = |origin| {
        let request = Request::new("OPTIONS", &gateway.url("/mcp")).header("origin", origin);
        request.header("access-control-request-method", "DELETE").header("access-control-request-headers", wanted)
    };
    let allowed = preflight(ORIGIN).send().await;
    std::assert_matches!(allowed.status, 200 | 204);
    lists(&allowed, "access-control-allow-origin", ORIGIN);
    lists(&allowed, "access-control-allow-methods", "DELETE");
    wanted.split(',').for_each(|name| lists(&allowed, "access-control-allow-headers", name));

    let host = gateway.host_of("/mcp", Era::Legacy).header("origin", ORIGIN);
    for (request, status, exposed) in
        [(host.hello().without("authorization"), 401, "www-authenticate"), (host.hello(), 200, "mcp-session-id")]
    {
        let reply = request.send().await;
        assert!(reply.status == status && reply.header(exposed).is_some(), "{reply:?}");
        lists(&reply, "access-control-allow-origin", ORIGIN);
        lists(&reply, "access-control-expose-headers", exposed);
    }

    for origin in ["https://other.example", "https://app.example.other.example", "http://app.example", "null"] {
        for request in [preflight(origin), host.call_request("a__echo", json!({})).header("origin", origin)] {
            let mut reply = request.send().await;
            assert_eq!((reply.status, reply.header("access-control-allow-origin")), (403, None), "{origin}");
            assert_contains(reply.text().await, "allowed_origins");
        }
    }
    assert!(server.calls().is_empty());
}

#[tokio::test]
async fn behind_a_proxy_the_public_host_is_accepted_and_any_other_refused() {
    let (gateway, _server) =
        serving(json!({"public_url": "https://mcp.example.com", "allowed_hosts": ["inner.example"]})).await;
    let nginx = Nginx::proxy(free_port(), &gateway.url(""), "proxy_set_header Host $http_host;").await;
    let host = gateway.host_of("/mcp", Era::Modern).at(&nginx.url("/mcp"));
    for name in ["mcp.example.com", "MCP.example.com:443", "inner.example", &format!("localhost:{}", gateway.port)] {
        host.clone().header("host", name).call("a__echo", json!({})).await;
    }
    for name in ["other.example", "mcp.example.com.other.example", "localhost.other.example"] {
        let mut reply = host.hello().header("host", name).header("x-forwarded-host", "mcp.example.com").send().await;
        assert_eq!(reply.status, 403, "{name}");
        assert_contains(reply.text().await, "allowed_hosts");
    }
}

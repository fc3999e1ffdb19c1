//! Traces, metrics and audit lines, decoded from real OTLP, and the metrics on `/metrics`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{file, is_served, two_tenants};
use crate::harness::*;

const TRACE: &str = "000102030405060708090a0b0c0d0e0f";
const PARENT: &str = "1011121314151617";
const DURATIONS: &str = "mcp_server_operation_duration_seconds_count";

struct Collector(Process);

impl Collector {
    async fn start(port: u16) -> Self {
        let process = Process::spawn(part_command("python").arg(fixture("collector/otlp.py")).arg(port.to_string()));
        wait_for_port(&process, port).await;
        Self(process)
    }

    /// Every item so far of `Spans`, `Metrics` or `Logs`, with its `resource` and `authorization` added.
    fn received(&self, signal: &str, list: &str) -> Vec<Value> {
        let mut received = Vec::new();
        for request in self.0.stdout().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            for resource in items(&request[format!("resource{signal}")]) {
                let more =
                    json!({"resource": attributes(&resource["resource"]), "authorization": request["authorization"]});
                let found = items(&resource[format!("scope{signal}")]).flat_map(|scope| items(&scope[list]));
                received.extend(found.map(|item| merged(item.clone(), more.clone())));
            }
        }
        received
    }

    async fn wait_for(&self, signal: &str, list: &str, matches: impl Fn(&Value) -> bool) -> Value {
        eventually(signal, async || self.received(signal, list).into_iter().find(&matches)).await
    }
}

fn attributes(item: &Value) -> Value {
    items(&item["attributes"])
        .map(|pair| (pair["key"].as_str().unwrap(), pair["value"]["stringValue"].clone()))
        .collect()
}

fn hex(id: &Value) -> String {
    BASE64_STANDARD.decode(id.as_str().unwrap_or_default()).unwrap().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn exporting_to(port: u16) -> Gateway {
    let gateway = Gateway::default().env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"));
    gateway.env("OTEL_BSP_SCHEDULE_DELAY", "50").env("OTEL_METRIC_EXPORT_INTERVAL", "200")
}

#[tokio::test]
async fn one_call_gives_one_connected_trace_from_either_era_to_every_kind_of_server() {
    let (port, servers) = (free_port(), Fault::of_every_kind(json!({})).await);
    let collector = Collector::start(port).await;
    let gateway =
        exporting_to(port).serve(json!({"auth": api_keys(&["ann"]), "servers": Fault::servers(&servers)})).await;
    for (number, ((name, server), era)) in servers.iter().flat_map(|server| ERAS.map(|era| (server, era))).enumerate() {
        let (trace, ann) = (format!("{}{number:02x}", &TRACE[2..]), gateway.user("ann", era).await);
        let parent = format!("00-{trace}-{PARENT}-01");
        let mut message = ann.call_message(&format!("{name}__echo"), json!({}));
        let request = match era {
            Era::Legacy => ann.post(&message).header("traceparent", &parent).header("tracestate", "a=1"),
            Era::Modern => {
                message["params"]["_meta"]["traceparent"] = parent.into();
                message["params"]["_meta"]["tracestate"] = "a=1".into();
                ann.post(&message)
            }
        };
        request.send().await.result().await;

        let span = collector.wait_for("Spans", "spans", |span| hex(&span["traceId"]) == trace).await;
        assert_eq!((hex(&span["parentSpanId"]).as_str(), &span["traceState"]), (PARENT, &json!("a=1")));
        assert_eq!((&span["name"], &span["kind"]), (&json!("tools/call echo"), &json!("SPAN_KIND_SERVER")));
        let expected = json!({"mcp.method.name": "tools/call", "gen_ai.tool.name": "echo", "portico.server": name});
        assert_eq!(merged(attributes(&span), expected), attributes(&span));
        assert_eq!(span["resource"]["service.name"], "portico");
        let passed = server.calls().pop().unwrap()["params"]["_meta"].take();
        assert_eq!(passed["traceparent"], format!("00-{trace}-{}-01", hex(&span["spanId"])), "{name}");
        assert_eq!(passed["tracestate"], "a=1", "{name}, {}", era.name());
        gateway.wait_for_audit(|line| line["trace_id"] == trace).await;
    }
}

#[tokio::test]
async fn the_standard_variables_apply_and_the_stop_sends_what_is_left() {
    let (port, server) = (free_port(), Fault::stdio(json!({})));
    let collector = Collector::start(port).await;
    let variables = [
        ("OTEL_SERVICE_NAME", "tools"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20t"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_BSP_SCHEDULE_DELAY", "600000"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "600000"),
    ];
    let gateway = variables.iter().fold(exporting_to(port), |gateway, (name, value)| gateway.env(name, value));
    let gateway = gateway.serve(file(&server, json!({"audit": {"to": "otlp"}}))).await;
    let failing = json!({"error": {"code": -32602, "message": "private"}});
    gateway.user("ann", Era::Modern).await.call_request("s__echo", failing).send().await.response().await;
    assert_eq!(gateway.stop().await.stdout, "");

    let span = collector.wait_for("Spans", "spans", |span| span["name"] == "tools/call echo").await;
    assert_eq!((&span["resource"]["service.name"], &span["authorization"]), (&json!("tools"), &json!("Bearer t")));
    assert_eq!(
        (&span["status"]["code"], &attributes(&span)["error.type"]),
        (&json!("STATUS_CODE_ERROR"), &json!("-32602"))
    );
    assert!(!span.to_string().contains("private"));
    let log = collector.wait_for("Logs", "logRecords", |log| log["traceId"] == span["traceId"]).await;
    assert_contains(log["body"]["stringValue"].as_str().unwrap(), "\"outcome\":\"server_error\"");
    let durations =
        collector.wait_for("Metrics", "metrics", |metric| metric["name"] == "mcp.server.operation.duration").await;
    let point =
        items(&durations["histogram"]["dataPoints"]).find(|point| attributes(point)["gen_ai.tool.name"] == "echo");
    assert_eq!((&durations["unit"], &point.unwrap()["count"]), (&json!("s"), &json!("1")));
    collector.wait_for("Metrics", "metrics", |metric| metric["name"] == "portico.calls").await;

    let grpc = exporting_to(port).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    assert_contains(grpc.refusal(file(&server, json!({}))).await, "the only protocol is http/protobuf");
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_call_and_no_stop() {
    let (silent, server) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Fault::stdio(json!({})));
    let gateway = exporting_to(silent.local_addr().unwrap().port()).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let gateway = gateway.env("OTEL_BSP_MAX_QUEUE_SIZE", "8").serve(file(&server, json!({}))).await;
    let ann = gateway.user("ann", Era::Modern).await;
    for _ in 0..100 {
        assert!(is_served(&ann).await);
    }
    until("the metrics", async || gateway.metric(DURATIONS, &["tools/call"]).await == 100.0).await;
    assert!(gateway.stop().await.status.success());
}

#[tokio::test]
async fn audit_lines_wait_for_a_collector_that_is_down() {
    let (port, server) = (free_port(), Fault::stdio(json!({})));
    let gateway = exporting_to(port).serve(file(&server, json!({"audit": {"to": "otlp"}}))).await;
    assert!(is_served(&gateway.user("ann", Era::Modern).await).await);
    gateway.process().wait_for("cannot write the audit log").await;
    Collector::start(port).await.wait_for("Logs", "logRecords", |log| log["body"].to_string().contains("echo")).await;
}

#[tokio::test]
async fn with_tracing_off_the_context_of_the_host_still_reaches_the_server() {
    let (server, parent) = (Fault::stdio(json!({})), format!("00-{TRACE}-{PARENT}-01"));
    let gateway = Gateway::start(file(&server, json!({}))).await;
    assert!(is_served(&gateway.user("ann", Era::Modern).await.header("traceparent", &parent)).await);
    assert_eq!(server.calls()[0]["params"]["_meta"]["traceparent"], parent);
    gateway.wait_for_audit(|line| line["trace_id"] == TRACE).await;
}

#[tokio::test]
async fn no_label_holds_what_a_caller_made_up() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(file(&server, two_tenants(json!([{"per": "tenant", "rate": "21/day"}])))).await;
    let ann = gateway.user("ann", Era::Legacy).await;
    let direct = gateway.host_of("/servers/s/mcp", Era::Legacy).token(&api_key("ann")).connect().await;
    for number in 0..10 {
        ann.rpc(&format!("invented/{number}"), json!({})).await;
        ann.rpc("tools/call", json!({"name": format!("s__invented{number}")})).await;
        direct.rpc("tools/call", json!({"name": format!("invented{number}")})).await;
        ann.call_request("s__echo", json!({"error": {"code": 77_770 + number, "message": "no"}}))
            .send()
            .await
            .response()
            .await;
        ann.request("ping", json!({})).header("mcp-protocol-version", &format!("invented{number}")).send().await;
    }
    assert_eq!((is_served(&ann).await, is_served(&ann).await), (true, false));
    for outcome in ["ok", "rate_limited"] {
        let labels = ["gen_ai_tool_name=\"echo\"", "portico_server=\"s\"", &format!("portico_outcome=\"{outcome}\"")];
        until(outcome, async || gateway.metric(DURATIONS, &labels).await == 1.0).await;
    }
    assert_eq!(gateway.metric("portico_calls_total", &["acme", "refused"]).await, 11.0);
    assert_eq!(gateway.metric("portico_server_up", &["\"s\""]).await, 1.0);
    let text = gateway.admin("/metrics").send().await.text().await;
    assert!(!text.contains("invented") && !text.contains("\"7777"), "{text}");
    let scraped = std::fs::File::open(gateway.write("scraped", text)).unwrap();
    let linted = part_command("promtool").args(["check", "metrics"]).stdin(scraped).output().unwrap();
    assert!(linted.status.success(), "{linted:?}");
}

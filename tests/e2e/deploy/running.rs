//! The images, running by themselves and as the chart's Pods.

use std::fs;

use tempfile::TempDir;

use super::container::{Container, Launch};
use super::helm::{CLUSTER, Objects, SINGLE, text};
use super::image::{CERTIFICATES, Image};
use super::pod::Pod;
use crate::harness::*;

#[tokio::test]
async fn the_minimal_image_serves_a_call_as_non_root() {
    let (image, server) = (Image::minimal().await, Fault::http(json!({})).await);
    let folder = TempDir::new().unwrap();
    let (config, state) = (folder.path().join("config"), folder.path().join("state"));
    let file = json!({"trusted_network": true, "admin_listen": "127.0.0.1:0", "servers": {"s": server.entry()}});
    fs::create_dir(&config).unwrap();
    fs::write(config.join("portico.yaml"), file.to_string()).unwrap();
    // A new volume starts as a copy of the image's folder, owner included.
    run_ok(part_command("cp").arg("-a").arg(image.root.join("var/lib/portico")).arg(&state)).await;

    let command = image.config["Cmd"].as_array().unwrap();
    let launch = Launch {
        args: command.iter().map(|arg| text(arg).replace("0.0.0.0:8080", "127.0.0.1:0")).collect(),
        mounts: vec![(config, "/etc/portico".into(), true), (state.clone(), "/var/lib/portico".into(), false)],
        ..Launch::default()
    };
    let container = Container::start(&image, &launch);
    let url = container.process.wait_for("MCP endpoint: ").await;
    container.assert_unprivileged();
    let key = fs::read_to_string(state.join("state/api-key")).unwrap();
    let host = Host::new(&url, Era::Modern).token(key.trim()).connect().await;
    wait_for_tool(&host, "s__echo").await;
    assert_eq!(text_of(&host.call("s__echo", json!({"text": "hi"})).await), "hi");
}

#[tokio::test]
async fn the_gateway_starts_on_the_default_values() {
    let objects = Objects::render(&json!({"config": SINGLE})).await;
    let image = Image::minimal().await;
    let pod = Pod::start(&image, &objects, &json!({})).await;
    let sockets = fs::read_to_string(format!("/proc/{}/net/tcp", pod.container.pid())).unwrap();
    for port in [8080, 9464] {
        assert_contains(&sockets, &format!(" 00000000:{port:04X} "));
    }
}

#[tokio::test]
async fn replicas_find_each_other_on_what_the_chart_rendered() {
    let (image, redis, server) = (Image::minimal().await, Redis::start().await, Fault::http(json!({})).await);
    let config = format!(
        "public_url: https://mcp.example.com\nservers: {{ s: {} }}{CLUSTER}  listen: ${{POD_IP}}:7946\n",
        server.entry()
    );
    let env = json!([
        {"name": "REDIS_URL", "valueFrom": {"secretKeyRef": {"name": "portico", "key": "redis"}}},
        {"name": "ANN_SHA256", "value": api_keys(&["ann"])["api_keys"][0]["sha256"]},
    ]);
    let secret = json!({"redis": redis.url(), "secret": sha256("cluster") + "\n"});
    let mut pods = Vec::new();
    for ip in [Pod::free_ip(), Pod::free_ip()] {
        let values =
            json!({"config": config, "replicaCount": 2, "secrets": ["portico"], "env": env, "listenAddress": ip});
        let pod = Pod::start(&image, &Objects::render(&values).await, &secret).await;
        until("readiness", async || pod.passes("readinessProbe").await).await;
        pods.push(pod);
    }
    let ann = pods[0].user("ann", Era::Legacy).await;
    ann.call("s__echo", json!({"store": "kept"})).await;
    assert_eq!(ann.at(&pods[1].url("mcp", "/mcp")).facts("s__echo", json!({})).await["stored"], "kept");
}

#[tokio::test]
async fn a_pod_runs_npx_and_uvx_on_a_read_only_root_then_reloads_and_drains() {
    let (image, slow, ip) = (Image::full().await, Fault::http(json!({})).await, Pod::free_ip());
    let render = async |servers: &Value| {
        let config =
            json!({"public_url": "https://mcp.example.com", "auth": api_keys(&["ann", "bob"]), "servers": servers});
        // The package registries may be behind a private CA, which this machine then trusts.
        let env =
            ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].map(|name| json!({"name": name, "value": "/etc/secrets/ca/crt"}));
        Objects::render(&json!({"config": config, "secrets": ["ca"], "env": env, "listenAddress": ip})).await
    };
    let mut servers = json!({"memory": npx("memory", &[]), "git": uvx("git", &[])});
    let secret = json!({"crt": fs::read_to_string(CERTIFICATES).unwrap()});
    let pod = Pod::start(&image, &render(&servers).await, &secret).await;
    pod.container.assert_unprivileged();
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        until(probe, async || pod.passes(probe).await).await;
    }

    let ann = pod.user("ann", Era::Modern).await;
    wait_for_tool(&ann, "memory__create_entities").await;
    wait_for_tool(&ann, "git__git_status").await;
    let entities = json!([{"name": "Lisbon", "entityType": "city", "observations": []}]);
    ann.call("memory__create_entities", json!({"entities": entities})).await;

    servers["slow"] = slow.entry();
    pod.update_config(&render(&servers).await);
    wait_for_tool(&ann, "slow__echo").await;
    assert_contains(text_of(&ann.call("memory__read_graph", json!({})).await), "Lisbon");

    let mut streams = [ann.listen().await, pod.user("bob", Era::Legacy).await.listen().await];
    let stop = async {
        slow.wait_for("tools/call", 1).await;
        signal(pod.container.pid(), Signal::TERM);
        until("readiness to fail", async || !pod.passes("readinessProbe").await).await;
        slow.open_gate("drain");
    };
    let (result, ()) = tokio::join!(ann.call("slow__echo", json!({"text": "finished", "gate": "drain"})), stop);
    assert_eq!(text_of(&result), "finished");
    for stream in &mut streams {
        stream.messages().await;
        assert!(!stream.was_cut);
    }
    assert!(in_time("the drain", pod.container.process.finish()).await.status.success());
}

async fn wait_for_tool(host: &Host, name: &str) {
    until(name, async || host.tool_names().await.iter().any(|tool| tool == name)).await;
}

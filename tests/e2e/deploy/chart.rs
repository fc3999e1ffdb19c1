//! What the chart renders, and what it refuses to.

use super::helm::{CLUSTER, Objects, SINGLE, everything, template, text};
use crate::harness::*;

#[tokio::test]
async fn two_renders_are_identical_and_hold_no_secret() {
    for values in [json!({"config": SINGLE}), everything()] {
        let (first, second) = (template(&values).await, template(&values).await);
        assert_contains(&first.stdout, "kind: Deployment");
        assert_eq!(first.stdout, second.stdout);
        assert!(!first.stdout.contains("kind: Secret"));
    }
}

#[tokio::test]
async fn the_file_reaches_the_pod_as_it_was_written() {
    let tenants = "tenants:\n  zeta: { match: { org: a } } # first\n  alpha: { match: {} }\n";
    let file = format!("{SINGLE}{tenants}# {{{{ .Release.Name }}}}\nlimits: {{ message_size: 33554432 }}\n");
    for file in [file.clone(), format!("\u{feff}{}", file.replace('\n', "\r\n"))] {
        let objects = Objects::render(&json!({"config": file, "files": {"pins.json": "{}\n"}})).await;
        assert_eq!(*objects.files(), json!({"portico.yaml": file, "pins.json": "{}\n"}));
    }
}

#[tokio::test]
async fn the_file_can_be_a_map() {
    let config = json!({"public_url": "https://mcp.example.com", "servers": {}, "limits": {"message_size": 33554432}});
    let objects = Objects::render(&json!({"config": config})).await;
    assert_contains(text(&objects.files()["portico.yaml"]), "message_size: 33554432\n");
}

#[tokio::test]
async fn a_broken_or_unsafe_combination_is_refused_with_its_cause() {
    let with = |more: &str| json!({"config": format!("{SINGLE}{more}")});
    let cluster = |from: &str, to: &str| with(&CLUSTER.replace(from, to));
    let single = |values: Value| merged(with(""), values);
    let secret = "${file:/etc/secrets/portico/secret}";
    let cases = [
        (json!({}), "config is required"),
        (json!({"config": "servers: ["}), "not valid YAML"),
        (json!({"config": "public_url: https://mcp.example.com"}), "no `servers`"),
        (json!({"config": "servers: {}"}), "needs `public_url`"),
        (json!({"config": SINGLE.replace("https:", "http:")}), "plain text"),
        (json!({"config": {"servers": {}, "tenants": {"zeta": {}, "alpha": {}}}}), "sort the tenants"),
        (json!({"config": "{public_url: '${URL}', servers: {}}", "ingress": {"enabled": true}}), "write it out"),
        (with("auth: none"), "loopback only"),
        (with("limits: { drain: '${DRAIN}' }"), "limits.drain"),
        (single(json!({"replicaCount": 2})), "need Redis"),
        (single(json!({"autoscaling": {"enabled": true}})), "need Redis"),
        (single(json!({"httpRoute": {"enabled": true}})), "parentRefs"),
        (single(json!({"serviceMonitor": {"enabled": true}})), "adminFrom"),
        (single(json!({"files": {"portico.yaml": ""}})), "comes from config"),
        (single(json!({"replicas": 2})), "replicas"),
        (single(json!({"ingress": {"enable": true}})), "enable"),
        (single(json!({"replicaCount": "2"})), "replicaCount"),
        (cluster(secret, "written-out"), "cluster.secret must be a reference"),
        (cluster(secret, "['${NEW}', written-out]"), "cluster.secret must be a reference"),
        (cluster("${REDIS_URL}", "redis://:written-out@redis"), "password of Redis"),
        (cluster("auth:", "# auth:"), "a key of its own"),
        (with(&format!("{CLUSTER}  sentinel: {{ master: m, password: written-out }}")), "password of Redis"),
        (cluster("${POD_IP}", "portico"), "set cluster.advertise"),
        (merged(everything(), json!({"autoscaling": {"enabled": true, "minReplicas": 11}})), "above maxReplicas"),
        (merged(everything(), json!({"resources": {"requests": {"cpu": null}}})), "requests.cpu"),
    ];
    for (values, cause) in cases {
        let output = template(&values).await;
        assert!(!output.status.success(), "rendered {values}");
        assert_contains(&output.stderr, cause);
        assert!(!output.stderr.contains("written-out"), "{}", output.stderr);
    }
}

#[tokio::test]
async fn the_grace_period_covers_the_pause_and_the_drain() {
    for (limits, seconds) in
        [("{}", 40), ("{ drain: 2min }", 135), ("{ drain: 1m 08s }", 83), ("{ drain: 1500ms }", 17)]
    {
        let objects = Objects::render(&json!({"config": format!("{SINGLE}limits: {limits}")})).await;
        assert_eq!(objects.pod()["terminationGracePeriodSeconds"], seconds, "{limits}");
    }
}

#[tokio::test]
async fn a_single_node_has_a_volume_and_never_runs_twice() {
    let objects = Objects::render(&json!({"config": SINGLE})).await;
    let state = items(&objects.pod()["volumes"]).find(|volume| volume["name"] == "state").unwrap();
    assert_eq!(state["persistentVolumeClaim"]["claimName"], "portico");
    assert!(objects.find("PersistentVolumeClaim").is_some());
    assert_eq!(objects.spec("Deployment")["strategy"]["type"], "Recreate");
    assert_eq!(objects.find("PodDisruptionBudget"), None);
}

#[tokio::test]
async fn only_the_mcp_port_is_open_to_everyone() {
    let config = format!("{SINGLE}{CLUSTER}  listen: 0.0.0.0:7000\n");
    let objects = Objects::render(&merged(everything(), json!({"config": config}))).await;
    let rules = items(&objects.spec("NetworkPolicy")["ingress"]);
    let open: Vec<_> = rules.map(|rule| (rule["ports"][0]["port"].as_u64().unwrap(), rule["from"].is_null())).collect();
    assert_eq!(open, [(8080, true), (9464, false), (7000, false)]);
    assert_eq!(objects.spec("Service")["ports"], json!([{"name": "mcp", "port": 80, "targetPort": "mcp"}]));
}

#[tokio::test]
async fn routes_carry_every_path_of_the_public_host_and_cut_no_stream() {
    let objects = Objects::render(&everything()).await;
    let rule = &objects.spec("Ingress")["rules"][0];
    assert_eq!((text(&rule["host"]), text(&rule["http"]["paths"][0]["path"])), ("mcp.example.com", "/"));
    let route = objects.spec("HTTPRoute");
    assert_eq!(route["hostnames"], json!(["mcp.example.com"]));
    assert_eq!(route["rules"][0]["matches"], json!([{"path": {"type": "PathPrefix", "value": "/"}}]));
    assert_eq!(route["rules"][0]["timeouts"]["request"], "0s");
}

#[tokio::test]
async fn the_chart_has_the_version_of_the_gateway() {
    let objects = Objects::render(&json!({"config": SINGLE})).await;
    assert_eq!(objects.pod()["containers"][0]["image"], format!("portico:{}", env!("CARGO_PKG_VERSION")));
}

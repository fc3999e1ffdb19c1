//! Real Prometheus scrapes the gateway, and runs the queries of the dashboard and the alerts.

use super::{file, is_served, two_tenants};
use crate::harness::*;

struct Prometheus {
    port: u16,
    _process: Process,
}

impl Prometheus {
    async fn scraping(gateway: &Gateway) -> Self {
        let (port, target) = (free_port(), format!("127.0.0.1:{}", gateway.admin_port));
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "rule_files": [repository().join("deploy/alerts.yaml")],
            "scrape_configs": [{"job_name": "portico", "static_configs": [{"targets": [target]}]}],
        });
        gateway.write("prometheus/config.yaml", config.to_string());
        let mut command = part_command("prometheus");
        command.args([
            "--config.file=config.yaml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address=127.0.0.1:{port}"),
        ]);
        let prometheus = Self { port, _process: Process::spawn(command.current_dir(gateway.path("prometheus"))) };
        let ready =
            async || Request::get(&prometheus.url("/-/ready")).try_send().await.is_ok_and(|reply| reply.status == 200);
        until("Prometheus", ready).await;
        prometheus
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Whether a query, which must be valid, finds anything.
    async fn finds(&self, query: &str) -> bool {
        let answer = Request::post(&self.url("/api/v1/query")).form(&[("query", query)]).send().await.json().await;
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"] != json!([])
    }
}

/// Every string under `key`, at any depth.
fn strings_under(key: &str, value: &Value) -> Vec<String> {
    let own = value[key].as_str().map(String::from);
    let children = items(value).chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
    own.into_iter().chain(children.flat_map(|child| strings_under(key, child))).collect()
}

#[tokio::test]
async fn every_panel_finds_data_and_every_alert_names_what_exists() {
    let server = Fault::stdio(json!({}));
    let config = file(&server, two_tenants(json!([{"per": "tenant", "rate": "1/month"}])));
    let gateway = Gateway::start(&config).await;
    let ann = gateway.user("ann", Era::Modern).await;
    assert_eq!((is_served(&ann).await, is_served(&ann).await), (true, false));
    gateway.reload(&config).await;
    let prometheus = Prometheus::scraping(&gateway).await;

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(repository().join("deploy/dashboard.json")).unwrap()).unwrap();
    let panels = strings_under("expr", &dashboard);
    assert!(panels.len() > 10);
    for query in panels {
        let query = query.replace("$job", "portico").replace("$server", ".*").replace("$__rate_interval", "5m");
        until(&query, async || prometheus.finds(&query).await).await;
    }

    let alerts = strings_under("query", &Request::get(&prometheus.url("/api/v1/rules")).send().await.json().await);
    assert!(alerts.len() > 5);
    for query in alerts.into_iter().chain(strings_under("query", &dashboard)) {
        let words = query.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        for name in words.filter(|word| ["portico_", "mcp_", "gen_ai_"].iter().any(|start| word.starts_with(start))) {
            assert!(
                prometheus.finds(&format!("{name} or {{{name}=~\".+\"}}")).await,
                "no metric or label {name} for {query}"
            );
        }
    }
}

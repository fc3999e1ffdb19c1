//! Renders the chart.

use std::process::Command;

use tempfile::{NamedTempFile, TempDir};

use crate::harness::*;

pub const SINGLE: &str = "
public_url: https://mcp.example.com
servers: { docs: { url: 'http://127.0.0.1:3001/mcp' } }
";

/// Its one key is `ann`'s.
pub const CLUSTER: &str = "
auth: { api_keys: [{ name: ann, sha256: '${ANN_SHA256}' }] }
cluster:
  redis: ${REDIS_URL}
  secret: ${file:/etc/secrets/portico/secret}
  advertise: ${POD_IP}
";

/// Values that turn on every template but the volume's.
pub fn everything() -> Value {
    let monitoring = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}]);
    json!({
        "config": format!("{SINGLE}{CLUSTER}"),
        "files": {"pins.json": "{}\n"},
        "secrets": ["portico"],
        "env": [{"name": "REDIS_URL", "valueFrom": {"secretKeyRef": {"name": "portico", "key": "redis"}}}],
        "envFrom": [{"secretRef": {"name": "tokens"}}],
        "autoscaling": {"enabled": true},
        "image": {"digest": format!("sha256:{}", "0".repeat(64)), "pullSecrets": [{"name": "registry"}]},
        "sidecars": [{"name": "docs", "image": "example.com/docs:1"}],
        "volumes": [{"name": "data", "emptyDir": {}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "ingress": {"enabled": true, "className": "nginx", "tlsSecretName": "tls"},
        "httpRoute": {"enabled": true, "parentRefs": [{"name": "public"}]},
        "networkPolicy": {"adminFrom": monitoring, "egress": [{"ports": [{"port": 443}]}]},
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "podLabels": {"team": "platform"},
        "podAnnotations": {"example.com/note": "a: b"},
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
    })
}

/// Helm, with no settings but those in `home`.
pub fn helm(home: &TempDir) -> Command {
    let mut command = part_command("helm");
    command.env("HOME", home.path()).env("KUBECONFIG", home.path().join("kubeconfig"));
    command
}

/// Runs `helm VERB` for the release `portico`.
pub async fn release(home: &TempDir, verb: &str, values: &Value) -> Output {
    let file = temporary(&values.to_string());
    let chart = repository().join("charts/portico");
    run(helm(home).args([verb, "portico"]).arg(chart).arg("--values").arg(file.path())).await
}

pub async fn template(values: &Value) -> Output {
    release(&TempDir::new().unwrap(), "template", values).await
}

/// The objects that the chart renders.
pub struct Objects(pub Vec<Value>);

impl Objects {
    pub async fn render(values: &Value) -> Self {
        let Output { status, stdout, stderr } = template(values).await;
        assert!(status.success() && stderr.is_empty(), "{stderr}");
        // Removing an annotation that is not there turns YAML into JSON, with no cluster.
        let (file, mut kubectl) = (temporary(&stdout), part_command("kubectl"));
        kubectl.env("KUBECONFIG", "/dev/null").args(["annotate", "absent-", "--local", "-o", "json", "-f"]);
        let json = run_ok(kubectl.arg(file.path())).await;
        Self(serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect())
    }

    pub fn find(&self, kind: &str) -> Option<&Value> {
        self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == "portico")
    }

    pub fn spec(&self, kind: &str) -> &Value {
        &self.find(kind).unwrap_or_else(|| panic!("no {kind}"))["spec"]
    }

    pub fn pod(&self) -> &Value {
        &self.spec("Deployment")["template"]["spec"]
    }

    pub fn files(&self) -> &Value {
        &self.find("ConfigMap").unwrap()["data"]
    }
}

pub fn temporary(contents: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(file.path(), contents).unwrap();
    file
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

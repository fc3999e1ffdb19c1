//! The chart on a real API server that enforces the `restricted` Pod Security profile. No kubelet runs.

use tempfile::TempDir;

use super::helm::{SINGLE, everything, helm, release, temporary, text};
use crate::harness::*;

#[tokio::test]
async fn the_chart_installs_upgrades_and_uninstalls_under_the_restricted_profile() {
    let cluster = Cluster::start().await;
    cluster.release("install", &json!({"config": SINGLE})).await;
    cluster.create_pod().await.expect("a single node's Pod is refused");

    let before = cluster.get("deployment/portico").await;
    cluster.release("upgrade", &json!({"config": format!("{SINGLE}console: false\n")})).await;
    assert_contains(text(&cluster.get("configmap/portico").await["data"]["portico.yaml"]), "console: false");
    let after = cluster.get("deployment/portico").await;
    assert_eq!(after["metadata"]["generation"], before["metadata"]["generation"], "a new file would restart the Pod");

    cluster.release("upgrade", &everything()).await;
    cluster.create_pod().await.expect("a replica's Pod, with its sidecar, is refused");
    let all = "ConfigMap Deployment HTTPRoute HorizontalPodAutoscaler Ingress NetworkPolicy PersistentVolumeClaim \
               PodDisruptionBudget Service Service ServiceMonitor";
    assert_eq!(cluster.kinds().await.join(" "), all);

    // Shows that the profile is really enforced, and that the way back to a single node works.
    cluster.release("upgrade", &json!({"config": SINGLE, "securityContext": {"allowPrivilegeEscalation": true}})).await;
    assert_contains(cluster.create_pod().await.unwrap_err(), "violates PodSecurity");

    run_ok(helm(&cluster.home).args(["uninstall", "portico"])).await;
    assert_eq!(cluster.kinds().await, ["PersistentVolumeClaim"]);
}

struct Cluster {
    _processes: [Process; 2],
    home: TempDir,
}

impl Cluster {
    async fn start() -> Self {
        let (home, [etcd_port, peer_port, port]) = (TempDir::new().unwrap(), [(); 3].map(|()| free_port()));
        let [store, peer] = [etcd_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = part_command("etcd");
        etcd.args(["--listen-client-urls", &store, "--advertise-client-urls", &store, "--listen-peer-urls", &peer]);
        let etcd = Process::spawn(etcd.arg("--unsafe-no-fsync").current_dir(home.path()));
        wait_for_port(&etcd, etcd_port).await;

        let token = sha256(&rcgen::KeyPair::generate().unwrap().serialize_pem());
        let kubeconfig = json!({
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://127.0.0.1:{port}"), "certificate-authority": "apiserver.crt",
            }}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "mcp"}}],
            "current-context": "test",
        });
        let write = |name: &str, contents: String| std::fs::write(home.path().join(name), contents).unwrap();
        write("kubeconfig", kubeconfig.to_string());
        write("tokens.csv", format!("{token},admin,admin,system:masters\n"));
        run_ok(part_command("openssl").args(["genrsa", "-out", "accounts.key"]).current_dir(home.path())).await;
        let flags = format!(
            "--etcd-servers={store} --secure-port={port} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC --endpoint-reconciler-type=none \
             --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
        );
        let server = Process::spawn(part_command("kube-apiserver").args(flags.split(' ')).current_dir(home.path()));
        wait_for_port(&server, port).await;

        let cluster = Self { _processes: [server, etcd], home };
        until("the API server", async || cluster.kubectl(&["get", "--raw", "/readyz"]).await.is_ok()).await;
        cluster.prepare().await;
        cluster
    }

    /// Makes the namespace, and what controllers and add-ons would have made.
    async fn prepare(&self) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let objects = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "mcp", "labels": labels}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}),
            custom_kind("gateway.networking.k8s.io", "HTTPRoute"),
            custom_kind("monitoring.coreos.com", "ServiceMonitor"),
        ];
        self.create(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), &[]).await.unwrap();
        self.kubectl(&["wait", "crd", "--all", "--for=condition=Established", "--timeout=90s"]).await.unwrap();
    }

    async fn release(&self, verb: &str, values: &Value) {
        let output = release(&self.home, verb, values).await;
        assert!(output.status.success(), "{}", output.stderr);
        assert!(!output.stderr.contains("unknown field"), "{}", output.stderr);
        assert_contains(output.stdout, "MCP endpoint: https://mcp.example.com/mcp");
    }

    /// Does what the Deployment's controller would: Helm succeeds even if every Pod will be refused.
    async fn create_pod(&self) -> Result<String, String> {
        let spec = self.get("deployment/portico").await["spec"]["template"]["spec"].take();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "portico-"}, "spec": spec});
        self.create(&pod, &["--warnings-as-errors"]).await
    }

    async fn kinds(&self) -> Vec<String> {
        let found = self.get("cm,deploy,httproutes,hpa,ing,netpol,pvc,pdb,svc,servicemonitors").await;
        let mut kinds: Vec<_> = items(&found["items"]).map(|object| text(&object["kind"]).to_owned()).collect();
        kinds.sort();
        kinds
    }

    async fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", what, "-o", "json"]).await.unwrap()).unwrap()
    }

    async fn create(&self, object: &Value, flags: &[&str]) -> Result<String, String> {
        let file = temporary(&object.to_string());
        self.kubectl(&[&["create", "-f", file.path().to_str().unwrap()], flags].concat()).await
    }

    async fn kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        let mut kubectl = part_command("kubectl");
        kubectl.env("HOME", self.home.path()).env("KUBECONFIG", self.home.path().join("kubeconfig"));
        let output = run(kubectl.args(arguments)).await;
        if output.status.success() { Ok(output.stdout) } else { Err(output.stderr) }
    }
}

/// A definition that accepts any fields.
fn custom_kind(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

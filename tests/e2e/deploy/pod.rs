//! Does the kubelet's part: runs the rendered Pod's arguments, variables and volumes in an image.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

use tempfile::TempDir;

use super::container::{Container, Launch};
use super::helm::{Objects, text};
use super::image::Image;
use crate::harness::*;

pub struct Pod {
    pub container: Container,
    pub ip: String,
    /// The container's part of the Pod.
    spec: Value,
    volumes: TempDir,
}

impl Pod {
    /// A loopback address for one Pod, since the chart's ports are fixed.
    pub fn free_ip() -> String {
        let [high, low] = free_port().to_be_bytes();
        format!("127.{high}.{low}.1")
    }

    /// `secret` is the data of every Secret. A Pod that listens beyond loopback gets a network of its own.
    pub async fn start(image: &Image, objects: &Objects, secret: &Value) -> Self {
        let (pod, volumes) = (objects.pod(), TempDir::new().unwrap());
        let (spec, security) = (pod["containers"][0].clone(), &pod["securityContext"]);
        assert_eq!(spec["securityContext"]["readOnlyRootFilesystem"], true);
        let args: Vec<_> = items(&spec["args"]).map(|arg| text(arg).to_owned()).collect();
        let listen = args.iter().find_map(|arg| arg.strip_prefix("--listen=")?.rsplit_once(':'));
        let ip = listen.unwrap().0.to_owned();

        let variable = |entry: &Value| {
            let source = &entry["valueFrom"];
            let value = match (entry["value"].as_str(), source["fieldRef"]["fieldPath"].as_str()) {
                (Some(value), _) => value,
                (_, Some("status.podIP")) => &ip,
                _ => text(&secret[text(&source["secretKeyRef"]["key"])]),
            };
            format!("{}={value}", text(&entry["name"]))
        };
        // What Kubernetes adds for a Service named `portico`, wherever the chart's opt-out is overridden.
        let links = [
            "PORTICO_PORT=tcp://10.96.0.7:80",
            "PORTICO_SERVICE_HOST=10.96.0.7",
            "PORTICO_ADMIN_PORT=tcp://10.96.0.8:9464",
        ];

        for volume in items(&pod["volumes"]) {
            let folder = volumes.path().join(text(&volume["name"]));
            fs::create_dir(&folder).unwrap();
            chown(&folder, Some(0), Some(security["fsGroup"].as_u64().unwrap() as u32)).unwrap();
            fs::set_permissions(&folder, Permissions::from_mode(0o2775)).unwrap();
            if volume["configMap"].is_object() {
                project(&folder, objects.files());
            } else if volume["secret"].is_object() {
                project(&folder, secret);
            }
        }
        let mount = |mount: &Value| {
            (volumes.path().join(text(&mount["name"])), text(&mount["mountPath"]).to_owned(), mount["readOnly"] == true)
        };
        let launch = Launch {
            env: items(&spec["env"]).map(variable).chain(links.map(String::from)).collect(),
            user: Some(format!("{}:{}", security["runAsUser"], security["runAsGroup"])),
            mounts: items(&spec["volumeMounts"]).map(mount).collect(),
            isolated: !ip.starts_with("127."),
            args,
        };
        let container = Container::start(image, &launch);
        container.process.wait_for("Admin endpoint:").await;
        Self { container, ip, spec, volumes }
    }

    /// The URL of a path on one of the container's named ports.
    pub fn url(&self, port: &str, path: &str) -> String {
        let port = items(&self.spec["ports"]).find(|entry| entry["name"] == port).unwrap();
        format!("http://{}:{}{path}", self.ip, port["containerPort"])
    }

    pub async fn passes(&self, probe: &str) -> bool {
        let get = &self.spec[probe]["httpGet"];
        let reply = Request::get(&self.url(text(&get["port"]), text(&get["path"]))).try_send().await;
        reply.is_ok_and(|reply| reply.status == 200)
    }

    /// A host whose requests come as if through the Ingress.
    pub async fn user(&self, name: &str, era: Era) -> Host {
        Host::new(&self.url("mcp", "/mcp"), era).header("host", "mcp.example.com").token(&api_key(name)).connect().await
    }

    pub fn update_config(&self, objects: &Objects) {
        project(&self.volumes.path().join("config"), objects.files());
    }
}

/// Writes files as the kubelet does: into a new folder, to which the link `..data` is then swapped.
fn project(volume: &Path, files: &Value) {
    let old = fs::read_link(volume.join("..data")).ok();
    let new = format!("..{}", sha256(&files.to_string()));
    fs::create_dir(volume.join(&new)).unwrap();
    for (name, contents) in files.as_object().unwrap() {
        fs::write(volume.join(&new).join(name), text(contents)).unwrap();
        if !volume.join(name).is_symlink() {
            symlink(format!("..data/{name}"), volume.join(name)).unwrap();
        }
    }
    symlink(new, volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    if let Some(old) = old {
        fs::remove_dir_all(volume.join(old)).unwrap();
    }
}

//! The reference servers, fetched from the machine's own registries by `npx` and `uvx`, as people set them up.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::{ann_and_bob, two_tenants};
use crate::harness::*;

async fn serve(gateway: Gateway, servers: Value) -> Gateway {
    let names: Vec<String> = servers.as_object().unwrap().keys().cloned().collect();
    let gateway = gateway.serve(two_tenants(servers)).await;
    for name in names {
        let status = gateway.wait_for_server(&name, |status| status["state"] != "starting").await;
        assert_eq!(status["state"], "up", "{status}");
    }
    gateway
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

#[tokio::test]
async fn users_of_the_memory_server_share_neither_notes_nor_a_cache() {
    let cache = TempDir::new().unwrap();
    let installed = json!({"command": "mcp-server-memory"});
    let gateway = Gateway::default().env("NPM_CONFIG_CACHE", cache.path());
    let mut gateway = serve(gateway, json!({"fetched": npx("memory", &[]), "installed": installed})).await;
    let (ann, bob) = ann_and_bob(&gateway).await;
    let note = |name| json!({"entities": [{"name": name, "entityType": "note", "observations": []}]});
    for server in ["fetched", "installed"] {
        ann.call(&format!("{server}__create_entities"), note("of-ann")).await;
        bob.call(&format!("{server}__create_entities"), note("of-bob")).await;
    }
    gateway.restart().await;
    for server in ["fetched", "installed"] {
        for (host, own) in [(&ann, "of-ann"), (&bob, "of-bob")] {
            let graph = host.facts(&format!("{server}__read_graph"), json!({})).await;
            assert_eq!(graph["entities"], note(own)["entities"]);
        }
    }
    assert!(is_empty(cache.path()));
}

#[tokio::test]
async fn the_filesystem_server_writes_to_the_folder_in_its_arguments() {
    let data = TempDir::new().unwrap();
    fs::create_dir(data.path().join("acme")).unwrap();
    let own = format!("{}/${{caller.tenant}}", data.path().display());
    let gateway = Gateway::start(two_tenants(json!({"files": npx("filesystem", &[&own])}))).await;
    let (ann, file) = (gateway.user("ann", Era::Modern).await, data.path().join("acme/plans"));
    until("the tools", async || !ann.tool_names().await.is_empty()).await;
    for content in ["first", "second"] {
        ann.call("files__write_file", json!({"path": file, "content": content})).await;
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
}

#[tokio::test]
async fn the_filesystem_server_started_on_the_root_reads_only_its_sandbox() {
    let gateway = Gateway::default();
    let (inside, outside) = (gateway.write("inside/file", "inside"), gateway.write("outside/file", "outside"));
    let entry = merged(npx("filesystem", &["/"]), json!({"sandbox": {"read": ["inside"]}}));
    let gateway = serve(gateway, json!({"files": entry})).await;
    let ann = gateway.user("ann", Era::Modern).await;
    assert_eq!(text_of(&ann.call("files__read_text_file", json!({"path": inside})).await), "inside");
    assert_contains(ann.call_error("files__read_text_file", json!({"path": outside})).await, "EACCES");
    assert_contains(ann.call_error("files__write_file", json!({"path": inside, "content": ""})).await, "EACCES");
}

#[tokio::test]
async fn the_git_server_commits_to_the_repository_in_its_arguments() {
    let (repository, cache) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let path = repository.path();
    run_ok(part_command("git").arg("init").arg(path)).await;
    fs::write(path.join("file"), "text").unwrap();
    let entry = uvx("git", &["--repository", path.to_str().unwrap()]);
    let gateway = serve(Gateway::default().env("UV_CACHE_DIR", cache.path()), json!({"git": entry})).await;
    let ann = gateway.user("ann", Era::Modern).await;
    ann.call("git__git_add", json!({"repo_path": path, "files": ["file"]})).await;
    ann.call("git__git_commit", json!({"repo_path": path, "message": "Add a file"})).await;
    assert_contains(run_ok(part_command("git").arg("log").current_dir(path)).await, "Add a file");
    assert!(is_empty(cache.path()));
}

#[tokio::test]
async fn npx_and_uvx_ask_the_registries_that_the_operator_chose() {
    let (registry, home) = (Fault::http(json!({})).await, TempDir::new().unwrap());
    let url = registry.url();
    fs::create_dir_all(home.path().join(".config/uv")).unwrap();
    fs::write(home.path().join(".npmrc"), format!("@operator:registry={url}/npm/\nfetch-retries=0")).unwrap();
    fs::write(home.path().join(".config/uv/uv.toml"), format!("[[index]]\nurl = '{url}/uv'\ndefault = true")).unwrap();
    let servers = json!({
        "npm": {"command": "npx", "args": ["-y", "@operator/server"]},
        "uv": {"command": "uvx", "args": ["-v", "mcp-server-time"], "sandbox": {"read": [registry.folder()]}},
    });
    let mut gateway = Gateway::default().env("HOME", home.path());
    gateway.program.splice(..0, ["env", "-u", "UV_DEFAULT_INDEX", "-u", "UV_INDEX_URL"].map(Into::into));
    let gateway = gateway.serve(two_tenants(servers)).await;
    // It has no packages, so each names it in its complaint.
    for name in ["npm", "uv"] {
        gateway.process().wait_for(&format!("{url}/{name}")).await;
    }
}

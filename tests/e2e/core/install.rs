//! The gateway as a user gets it: installed by cargo outside the checkout, in front of a server that `npx` fetches.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

#[tokio::test]
async fn it_installs_from_the_crate_and_from_git_and_serves_a_real_server() {
    // The same folder each time, and the tests' own build cache, so that little is compiled again.
    let prefix = format!("portico-install-{:.12}", sha256(&repository().to_string_lossy()));
    let _ = std::fs::remove_dir_all(std::env::temp_dir().join(&prefix));
    let folder = tempfile::Builder::new().prefix(&prefix).rand_bytes(0).tempdir().unwrap();
    let cargo = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO"));
        command.args(arguments).current_dir(folder.path()).env("CARGO_TARGET_DIR", folder.path().join("target"));
        command.env("CARGO_BUILD_BUILD_DIR", binary("portico").ancestors().nth(2).unwrap());
        command.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
        command
    };
    let packaging = ["package", "--package", "portico", "--locked", "--no-verify", "--allow-dirty", "--target-dir"];
    run_ok(cargo(&packaging).arg(folder.path()).current_dir(repository()).env_remove("CARGO_BUILD_BUILD_DIR")).await;
    let name = format!("portico-{}", env!("CARGO_PKG_VERSION"));
    run_ok(part_command("tar").args(["-xmf", &format!("package/{name}.crate")]).current_dir(folder.path())).await;

    let git_url = format!("file://{}", repository().display());
    for (root, source) in [("from-crate", &["--path", &name][..]), ("from-git", &["--git", &git_url, "portico"])] {
        run_ok(cargo(&["install", "--debug", "--locked", "--root", root]).args(source)).await;
        serves_a_call(&folder.path().join(root).join("bin/portico")).await;
    }
}

async fn serves_a_call(program: &Path) {
    let mut gateway = Gateway::default();
    gateway.program = vec![program.into()];
    let entry = npx("everything", &[]);
    let arguments: Vec<_> = ["--", "npx"].into_iter().chain(items(&entry["args"]).filter_map(Value::as_str)).collect();
    let gateway = gateway.serve_arguments(&arguments).await;
    let host = gateway.host(Era::Legacy).await;
    until("the server's tools", async || host.tool_names().await.contains(&"echo".into())).await;
    assert_contains(text_of(&host.call("echo", json!({"message": "installed"})).await), "installed");
}

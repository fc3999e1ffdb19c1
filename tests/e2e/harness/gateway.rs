//! The real binary, serving a configuration in a folder of its own.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::files::replace_file;
use super::parts::search_path;
use super::values::json_lines;
use super::{Era, Host, Output, Process, Request, Signal, api_key, binary, eventually, free_port, until};

/// A command for the `portico` binary, with the parts on its `PATH`.
pub fn portico() -> Command {
    with_parts(binary("portico").into())
}

/// A configuration is YAML text or a `json!` value. Flags set `listen`, `admin_listen` and `state_dir`.
pub struct Gateway {
    pub port: u16,
    pub admin_port: u16,
    /// The program and the arguments before `serve`; a wrapper that ends in `exec` can go in front.
    pub program: Vec<OsString>,
    env: Vec<(String, OsString)>,
    process: Option<Process>,
    folder: TempDir,
}

/// A gateway that has its folder and ports but does not run yet.
impl Default for Gateway {
    fn default() -> Self {
        let (program, folder) = (vec![binary("portico").into()], TempDir::new().unwrap());
        Self { port: free_port(), admin_port: free_port(), program, env: Vec::new(), process: None, folder }
    }
}

impl Gateway {
    pub const FILE: &str = "portico.yaml";

    /// Starts a gateway and waits until it is ready.
    pub async fn start(config: impl ToString) -> Self {
        Self::default().serve(config).await
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub async fn serve(mut self, config: impl ToString) -> Self {
        self.write(Self::FILE, config.to_string());
        self.resume().await;
        self
    }

    /// Starts it on the file, state and ports that it has, and waits until it is ready.
    pub async fn resume(&mut self) {
        self.spawn();
        self.wait_until_ready().await;
    }

    /// Starts it without waiting.
    pub fn spawn(&mut self) -> &Process {
        let mut command = self.serve_command();
        self.process.insert(Process::spawn(command.arg("--config").arg(self.path(Self::FILE))))
    }

    /// Starts it with `arguments` in place of `--config FILE`, and waits until it is ready.
    pub async fn serve_arguments(mut self, arguments: &[&str]) -> Self {
        self.process = Some(Process::spawn(self.serve_command().args(arguments)));
        self.wait_until_ready().await;
        self
    }

    /// What it prints when it refuses to start on `config`.
    pub async fn refusal(mut self, config: impl ToString) -> String {
        self.write(Self::FILE, config.to_string());
        self.spawn();
        let output = self.exit().await;
        assert!(!output.status.success(), "it ended without an error");
        output.stderr
    }

    pub async fn wait_until_ready(&self) {
        self.process().wait_for("Admin endpoint:").await;
        until("the gateway to be ready", async || self.admin("/readyz").send().await.status == 200).await;
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn stop(&self) -> Output {
        self.process().signal(Signal::TERM);
        self.exit().await
    }

    pub async fn kill(&self) -> Output {
        self.process().signal(Signal::KILL);
        self.exit().await
    }

    pub async fn exit(&self) -> Output {
        super::in_time("the gateway to end", self.process().finish()).await
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.resume().await;
    }

    /// Rewrites the file, sends SIGHUP, and waits until the new file is in force.
    pub async fn reload(&self, config: impl ToString) {
        self.await_reload(|| {
            self.write(Self::FILE, config.to_string());
            self.process().signal(Signal::HUP);
        })
        .await;
    }

    /// Makes a change, and waits for the reload that it causes.
    pub async fn await_reload(&self, change: impl FnOnce()) {
        let before = self.status().await["config"].take();
        change();
        until("a reload", async || {
            let now = self.status().await["config"].take();
            assert!(now["error"].is_null() || now["error"] == before["error"], "the file is refused: {now}");
            now["generation"] != before["generation"]
        })
        .await;
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the gateway has not been started")
    }

    /// A path in its folder, where the configuration file and `state` are.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        replace_file(&self.path(name), contents);
        self.path(name)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn admin(&self, path: &str) -> Request {
        Request::get(&format!("http://127.0.0.1:{}{path}", self.admin_port))
    }

    pub async fn status(&self) -> Value {
        self.admin("/status").send().await.json().await
    }

    /// The sum of the series of a metric whose labels hold `labels`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.admin("/metrics").send().await.text().await;
        let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let series = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// Waits until a server's entry in `/status` satisfies `holds`, and returns it.
    pub async fn wait_for_server(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let what = format!("a change in the status of {name}");
        eventually(&what, async || Some(self.status().await["servers"][name].take()).filter(&holds)).await
    }

    /// The key that it made because the file has no `auth`.
    pub fn default_key(&self) -> Option<String> {
        std::fs::read_to_string(self.path("state/api-key")).ok().map(|key| key.trim().to_owned())
    }

    /// A host of `path` that has not connected yet, with the default key if there is one.
    pub fn host_of(&self, path: &str, era: Era) -> Host {
        let mut host = Host::new(&self.url(path), era);
        host.token = self.default_key();
        host
    }

    /// A connected host of `/mcp`, with the default key if there is one.
    pub async fn host(&self, era: Era) -> Host {
        self.host_of("/mcp", era).connect().await
    }

    pub async fn host_with(&self, token: &str, era: Era) -> Host {
        self.host_of("/mcp", era).token(token).connect().await
    }

    /// A connected host with the key that `api_keys` gives this name.
    pub async fn user(&self, name: &str, era: Era) -> Host {
        self.host_with(&api_key(name), era).await
    }

    /// The HTTP status of listing the tools of `/mcp` with this token.
    pub async fn list_status(&self, token: &str) -> u16 {
        self.host_of("/mcp", Era::Modern).token(token).request("tools/list", json!({})).send().await.status
    }

    /// Another of the binary's commands, such as `revoke`, on this gateway's file and state folder.
    pub fn command(&self, name: &str) -> Command {
        let mut command = portico();
        command.arg(name).arg("--config").arg(self.path(Self::FILE)).arg("--state-dir").arg(self.path("state"));
        command
    }

    pub fn log(&self) -> String {
        self.process().stderr()
    }

    /// The audit lines so far. They are written after the reply, so tests usually wait for one.
    pub fn audit(&self) -> Vec<Value> {
        json_lines(&self.process().stdout())
    }

    pub async fn wait_for_audit(&self, matches: impl Fn(&Value) -> bool) -> Value {
        eventually("an audit line", async || self.audit().into_iter().find(&matches)).await
    }

    fn serve_command(&self) -> Command {
        let mut command = with_parts(self.program[0].clone());
        command.args(&self.program[1..]).arg("serve").envs(self.env.iter().cloned()).current_dir(self.folder.path());
        command.args(["--listen", &format!("127.0.0.1:{}", self.port)]);
        command.args(["--admin-listen", &format!("127.0.0.1:{}", self.admin_port)]);
        command.arg("--state-dir").arg(self.path("state"));
        command
    }
}

fn with_parts(program: OsString) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", search_path());
    command
}

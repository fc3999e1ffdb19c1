//! Ports, and real nginx and Redis on them.

use std::sync::Mutex;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};

use super::{Process, merged, part_command, run_ok, sha256, until};

/// A loopback port that is the test's until the tests end, whether or not anything listens on it.
///
/// The kernel gives nobody a port that a socket is bound to, yet lets a server with `SO_REUSEADDR` listen there.
pub fn free_port() -> u16 {
    static HELD: Mutex<Vec<TcpSocket>> = Mutex::new(Vec::new());
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    HELD.lock().unwrap().push(socket);
    port
}

/// Waits until `process` accepts connections on `port`.
pub async fn wait_for_port(process: &Process, port: u16) {
    until(&format!("a listener on port {port}"), async || {
        assert_eq!(process.exit_status(), None, "it ended before listening on port {port}");
        TcpStream::connect(("127.0.0.1", port)).await.is_ok()
    })
    .await;
}

pub struct Nginx {
    pub port: u16,
    pub process: Process,
    _folder: TempDir,
}

impl Nginx {
    /// Runs nginx with its defaults and `http` as its `http` block, in which a server listens on `port`.
    pub async fn start(port: u16, http: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let temporary = Self::temporary_paths();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr warn;
             events {{ worker_connections 4096; }}
             http {{ access_log off; {temporary} {http} }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let process =
            Process::spawn(part_command("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()));
        wait_for_port(&process, port).await;
        Self { port, process, _folder: folder }
    }

    /// The directives that keep its temporary files in its own folder.
    pub fn temporary_paths() -> String {
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat()
    }

    /// Proxies everything on `port` to `target`, with `directives` added to the location.
    pub async fn proxy(port: u16, target: &str, directives: &str) -> Self {
        let location = format!("location / {{ proxy_pass {target}; {directives} }}");
        Self::start(port, &format!("server {{ listen 127.0.0.1:{port}; {location} }}")).await
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }
}

pub struct Redis {
    pub port: u16,
    program: String,
    process: Option<Process>,
    folder: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with("redis-server", "").await
    }

    /// Runs `redis-server`, `redis-sentinel` or `valkey-server` with more lines of configuration.
    pub async fn start_with(program: &str, config: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        std::fs::write(folder.path().join("redis.conf"), format!("bind 127.0.0.1\nport {port}\n{config}\n")).unwrap();
        let mut redis = Self { port, program: program.into(), process: None, folder };
        redis.resume().await;
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The `cluster` section of a replica on it, with `changes`.
    pub fn cluster(&self, changes: Value) -> Value {
        merged(json!({"redis": self.url(), "secret": sha256("a secret"), "listen": "127.0.0.1:0"}), changes)
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("Redis is stopped")
    }

    /// Kills it; only what it has saved comes back with `resume`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub async fn resume(&mut self) {
        let folder = self.folder.path();
        self.process =
            Some(Process::spawn(part_command(&self.program).arg(folder.join("redis.conf")).current_dir(folder)));
        wait_for_port(self.process(), self.port).await;
    }

    /// What `redis-cli` prints for a command.
    pub async fn cli(&self, arguments: &[&str]) -> String {
        run_ok(part_command("redis-cli").args(["-p", &self.port.to_string()]).args(arguments)).await.trim().to_owned()
    }
}

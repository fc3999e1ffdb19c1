//! `portico serve`: starts the gateway, keeps it in line with its file, and drains it.

mod drain;
mod parts;
mod reload;
pub mod signals;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::time::timeout;

use self::drain::drain;
use self::parts::Parts;
use self::reload::Reloader;
use self::signals::Signals;
use crate::config::{self, Config, Overrides, Secrets};
use crate::edge::{self, Edge};
use crate::{auth, process};

/// A server that takes longer than this to be listed does not keep us unready.
const FIRST_LISTING: Duration = Duration::from_secs(20);
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["config", "command"]))]
pub struct Args {
    /// The configuration file; it is reloaded when it changes and on SIGHUP
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where hosts connect [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where /healthz, /readyz, /status and /metrics are [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<SocketAddr>,
    /// The URL by which hosts reach us
    #[arg(long, value_name = "URL")]
    public_url: Option<url::Url>,
    /// Where keys, cached lists and instances' folders are kept
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
    /// A stdio server to serve with no file
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(args: Args) -> Result<(), String> {
    let Args { config: file, listen, admin_listen, public_url, state_dir, command } = args;
    let mut signals = Signals::new()?;
    process::raise_file_limit();
    let overrides = Overrides { listen, admin_listen, public_url, state_dir };
    let stamp = file.as_deref().map(reload::stamp);
    let loaded = match &file {
        Some(file) => config::load_with(file, Secrets::Required, &overrides),
        None => Config::for_command(command, overrides.clone()),
    };
    let mut config = loaded.map_err(|error| error.to_string())?;

    let fixed = reload::Fixed::of(&config);
    let listener = bind("listen", config.listen)?;
    let admin = bind("admin_listen", config.admin_listen)?;
    let (bound, admin_address) = (local_address(&listener)?, local_address(&admin)?);
    config.bind(bound);
    let parts = Parts::open(&config).await?;
    let edge = Edge::new(parts.snapshot(config, None).await?);
    parts.attend(&edge);
    if let Some(cluster) = &edge.snapshot().config.cluster {
        parts.join_cluster(&edge, cluster).await?;
    }
    tokio::spawn(edge::listen(edge.clone(), listener, parts.tls.clone()));
    tokio::spawn(edge::admin::listen(edge.clone(), admin));
    tokio::spawn(become_ready(edge.clone()));
    announce(&edge.snapshot().config, bound, admin_address);

    let mut reloader = file.zip(stamp).map(|(file, stamp)| Reloader::new(file, stamp, overrides, fixed, bound, &edge));
    while let Some(forced) = signals.until_stop(reload::changed(reloader.as_mut())).await {
        if let Some(reloader) = &mut reloader {
            reloader.reload(&parts, &edge, forced).await;
        }
    }
    drain(&parts, &edge, &mut signals).await;
    Ok(())
}

pub fn bind(setting: &str, address: SocketAddr) -> Result<TcpListener, String> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| format!("cannot listen on {address} ({setting}): {error}"))
}

fn local_address(listener: &TcpListener) -> Result<SocketAddr, String> {
    listener.local_addr().map_err(|error| error.to_string())
}

async fn become_ready(edge: Arc<Edge>) {
    timeout(FIRST_LISTING, edge.snapshot().dispatcher.catalog.filled()).await.ok();
    edge.drain.filled.store(true, Ordering::Relaxed);
}

/// The key itself is never printed: this output often ends up in a log.
fn announce(config: &Config, bound: SocketAddr, admin: SocketAddr) {
    let url = format!("{}/mcp", config.base_url());
    let local = format!("{}://{bound}/mcp", if config.tls.is_some() { "https" } else { "http" });
    let mut text = format!("MCP endpoint: {local}\nAdmin endpoint: http://{admin}\n");
    if url != local {
        text += &format!("Public URL: {url}\n");
    }
    if let Some(path) = auth::default_key_path(config) {
        let read_key = format!("cat '{}'", path.display().to_string().replace('\'', r"'\''"));
        text += &format!(
            "\nYour key: {read_key}\nA host given only the URL asks for the key in a browser. Or pass it yourself:\n"
        );
        text += &format!(
            "  claude mcp add --transport http portico {url} --header \"Authorization: Bearer $({read_key})\"\n"
        );
    }
    eprintln!("{text}");
}

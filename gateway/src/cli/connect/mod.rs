//! `portico connect`: publishes local servers to a remote gateway over outbound connections.

mod dial;
mod publisher;

use std::path::PathBuf;
use std::sync::Arc;

use url::Url;

use self::dial::Dialer;
use self::publisher::Publisher;
use super::serve::signals::Signals;
use crate::config::{self, Config, Overrides, Secrets, Transport};
use crate::identity::Digest;

const KEY_VARIABLE: &str = "PORTICO_TUNNEL_KEY";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["config", "command"]))]
#[command(after_help = "The key is read from PORTICO_TUNNEL_KEY. Proxies are taken from HTTPS_PROXY and NO_PROXY.")]
pub struct Args {
    /// The gateway, as in https://mcp.example.com
    url: Url,
    /// The server's name in the gateway's file; with --config, the one server to publish
    #[arg(long, value_name = "SERVER", required_unless_present = "config")]
    name: Option<String>,
    /// A file whose `servers` are published, each under its own name
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A private CA that signed the gateway's certificate
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Allow a plain http URL beyond this machine, which sends the key and all calls unencrypted
    #[arg(long)]
    trusted_network: bool,
    /// Where instances' folders are kept
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
    /// A stdio server to publish with no file
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(args: Args) -> Result<(), String> {
    let mut signals = Signals::new()?;
    let key = std::env::var(KEY_VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    let key = key.ok_or_else(|| {
        format!("set {KEY_VARIABLE} to the key whose hash is in the gateway's file; `portico key new` makes one")
    })?;
    match args.url.scheme() {
        "https" => {}
        "http" if args.trusted_network || config::is_loopback(&args.url) => {}
        _ => return Err("the gateway's URL must be https, or http with --trusted-network".into()),
    }
    let dialer = Dialer::new(&args.url, &key, args.ca.as_deref())?;
    let publisher = Publisher::new(load(&args)?, args.config.is_some())?;
    let outcome = tokio::select! {
        ended = publisher.run(&dialer) => ended,
        () = signals.stop() => Ok(()),
    };
    publisher.shutdown().await;
    outcome
}

fn load(args: &Args) -> Result<Config, String> {
    let overrides = Overrides { state_dir: args.state_dir.clone(), ..Overrides::default() };
    let mut config = match &args.config {
        Some(file) => config::load_with(file, Secrets::Required, &overrides),
        None => Config::for_command(args.command.clone(), overrides),
    }
    .map_err(|error| error.to_string())?;
    match (&args.name, &args.config) {
        (Some(name), None) => config.servers.iter_mut().for_each(|server| Arc::make_mut(server).name.clone_from(name)),
        (Some(name), Some(_)) => config.servers.retain(|server| server.name == *name),
        (None, _) => {}
    }
    if config.servers.is_empty() {
        return Err("the file has no server to publish under that name".into());
    }
    for server in &config.servers {
        if matches!(server.transport, Transport::Tunnel(_)) || server.uses_caller() || server.auth.is_some() {
            return Err(format!(
                "servers.{}: a published server cannot use `tunnel`, `auth` or `${{caller.…}}`",
                server.name
            ));
        }
    }
    // A gateway or another connector may use the same state folder, and children must see into none of it.
    let names = config.servers.iter().map(|server| server.name.as_bytes());
    let own =
        Digest::of(&names.chain([args.url.origin().ascii_serialization().as_bytes()]).collect::<Vec<_>>()).to_string();
    let shared = std::mem::take(&mut config.state_dir);
    config.state_dir = shared.join("connect").join(&own[..12]);
    config.sources.push(shared);
    Ok(config)
}

//! Other proxies, installed from npm and PyPI.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Rig;
use crate::Bench;
use crate::process::{Process, free_address};
use crate::setup::Peer;

/// supergateway has no option for the address that it listens on.
const LOOPBACK_ONLY: &str = "const { prototype } = require('net').Server, { listen } = prototype;
prototype.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done); };";

pub async fn start(bench: &Bench, peer: Peer, rig: &mut Rig) -> Result<()> {
    let folder = bench.peers.as_deref().context("name a folder to install it in with --peers")?;
    let (address, server) = (free_address()?, rig.site.command(0));
    let mut command = bench.cores.command(install(peer, folder)?, false);
    command.args(["--port", &address.port().to_string()]);
    match peer {
        Peer::Supergateway => {
            std::fs::write(rig.site.folder().join("loopback.cjs"), LOOPBACK_ONLY)?;
            command.env("NODE_OPTIONS", "--require ./loopback.cjs");
            command.args(["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none", "--stdio"]);
            command.arg(
                server.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" "),
            );
        }
        Peer::NpmMcpProxy => _ = command.args(["--host", "127.0.0.1", "--server", "stream", "--"]).args(server),
        Peer::PypiMcpProxy => _ = command.args(["--host", "127.0.0.1", "--log-level", "ERROR", "--"]).args(server),
    }
    let mut proxy = Process::start(&mut command, rig.site.folder(), "peer")?;
    proxy.wait_for_port(address).await?;
    rig.proxies.push(proxy);
    rig.target.address = address;
    Ok(())
}

/// Returns the program.
fn install(peer: Peer, folder: &Path) -> Result<PathBuf> {
    let (program, package) = match peer {
        Peer::Supergateway => ("node_modules/.bin/supergateway", "supergateway@4.5.0"),
        Peer::NpmMcpProxy => ("node_modules/.bin/mcp-proxy", "mcp-proxy@6.11.8"),
        Peer::PypiMcpProxy => ("venv/bin/mcp-proxy", "mcp-proxy==0.13.0"),
    };
    let program = folder.join(program);
    if program.exists() {
        return Ok(program);
    }
    if peer == Peer::PypiMcpProxy {
        run(Command::new("python3").args(["-m", "venv"]).arg(folder.join("venv")))?;
        run(Command::new(folder.join("venv/bin/pip")).args(["install", package]))?;
    } else {
        run(Command::new("npm").args(["install", "--ignore-scripts", "--prefix"]).arg(folder).arg(package))?;
    }
    Ok(program)
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

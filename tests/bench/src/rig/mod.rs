//! Starts the servers and the proxy that a setup describes.

mod nginx;
mod peers;
pub mod portico;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio_rustls::TlsConnector;

use crate::Bench;
use crate::credentials::{NEIGHBOUR, bearer, sign_in};
use crate::echo::Server;
use crate::echo::http::Echo;
use crate::host::Target;
use crate::process::Process;
use crate::setup::{Credential, Feature, Listener, Operation, Proxy, Setup, Topology, Transport};

const CERTIFICATE: &str = "certificate.pem";
const PRIVATE_KEY: &str = "key.pem";

/// Everything stops when this is dropped.
pub struct Rig {
    pub target: Target,
    /// The processes that are measured. The one that the load calls is last.
    pub proxies: Vec<Process>,
    /// Portico's admin address.
    pub admin: Option<SocketAddr>,
    pub site: Site,
}

/// What is there before the proxy starts.
pub struct Site {
    setup: Setup,
    /// The first server has a thread to itself, so that a flood of the second does not hold it up.
    echoes: [Echo; 2],
    /// The command of a stdio server, but for its last argument.
    stdio: Vec<String>,
    redis: Option<Process>,
    folder: TempDir,
}

impl Rig {
    pub async fn start(bench: &Bench, setup: Setup) -> Result<Rig> {
        let site = Site {
            setup,
            echoes: [Echo::start(None)?, Echo::start(setup.both_cores.then_some(bench.cores.load))?],
            stdio: vec![std::env::current_exe()?.display().to_string(), "echo".into(), bench.cores.load.to_string()],
            redis: None,
            folder: TempDir::with_prefix("portico-bench-")?,
        };
        let credentials = match setup.credential {
            Credential::Jwt | Credential::FreshJwt => bench.issuer.tokens(setup.users)?,
            Credential::ApiKey | Credential::SignIn => vec![bearer(&bench.issuer.secret)?],
        };
        let target = Target {
            setup,
            address: site.echoes[0].address,
            path: site.path(0),
            tls: (setup.listener != Listener::Plain).then(|| site.make_certificate()).transpose()?,
            credentials: credentials.into(),
            server: 0,
        };
        let mut rig = Rig { target, proxies: Vec::new(), admin: None, site };
        match setup.proxy {
            Proxy::None => {}
            Proxy::Nginx => nginx::start(bench, &mut rig).await?,
            Proxy::Peer(peer) => peers::start(bench, peer, &mut rig).await?,
            Proxy::Portico(topology) => portico::start(bench, topology, &mut rig).await?,
        }
        if setup.credential == Credential::SignIn && rig.admin.is_some() {
            rig.target.credentials = [sign_in(rig.target.address, &bench.issuer.secret).await?].into();
        }
        Ok(rig)
    }

    /// The process that the load calls.
    pub fn proxy(&self) -> &Process {
        self.proxies.last().expect("only a direct call has no proxy")
    }

    /// The same proxy, as another tenant calls it.
    pub fn neighbour(&self, bench: &Bench, operation: Operation, connections: usize, server: usize) -> Result<Target> {
        Ok(Target {
            setup: Setup { operation, connections, ..self.target.setup },
            path: self.site.path(server),
            credentials: [bench.issuer.token(NEIGHBOUR, 0)?].into(),
            server,
            ..self.target.clone()
        })
    }

    /// Fails unless the work that a case claims to include was done.
    pub async fn verify(&mut self) -> Result<()> {
        let (Some(admin), Some(proxy)) = (self.admin, self.proxies.last_mut()) else { return Ok(()) };
        // Lists and searches reach no server, and need leave no line.
        if !matches!(self.site.setup.operation, Operation::List | Operation::Search) {
            proxy.wait_for("an audit line", async |proxy| proxy.wrote_output().then_some(())).await?;
        }
        if self.site.setup.feature == Some(Feature::Tracing) {
            proxy.wait_for("a trace", async |_| self.site.echoes[1].got_traces().then_some(())).await?;
        }
        if self.site.setup.proxy == Proxy::Portico(Topology::Forwarded) {
            let owner = &self.proxies[0];
            ensure!(owner.children()? > 0, "the calls were not forwarded: {}", portico::status(admin).await?);
        }
        Ok(())
    }
}

impl Site {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn server(&self, index: usize, tools: usize) -> Server {
        Server { name: format!("s{index}"), era: self.setup.server, sse: self.setup.transport == Transport::Sse, tools }
    }

    fn url(&self, index: usize) -> String {
        format!("http://{}{}", self.echoes[index.min(1)].address, self.server(index, self.setup.tools))
    }

    fn command(&self, index: usize) -> Vec<String> {
        [&self.stdio[..], &[self.server(index, self.setup.tools).to_string()]].concat()
    }

    /// What the host calls. Where nothing merges lists, one server holds all the tools.
    fn path(&self, index: usize) -> String {
        match self.setup.proxy {
            Proxy::None | Proxy::Nginx => self.server(index, self.setup.servers * self.setup.tools).to_string(),
            Proxy::Portico(_) | Proxy::Peer(_) => "/mcp".into(),
        }
    }

    /// Writes a certificate for the proxy, and returns a client that trusts it.
    fn make_certificate(&self) -> Result<TlsConnector> {
        let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
        std::fs::write(self.folder().join(CERTIFICATE), made.cert.pem())?;
        std::fs::write(self.folder().join(PRIVATE_KEY), made.signing_key.serialize_pem())?;
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone())?;
        let client = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let mut client =
            client.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        client.alpn_protocols = vec![if self.setup.listener == Listener::Http2 { "h2" } else { "http/1.1" }.into()];
        Ok(Arc::new(client).into())
    }
}

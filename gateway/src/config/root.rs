//! The top level of the file, and the rules that span its sections.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use url::Url;

use super::server::ServerEntry;
use super::{
    Admins, Approved, Audit, Auth, Cluster, Endpoint, Limits, LocalPath, Mistake, Server, Tenant, Tls, tenant, urls,
};

/// Portico's configuration file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Where hosts connect.
    #[serde(default = "loopback::<8080>", deserialize_with = "address")]
    pub listen: SocketAddr,
    /// Where `/healthz`, `/readyz`, `/metrics` and `/status` are served, without authentication.
    #[serde(default = "loopback::<9464>", deserialize_with = "address")]
    pub admin_listen: SocketAddr,
    /// The origin at which hosts reach the gateway, and the source of every URL that it advertises.
    /// By default it follows from `listen`.
    #[serde(default, deserialize_with = "urls::http_url")]
    #[schemars(with = "Option<String>")]
    pub public_url: Option<Url>,
    /// Holds keys, stored state and the folders of instances. By default `portico` in the user's state folder.
    #[serde(default = "default_state_dir", deserialize_with = "path")]
    #[schemars(with = "LocalPath", transform = without_default)]
    pub state_dir: PathBuf,
    /// Origins, besides the gateway's own, whose pages may call it: `https://app.example.com`, or `*` for any.
    #[serde(default)]
    pub allowed_origins: Vec<String>,
    /// Values of the `Host` header to accept besides that of `public_url`.
    #[serde(default)]
    pub allowed_hosts: Vec<String>,
    /// Addresses or networks of proxies whose `X-Forwarded-For` is believed.
    #[serde(default, deserialize_with = "networks")]
    #[schemars(with = "Option<Vec<String>>", transform = without_default)]
    pub trusted_proxies: Vec<IpNet>,
    /// Allows plain HTTP beyond loopback, where anyone on the path can read tokens.
    #[serde(default)]
    pub trusted_network: bool,
    /// TLS on `listen`.
    pub tls: Option<Tls>,
    /// Who may call. When it is absent, one key is made on first start. `none` is for loopback only.
    #[serde(default)]
    pub auth: Auth,
    /// The servers behind the gateway, by name. A name is up to 64 letters, digits, `_` and `-`.
    #[serde(rename = "servers")]
    pub(super) entries: IndexMap<String, ServerEntry>,
    /// What each group of callers may use, by name. The first that matches a caller wins, and no match is 403.
    /// It may be left out when there is no identity provider; every key then gets everything.
    pub tenants: Option<IndexMap<String, Tenant>>,
    /// Named subsets, each served at `/endpoints/NAME/mcp` and cut down further by the caller's grants.
    #[serde(default)]
    pub endpoints: IndexMap<String, Endpoint>,
    /// The lock file of approved tool definitions that `portico pin` writes. Any other tool is withheld.
    #[serde(default, deserialize_with = "path")]
    #[schemars(with = "Option<LocalPath>")]
    pub pins: Option<PathBuf>,
    /// Who administers the gateway in the console. By default nobody.
    pub admins: Option<Admins>,
    /// Serves the console at `/console`.
    #[serde(default = "enabled")]
    pub console: bool,
    /// Runs as one of several replicas. Without it, state is kept in `state_dir`.
    pub cluster: Option<Cluster>,
    /// What the audit log holds and where it goes.
    #[serde(default)]
    pub audit: Audit,
    /// Bounds on sizes, counts and waits.
    #[serde(default)]
    pub limits: Limits,

    /// In the order of the file.
    #[serde(skip)]
    pub servers: Vec<Arc<Server>>,
    /// The file and every file that it names: watched for changes, and hidden from children.
    #[serde(skip)]
    pub sources: Vec<PathBuf>,
    /// What the lock file of `pins` holds, by server.
    #[serde(skip)]
    pub approved: Option<HashMap<String, Arc<Approved>>>,
    /// Set by a connector whose gateway has several users.
    #[serde(skip)]
    pub serves_others: bool,
    #[serde(skip)]
    base_url: String,
}

impl Config {
    /// The origin that hosts use, with no slash at the end.
    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// Records the address that was really bound, which differs from `listen` for port 0.
    pub fn bind(&mut self, actual: SocketAddr) {
        self.listen = actual;
        self.derive_base_url();
        self.public_url = Url::parse(&self.base_url).ok();
    }

    pub fn multi_user(&self) -> bool {
        self.serves_others || self.auth.multi_user()
    }

    pub fn multi_tenant(&self) -> bool {
        let keys = self.auth.api_keys();
        match &self.tenants {
            Some(tenants) => tenants.len() > 1 || tenants.values().any(|tenant| tenant.split_by.is_some()),
            None => keys.iter().any(|key| key.tenant != keys[0].tenant),
        }
    }

    pub fn server_index(&self, name: &str) -> Option<usize> {
        self.servers.iter().position(|server| server.name == name)
    }

    /// Fails with the nearest name if there is no such server.
    pub fn known_server(&self, name: &str) -> Result<(), Mistake> {
        match self.server_index(name) {
            Some(_) => Ok(()),
            None => Err(Mistake::unknown("server", name, self.servers.iter().map(|server| server.name.as_str()))),
        }
    }

    pub(super) fn derive_base_url(&mut self) {
        self.base_url = match &self.public_url {
            Some(url) => url.origin().ascii_serialization(),
            None => {
                let ip = if self.listen.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.listen.ip() };
                let scheme = if self.tls.is_some() { "https" } else { "http" };
                format!("{scheme}://{}", SocketAddr::new(ip, self.listen.port()))
            }
        };
    }

    pub(super) fn validate(&self) -> Result<(), Mistake> {
        self.validate_addresses()?;
        self.validate_exposure()?;
        let under = |key| move |mistake: Mistake| mistake.under(key);
        self.limits.validate().map_err(under("limits"))?;
        self.auth.validate(self).map_err(under("auth"))?;
        self.audit.validate().map_err(under("audit"))?;
        self.tls.iter().try_for_each(|tls| tls.validate(self)).map_err(under("tls"))?;
        self.cluster.iter().try_for_each(Cluster::validate).map_err(under("cluster"))?;
        for server in &self.servers {
            server.validate(self).map_err(|mistake| mistake.under(&server.name).under("servers"))?;
        }
        tenant::validate(self)
    }

    fn validate_addresses(&self) -> Result<(), Mistake> {
        if self.public_url.as_ref().is_some_and(|url| !is_origin(url) || !url.scheme().starts_with("http")) {
            let cause = "give only the scheme, host and port, such as https://mcp.example.com; /mcp is added to it";
            return Err(Mistake::at("public_url", cause));
        }
        if self.listen == self.admin_listen && self.listen.port() != 0 {
            return Err(Mistake::at("admin_listen", "must differ from `listen`"));
        }
        for (index, origin) in self.allowed_origins.iter().enumerate() {
            let is_bare = |url: Url| is_origin(&url) && !origin.ends_with('/') && !origin.contains('*');
            if origin != "*" && !Url::parse(origin).is_ok_and(is_bare) {
                let cause = "expected an origin such as https://app.example.com, with no path or final slash";
                return Err(Mistake::at(index, cause).under("allowed_origins"));
            }
        }
        match self.allowed_hosts.iter().position(|host| host.parse::<http::uri::Authority>().is_err()) {
            Some(index) => Err(Mistake::at(index, "expected a host such as mcp.internal:8080").under("allowed_hosts")),
            None => Ok(()),
        }
    }

    fn validate_exposure(&self) -> Result<(), Mistake> {
        let listens_beyond = !self.listen.ip().to_canonical().is_loopback();
        let advertised_beyond = self.public_url.as_ref().is_some_and(|url| !urls::is_loopback(url));
        if self.auth.is_none() && (listens_beyond || advertised_beyond) {
            let key = if listens_beyond { "listen" } else { "public_url" };
            let cause = format!("`none` is for loopback only, and `{key}` reaches further; remove it to get a key");
            return Err(Mistake::at("auth", cause));
        }
        let encrypted = self.tls.is_some() || self.base_url.starts_with("https:");
        if listens_beyond && !encrypted && !self.trusted_network {
            let cause = "beyond loopback, tokens would cross the network in plain text; set `tls`, or an https \
                `public_url` if a proxy in front provides TLS, or `trusted_network: true`";
            return Err(Mistake::at("listen", cause));
        }
        Ok(())
    }
}

fn is_origin(url: &Url) -> bool {
    url.has_host()
        && matches!(url.path(), "" | "/")
        && url.username().is_empty()
        && url.password().or(url.query()).or(url.fragment()).is_none()
}

fn loopback<const PORT: u16>() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, PORT).into()
}

fn enabled() -> bool {
    true
}

fn default_state_dir() -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let in_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };
    let base = variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_STATE_HOME" })
        .or_else(|| Some(std::env::home_dir()?.join(in_home)));
    base.unwrap_or_else(|| "/var/lib".into()).join("portico")
}

fn without_default(schema: &mut schemars::Schema) {
    schema.remove("default");
}

fn path<'de, D: Deserializer<'de>, T: From<PathBuf>>(deserializer: D) -> Result<T, D::Error> {
    LocalPath::deserialize(deserializer).map(|path| path.0.into())
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?.replace("localhost:", "127.0.0.1:");
    text.parse().map_err(|_| de::Error::custom("expected an address and a port, such as 127.0.0.1:8080 or [::]:8080"))
}

fn networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    #[derive(Deserialize)]
    #[serde(try_from = "String")]
    struct Network(IpNet);

    impl TryFrom<String> for Network {
        type Error = &'static str;

        fn try_from(text: String) -> Result<Self, Self::Error> {
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            network.map(Self).map_err(|_| "expected an address or a network, such as 10.0.0.1 or 10.0.0.0/8")
        }
    }

    Ok(Vec::<Network>::deserialize(deserializer)?.into_iter().map(|network| network.0).collect())
}

//! One entry of `servers`.

use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::values::is_name;
use super::{ClientTls, Config, Mistake, Patterns, Sandbox, ServerAuth, Template, Transport, Tunnel, urls};
use crate::identity::Digest;

const LONGEST_PREFIX: usize = 32;

/// A server, with its defaults applied. [`ServerEntry`] describes each setting.
#[derive(Clone, Debug)]
pub struct Server {
    pub name: String,
    pub prefix: String,
    pub description: Option<String>,
    pub transport: Transport,
    pub isolation: Isolation,
    /// `None` is to detect it.
    pub era: Option<Era>,
    pub forward_roots: bool,
    pub warm_spare: bool,
    pub max_instances: Option<usize>,
    pub start_timeout: Duration,
    pub idle_timeout: Duration,
    pub call_timeout: Duration,
    pub refresh: Duration,
    pub tools: Option<Patterns>,
    pub overrides: IndexMap<String, ToolOverride>,
    pub public: bool,
    pub auth: Option<ServerAuth>,
    /// Changes whenever something that affects running instances does, the contents of named files included.
    pub fingerprint: Digest,
    uses_caller: bool,
}

/// Who shares a process, or a session on an HTTP server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    Session,
    #[default]
    User,
    Tenant,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Era {
    Modern,
    Legacy,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum EraSetting {
    #[default]
    Auto,
    Modern,
    Legacy,
}

/// How a tool is shown to hosts.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolOverride {
    /// Replaces the tool's own name; the prefix is still added. Grants and limits go on using its own name.
    pub name: Option<String>,
    /// Replaces the tool's description.
    pub description: Option<String>,
}

/// A server has exactly one of `command`, `url` and `tunnel`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Server")]
pub(super) struct ServerEntry {
    /// The program to run, which speaks MCP on stdio. A bare name is looked up on `PATH`.
    pub command: Option<String>,
    /// The program's arguments.
    pub args: Option<Vec<Template>>,
    /// Variables to set for the program.
    pub env: Option<IndexMap<String, Template>>,
    /// The program's working folder.
    pub cwd: Option<Template>,
    /// Names of the gateway's own variables to pass on to the program.
    pub inherit_env: Option<Vec<String>>,
    /// What the program may read, write and reach.
    pub sandbox: Option<Sandbox>,
    /// The endpoint of an HTTP server.
    #[serde(default, deserialize_with = "urls::http_url")]
    #[schemars(with = "Option<String>")]
    pub url: Option<Url>,
    /// Headers to send to `url`. The caller's own token is never sent.
    pub headers: Option<IndexMap<String, Template>>,
    /// How long to wait for a connection to `url`.
    #[schemars(extend("default" = "10s"))]
    pub connect_timeout: Option<Duration>,
    /// A private CA and a client certificate for `url`.
    pub tls: Option<ClientTls>,
    /// Marks a server that `portico connect` publishes from another machine.
    pub tunnel: Option<Tunnel>,
    /// How the gateway gets a credential for the server.
    auth: Option<ServerAuth>,
    /// Goes before the names of tools and prompts, as in `PREFIX__NAME`. By default the server's name; `""` for none.
    prefix: Option<String>,
    /// Shown in the console and the registry, and read by tool search.
    description: Option<String>,
    /// Who shares an instance. `session` falls back to `user` for hosts that have no sessions.
    #[serde(default)]
    isolation: Isolation,
    /// `modern` is MCP 2026-07-28, `legacy` is any earlier revision, and `auto` asks the server.
    #[serde(default)]
    era: EraSetting,
    /// A ceiling on the tools that anyone may use.
    tools: Option<Patterns>,
    /// Other names and descriptions for tools, by their own names.
    #[serde(default)]
    overrides: IndexMap<String, ToolOverride>,
    /// Lists the server in the registry for callers with no token. Using it still takes one.
    #[serde(default)]
    public: bool,
    /// Lets the server ask hosts for their roots. Some servers then open whatever folder a caller names.
    #[serde(default)]
    forward_roots: bool,
    /// Keeps an unused instance running for the next new user.
    #[serde(default)]
    warm_spare: bool,
    /// The most instances of this server on one replica.
    max_instances: Option<usize>,
    /// How long an instance may take to start.
    #[serde(default = "minutes::<2>")]
    start_timeout: Duration,
    /// How long an instance may be idle before it is stopped.
    #[serde(default = "minutes::<10>")]
    idle_timeout: Duration,
    /// How long a call may go without progress.
    #[serde(default = "minutes::<10>")]
    call_timeout: Duration,
    /// How often its lists are fetched again. By default `5m` with `url`, otherwise `1h`.
    refresh: Option<Duration>,
}

impl Isolation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::User => "user",
            Self::Tenant => "tenant",
            Self::Shared => "shared",
        }
    }
}

impl Server {
    /// Keys that change what is listed, and leave instances as they are.
    pub(super) const CATALOG_KEYS: &[&str] = &["prefix", "description", "tools", "overrides", "public"];

    /// Whether any of its templates does.
    pub fn uses_caller(&self) -> bool {
        self.uses_caller
    }

    /// Every value of the transport that may hold a placeholder.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let (stdio, http) = match &self.transport {
            Transport::Stdio(stdio) => (Some(stdio), None),
            Transport::Http(http) => (None, Some(http)),
            Transport::Tunnel(_) => (None, None),
        };
        let of_stdio = stdio.into_iter().flat_map(|stdio| {
            let env = stdio.env.iter().map(|(_, value)| value);
            stdio.args.iter().chain(env).chain(&stdio.cwd).chain(stdio.sandbox.templates())
        });
        of_stdio.chain(http.into_iter().flat_map(|http| http.headers.iter().map(|(_, value)| value)))
    }

    pub(super) fn new(name: &str, mut entry: ServerEntry, folder: &Path) -> Result<Self, Mistake> {
        if !is_name(name, 64) {
            return Err(Mistake::new("a server's name is 1 to 64 letters, digits, `_` and `-`"));
        }
        let isolation = entry.isolation;
        let transport = Transport::take(&mut entry, isolation, folder)?;
        let refresh = if matches!(transport, Transport::Http(_)) { minutes::<5>() } else { minutes::<60>() };
        let mut server = Self {
            name: name.to_owned(),
            prefix: entry.prefix.unwrap_or_else(|| name.to_owned()),
            description: entry.description,
            transport,
            isolation,
            era: match entry.era {
                EraSetting::Auto => None,
                EraSetting::Modern => Some(Era::Modern),
                EraSetting::Legacy => Some(Era::Legacy),
            },
            forward_roots: entry.forward_roots,
            warm_spare: entry.warm_spare,
            max_instances: entry.max_instances,
            start_timeout: entry.start_timeout,
            idle_timeout: entry.idle_timeout,
            call_timeout: entry.call_timeout,
            refresh: entry.refresh.unwrap_or(refresh),
            tools: entry.tools,
            overrides: entry.overrides,
            public: entry.public,
            auth: entry.auth,
            fingerprint: Digest::default(),
            uses_caller: false,
        };
        let uses_caller = server.templates().any(Template::uses_caller);
        server.uses_caller = uses_caller;
        Ok(server)
    }

    pub(super) fn validate(&self, config: &Config) -> Result<(), Mistake> {
        self.validate_prefix(config).map_err(|mistake| mistake.under("prefix"))?;
        self.validate_overrides().map_err(|mistake| mistake.under("overrides"))?;
        Mistake::refuse_zeroes([
            ("start_timeout", self.start_timeout.is_zero()),
            ("idle_timeout", self.idle_timeout.is_zero()),
            ("call_timeout", self.call_timeout.is_zero()),
            ("refresh", self.refresh.is_zero()),
            ("max_instances", self.max_instances == Some(0)),
        ])?;
        if self.warm_spare && self.uses_caller {
            return Err(Mistake::at("warm_spare", "a server that uses ${caller.…} cannot start before its caller"));
        }
        match &self.transport {
            Transport::Stdio(stdio) => stdio.sandbox.validate(self).map_err(|mistake| mistake.under("sandbox"))?,
            Transport::Http(http) => http.tls.validate().map_err(|mistake| mistake.under("tls"))?,
            Transport::Tunnel(_) => {}
        }
        self.auth.iter().try_for_each(|auth| auth.validate(self, config)).map_err(|mistake| mistake.under("auth"))
    }

    /// These rules keep `PREFIX__NAME` of one server from ever being a name of another.
    fn validate_prefix(&self, config: &Config) -> Result<(), Mistake> {
        let prefix = &self.prefix;
        if prefix.is_empty() {
            return Ok(());
        }
        if !is_name(prefix, LONGEST_PREFIX) || prefix.contains("__") || prefix.ends_with('_') {
            return Err(Mistake::new(format!(
                "a prefix, which is the server's name by default, is at most {LONGEST_PREFIX} letters, digits, \
                 `_` and `-`, with no `__` and no `_` at the end"
            )));
        }
        match config.servers.iter().find(|other| other.prefix == *prefix) {
            Some(first) if first.name != self.name => {
                Err(Mistake::new(format!("server `{}` already has this prefix", first.name)))
            }
            _ => Ok(()),
        }
    }

    fn validate_overrides(&self) -> Result<(), Mistake> {
        let mut taken = std::collections::HashMap::new();
        for (tool, name) in self.overrides.iter().filter_map(|(tool, change)| Some((tool, change.name.as_ref()?))) {
            if !is_name(name, 64) {
                return Err(Mistake::at("name", "a tool's name is 1 to 64 letters, digits, `_` and `-`").under(tool));
            }
            if let Some(first) = taken.insert(name, tool) {
                return Err(Mistake::at("name", format!("`{first}` is already given this name")).under(tool));
            }
        }
        Ok(())
    }
}

fn minutes<const COUNT: u64>() -> Duration {
    Duration::from_mins(COUNT)
}

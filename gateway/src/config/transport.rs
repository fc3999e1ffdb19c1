//! How a server is reached: a command, a URL or a tunnel.

use std::path::{Path, PathBuf};
use std::time::Duration;

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::server::ServerEntry;
use super::{ClientTls, Isolation, Mistake, OneOrMany, Sandbox, Sha256, Template};

/// Headers that HTTP or the protocol needs the gateway to set.
const RESERVED_HEADERS: &[&str] = &[
    "accept",
    "connection",
    "content-length",
    "content-type",
    "last-event-id",
    "mcp-method",
    "mcp-name",
    "mcp-protocol-version",
    "mcp-session-id",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone, Debug)]
pub enum Transport {
    Stdio(Stdio),
    Http(Http),
    Tunnel(Tunnel),
}

#[derive(Clone, Debug)]
pub struct Stdio {
    /// A bare name or an absolute path.
    pub command: String,
    pub args: Vec<Template>,
    pub env: Vec<(String, Template)>,
    /// Absolute once filled in.
    pub cwd: Option<Template>,
    /// The folder of the configuration file, from which relative paths start when there is no `cwd`.
    pub base_dir: PathBuf,
    pub inherit_env: Vec<String>,
    pub sandbox: Sandbox,
}

#[derive(Clone, Debug)]
pub struct Http {
    /// Its path and query may hold a secret.
    pub url: Url,
    pub headers: Vec<(HeaderName, Template)>,
    pub connect_timeout: Duration,
    pub tls: ClientTls,
}

/// A server that dials in.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tunnel {
    /// The hash of the key that may publish this server; a list while keys are rotated.
    pub sha256: OneOrMany<Sha256>,
}

impl Transport {
    pub(super) fn take(entry: &mut ServerEntry, isolation: Isolation, folder: &Path) -> Result<Self, Mistake> {
        let transport = match (entry.command.take(), entry.url.take(), entry.tunnel.take()) {
            (Some(command), None, None) => Self::Stdio(Stdio::take(command, entry, isolation, folder)?),
            (None, Some(url), None) => Self::Http(Http::take(url, entry, isolation)?),
            (None, None, Some(tunnel)) if tunnel.sha256.is_empty() => {
                return Err(Mistake::at("sha256", "give the hash of at least one key").under("tunnel"));
            }
            (None, None, Some(tunnel)) => Self::Tunnel(tunnel),
            _ => return Err(Mistake::new("a server needs exactly one of `command`, `url` and `tunnel`")),
        };
        let left_over = [
            ("args", "command", entry.args.is_some()),
            ("env", "command", entry.env.is_some()),
            ("cwd", "command", entry.cwd.is_some()),
            ("inherit_env", "command", entry.inherit_env.is_some()),
            ("sandbox", "command", entry.sandbox.is_some()),
            ("headers", "url", entry.headers.is_some()),
            ("connect_timeout", "url", entry.connect_timeout.is_some()),
            ("tls", "url", entry.tls.is_some()),
        ];
        match left_over.into_iter().find(|(.., is_set)| *is_set) {
            Some((key, needed, _)) => Err(Mistake::at(key, format!("only for a server with `{needed}`"))),
            None => Ok(transport),
        }
    }
}

impl Stdio {
    fn take(command: String, entry: &mut ServerEntry, isolation: Isolation, folder: &Path) -> Result<Self, Mistake> {
        let mut stdio = Self {
            command: program(command, folder).map_err(|mistake| mistake.under("command"))?,
            args: entry.args.take().unwrap_or_default(),
            env: entry.env.take().unwrap_or_default().into_iter().collect(),
            cwd: entry.cwd.take(),
            base_dir: folder.to_owned(),
            inherit_env: entry.inherit_env.take().unwrap_or_default(),
            sandbox: entry.sandbox.take().unwrap_or_default(),
        };
        for (index, arg) in stdio.args.iter().enumerate() {
            arg.validate(isolation).map_err(|mistake| mistake.under(index).under("args"))?;
        }
        for (name, value) in &stdio.env {
            check_variable_name(name)
                .and(value.validate(isolation))
                .map_err(|mistake| mistake.under(name).under("env"))?;
        }
        for (index, name) in stdio.inherit_env.iter().enumerate() {
            check_variable_name(name).map_err(|mistake| mistake.under(index).under("inherit_env"))?;
        }
        if let Some(cwd) = &mut stdio.cwd {
            cwd.validate(isolation).map_err(|mistake| mistake.under("cwd"))?;
            cwd.anchor(folder);
        }
        Ok(stdio)
    }
}

impl Http {
    fn take(url: Url, entry: &mut ServerEntry, isolation: Isolation) -> Result<Self, Mistake> {
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Mistake::at("url", "put the user and password in an Authorization header, not in the URL"));
        }
        let connect_timeout = entry.connect_timeout.take().unwrap_or(Duration::from_secs(10));
        Mistake::refuse_zeroes([("connect_timeout", connect_timeout.is_zero())])?;
        let mut http = Self { url, headers: Vec::new(), connect_timeout, tls: entry.tls.take().unwrap_or_default() };
        for (name, value) in entry.headers.take().unwrap_or_default() {
            http.add_header(&name, value, isolation).map_err(|mistake| mistake.under(name).under("headers"))?;
        }
        Ok(http)
    }

    fn add_header(&mut self, name: &str, value: Template, isolation: Isolation) -> Result<(), Mistake> {
        let name = HeaderName::try_from(name).map_err(|_| Mistake::new("not a valid header name"))?;
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(Mistake::new("the gateway sets this header itself"));
        }
        if self.headers.iter().any(|(other, _)| *other == name) {
            return Err(Mistake::new("this header is already set; case does not tell headers apart"));
        }
        value.validate(isolation)?;
        self.headers.push((name, value.into_header()?));
        Ok(())
    }
}

pub(super) fn check_variable_name(name: &str) -> Result<(), Mistake> {
    match name.is_empty() || name.contains(['=', '\0']) {
        true => Err(Mistake::new("not a valid name for an environment variable")),
        false => Ok(()),
    }
}

fn program(command: String, folder: &Path) -> Result<String, Mistake> {
    let first_word = command.split(' ').next().unwrap_or_default();
    if command.is_empty() || command.contains('\0') {
        Err(Mistake::new("give the name or path of a program"))
    } else if first_word.contains(std::path::is_separator) {
        Ok(folder.join(command).components().collect::<PathBuf>().to_string_lossy().into_owned())
    } else if first_word != command && !command.contains(":\\") {
        Err(Mistake::new("give only the program here, and its arguments in `args`"))
    } else {
        Ok(command)
    }
}

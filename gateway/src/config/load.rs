//! From a file or a command line to a validated `Config`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use url::Url;

use super::expand::{Expander, STAND_INS, escape};
use super::reader::Reader;
use super::tree::{Node, Value};
use super::{Config, Error, Lock, Mistake, Server, Transport};
use crate::identity::Digest;

/// Whether the variables and files that the configuration refers to must be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrets {
    Required,
    /// Stand-ins replace the missing ones, so the result can be checked and explained but not served.
    Skipped,
}

/// Settings from the command line, which beat the file's.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub listen: Option<SocketAddr>,
    pub admin_listen: Option<SocketAddr>,
    pub public_url: Option<Url>,
    pub state_dir: Option<PathBuf>,
}

pub fn load(path: &Path, secrets: Secrets) -> Result<Config, Error> {
    load_with(path, secrets, &Overrides::default())
}

pub fn load_with(path: &Path, secrets: Secrets, overrides: &Overrides) -> Result<Config, Error> {
    parse(&text_of(path)?, path, secrets, overrides)
}

/// Leaves the lock file of pins unread, for the command that writes it.
pub fn load_unpinned(path: &Path) -> Result<Config, Error> {
    read(&text_of(path)?, Some(path), Secrets::Required, &Overrides::default())
}

/// Reads `text` as if it were the file at `path`.
pub fn parse(text: &str, path: &Path, secrets: Secrets, overrides: &Overrides) -> Result<Config, Error> {
    let mut config = read(text, Some(path), secrets, overrides)?;
    let lock = config.pins.as_deref().filter(|lock| secrets == Secrets::Required || lock.exists());
    config.approved = lock.map(Lock::read).transpose()?.as_ref().map(Lock::approved);
    Ok(config)
}

impl Config {
    /// Serves one command, as the server `local`, with its tools under their own names.
    pub fn for_command(argv: Vec<String>, overrides: Overrides) -> Result<Self, Error> {
        // The shell has already expanded what the user wanted expanded.
        let mut words = argv.iter().map(|word| escape(word));
        let command = words.next().ok_or_else(|| whole_file(None, None, "give a command after --".into()))?;
        let server = serde_json::json!({ "command": command, "args": words.collect::<Vec<_>>(), "prefix": "" });
        read(&serde_json::json!({ "servers": { "local": server } }).to_string(), None, Secrets::Required, &overrides)
    }

    #[cfg(test)]
    pub fn from_yaml(text: &str) -> Result<Self, Error> {
        parse(text, Path::new("portico.yaml"), Secrets::Required, &Overrides::default())
    }
}

fn text_of(path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|error| {
        let hint = if error.kind() == std::io::ErrorKind::InvalidData { "; save it as UTF-8" } else { "" };
        whole_file(Some(path), None, format!("cannot read the file: {error}{hint}"))
    })
}

fn read(text: &str, file: Option<&Path>, secrets: Secrets, overrides: &Overrides) -> Result<Config, Error> {
    let root = Node::parse(text).map_err(|(line, cause)| whole_file(file, Some(line), cause))?;
    let absolute = std::path::absolute(file.unwrap_or(Path::new(".")))
        .map_err(|error| whole_file(file, None, format!("cannot find the current folder: {error}")))?;
    let folder = file.and(absolute.parent()).unwrap_or(&absolute);
    loop {
        let expander = Expander::new(folder.to_owned(), secrets);
        match build(&root, &expander, overrides) {
            Ok(mut config) => {
                config.sources.extend(file.map(|_| absolute.clone()));
                config.sources.extend(config.pins.clone());
                config.sources.extend(expander.files.take());
                let mut seen = std::collections::HashSet::new();
                config.sources.retain(|source| seen.insert(source.clone()));
                return Ok(config);
            }
            Err(mistake) if next_stand_in(root.nearest(&mistake.keys)) => {}
            Err(mistake) => {
                return Err(Error {
                    file: file.map(Path::to_owned),
                    line: Some(root.nearest(&mistake.keys).line),
                    key: mistake.path(),
                    cause: expander.redact(&mistake.cause),
                });
            }
        }
    }
}

fn build(root: &Node, expander: &Expander, overrides: &Overrides) -> Result<Config, Mistake> {
    let mut config = Config::deserialize(Reader { node: root, expander })?;
    config.listen = overrides.listen.unwrap_or(config.listen);
    config.admin_listen = overrides.admin_listen.unwrap_or(config.admin_listen);
    config.public_url = overrides.public_url.clone().or(config.public_url);
    if let Some(folder) = &overrides.state_dir {
        config.state_dir = std::path::absolute(folder).map_err(|error| Mistake::at("state_dir", error.to_string()))?;
    }
    for (name, endpoint) in &mut config.endpoints {
        endpoint.name.clone_from(name);
    }
    for (name, entry) in std::mem::take(&mut config.entries) {
        let mut server =
            Server::new(&name, entry, &expander.folder).map_err(|mistake| mistake.under(&name).under("servers"))?;
        let node = root.nearest(&["servers".into(), name]);
        server.fingerprint = fingerprint(&server, node, config.multi_user());
        config.servers.push(Arc::new(server));
    }
    config.derive_base_url();
    config.validate()?;
    Ok(config)
}

/// A child's confinement depends on whether there are several users, and its relative paths on the file's folder.
fn fingerprint(server: &Server, node: &Node, multi_user: bool) -> Digest {
    let settings = node.digest(Server::CATALOG_KEYS);
    match &server.transport {
        Transport::Stdio(stdio) => {
            Digest::of(&[settings.as_ref(), stdio.base_dir.as_os_str().as_encoded_bytes(), &[multi_user.into()]])
        }
        _ => settings,
    }
}

/// Whether the node has an unset reference for which there is another stand-in to try.
fn next_stand_in(node: &Node) -> bool {
    let Value::Scalar(scalar) = &node.value else { return false };
    let next = scalar.stand_in.get().map(|attempt| attempt + 1).filter(|next| *next <= STAND_INS.len());
    scalar.stand_in.set(next);
    next.is_some()
}

fn whole_file(file: Option<&Path>, line: Option<usize>, cause: String) -> Error {
    Error { file: file.map(Path::to_owned), line, key: String::new(), cause }
}

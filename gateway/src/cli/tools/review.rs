//! What is valid in a file and still deserves a second look.

use std::collections::HashSet;

use crate::auth;
use crate::cli::import::secrets::{is_path, is_secret_header, is_secret_name};
use crate::config::{Config, EVERY_SERVER, Isolation, Server, Stdio, Template, Transport};
use crate::policy::Policy;
use crate::store::Store;

/// Each server with something that several users have in common, and what that is.
pub fn shared(config: &Config) -> Vec<[String; 2]> {
    let servers = config.servers.iter().filter(|_| config.multi_user());
    servers.flat_map(|server| shared_by(server).into_iter().map(|what| [server.name.clone(), what])).collect()
}

fn shared_by(server: &Server) -> Vec<String> {
    let mut found = Vec::new();
    if matches!(server.isolation, Isolation::Tenant | Isolation::Shared) {
        found.push(format!("its instance (isolation: {})", server.isolation.name()));
    }
    let credential = |key: String, value: &Template| Some(format!("the credential in {key}, {}", among(value)?));
    match &server.transport {
        Transport::Stdio(stdio) => {
            found.extend(folders(stdio));
            found.extend(stdio.sandbox.disabled.then(|| "the whole disk (sandbox: none)".into()));
            let secrets = stdio.env.iter().filter(|(name, _)| is_secret_name(name));
            found.extend(secrets.filter_map(|(name, value)| credential(format!("env.{name}"), value)));
            let inherited = stdio.inherit_env.iter().filter(|name| is_secret_name(name));
            found.extend(inherited.map(|name| format!("the credential in {name}, by all")));
        }
        Transport::Http(http) => {
            let secrets = http.headers.iter().filter(|(name, _)| is_secret_header(name.as_str()));
            let secrets = secrets.filter(|(_, value)| !value.uses_caller());
            found.extend(secrets.filter_map(|(name, value)| credential(format!("headers.{name}"), value)));
            let own_token = server.auth.as_ref().filter(|auth| !auth.is_per_user());
            found.extend(own_token.map(|_| "the gateway's own token (auth), by all".into()));
            found.extend(http.tls.key.as_ref().map(|_| "its client certificate, by all".into()));
        }
        Transport::Tunnel(_) => {}
    }
    found
}

/// A path is shown only if it is a folder here, since an argument may be a secret.
fn folders(stdio: &Stdio) -> impl Iterator<Item = String> {
    fn numbered<'a>(key: &'a str, values: &'a [Template]) -> impl Iterator<Item = (String, &'a Template)> {
        values.iter().enumerate().map(move |(index, value)| (format!("{key}.{index}"), value))
    }
    let cwd = stdio.cwd.iter().map(|cwd| ("cwd".to_owned(), cwd));
    let candidates = numbered("args", &stdio.args).chain(cwd).chain(numbered("sandbox.write", &stdio.sandbox.write));
    candidates.filter_map(|(key, value)| {
        let start = value.literal_prefix();
        let path = start.strip_prefix('-').and_then(|flag| flag.split_once('=')).map_or(start, |(_, path)| path);
        let is_folder = !path.is_empty() && stdio.base_dir.join(path).is_dir();
        let shown = if is_folder && !value.uses_caller() { format!(" ({path})") } else { String::new() };
        let is_named = is_folder || is_path(path) || !key.starts_with("args");
        among(value).filter(|_| is_named).map(|who| format!("the path in {key}{shown}, {who}"))
    })
}

/// Who gets the same value, unless each user or instance gets its own.
fn among(value: &Template) -> Option<&'static str> {
    let who = if value.uses_caller() { "within a tenant" } else { "by all" };
    (!value.uses_user() && !value.uses_instance_dir()).then_some(who)
}

/// Keys that would get 403, and administrators who have no way to sign in.
pub fn locked_out(config: &Config) -> Vec<String> {
    let policy = Policy::new(config, &Store::in_memory(), None);
    let placed_by_claims = config.auth.api_keys().iter().filter(|key| key.tenant.is_none());
    let is_placed = |name| auth::key_identity(config, name).is_some_and(|identity| policy.admit(identity).is_ok());
    let mut warnings: Vec<_> = placed_by_claims
        .filter(|key| !is_placed(&key.name))
        .map(|key| format!("the key `{}` is in no tenant; give it a `tenant`, or `claims` that match one", key.name))
        .collect();
    if config.console && config.admins.is_some() && !config.auth.serves_hosts() {
        warnings.push("no administrator can sign in to the console; add `auth.login`".into());
    }
    warnings
}

/// Tenants that nobody can be in, and servers that nobody can use.
pub fn unreachable(config: &Config) -> Vec<String> {
    let Some(tenants) = &config.tenants else { return Vec::new() };
    let named_by_keys: HashSet<_> = config.auth.api_keys().iter().filter_map(|key| key.tenant.as_ref()).collect();
    let (mut warnings, mut granted, mut catch_alls) = (Vec::new(), HashSet::new(), Vec::new());
    for (name, tenant) in tenants {
        let grants = tenant.roles.iter().map(|role| &role.servers).chain([&tenant.servers]);
        granted.extend(grants.flat_map(|grants| grants.keys().map(String::as_str)));
        let earlier = catch_alls.iter().find(|(_, issuer)| [None, tenant.issuer.as_ref()].contains(issuer));
        match (&tenant.matching, earlier) {
            _ if named_by_keys.contains(name) => {}
            (None, _) => warnings.push(format!("nobody is in tenant `{name}`: it has no `match`, and no key names it")),
            (_, Some((first, _))) => {
                warnings.push(format!("nobody is in tenant `{name}`: `{first}` matches everyone first"))
            }
            _ => {}
        }
        if tenant.matching.as_ref().is_some_and(|matching| matching.0.is_empty()) {
            catch_alls.push((name, tenant.issuer.as_ref()));
        }
    }
    let unused = config.servers.iter().filter(|server| granted.is_disjoint(&[&*server.name, EVERY_SERVER].into()));
    warnings.extend(unused.map(|server| format!("no tenant is granted server `{}`", server.name)));
    warnings
}

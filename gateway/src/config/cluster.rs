//! The `cluster` section.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ClientTls, Mistake, OneOrMany, Secret, values};

const SHORTEST_SECRET: usize = 32;

/// What replicas share. A change to it takes a restart.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// The URL of Redis or Valkey: `redis://[USER:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://` for TLS.
    /// With `sentinel` it is a list of sentinels, and with `redis_cluster` a list of some nodes.
    pub redis: OneOrMany<Secret>,
    /// Finds the master through Redis Sentinel.
    pub sentinel: Option<Sentinel>,
    /// Says that the nodes form a Redis Cluster.
    #[serde(default)]
    pub redis_cluster: bool,
    /// A private CA and a client certificate for `rediss://`.
    #[serde(default)]
    pub redis_tls: ClientTls,
    /// Begins every key, so that several gateways can use one Redis without meeting.
    #[serde(default = "default_key_prefix")]
    pub key_prefix: String,
    /// Seals what replicas store and send to each other: at least 32 random characters.
    /// It is a list, newest first, while it is rotated.
    pub secret: OneOrMany<Secret>,
    /// Where other replicas connect.
    #[serde(default = "default_listen")]
    pub listen: SocketAddr,
    /// The `HOST:PORT` that other replicas dial. A bare host or IP address takes the port of `listen`.
    pub advertise: Option<String>,
}

/// A master that sentinels watch. The URLs in `redis` hold the sentinels' own credentials.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sentinel {
    /// The master's name at the sentinels.
    pub master: String,
    /// The user at the master.
    pub username: Option<String>,
    /// The password at the master.
    pub password: Option<Secret>,
    /// The database at the master.
    #[serde(default)]
    pub db: u16,
}

impl Cluster {
    /// `advertise` as `HOST:PORT`, given the port that was bound.
    pub fn advertised(&self, port: u16) -> Option<String> {
        let given = self.advertise.as_ref()?;
        Some(match given.trim_matches(['[', ']']).parse() {
            Ok(address) => SocketAddr::new(address, port).to_string(),
            Err(_) if given.contains(':') => given.clone(),
            Err(_) => format!("{given}:{port}"),
        })
    }

    pub(super) fn validate(&self) -> Result<(), Mistake> {
        if self.secret.is_empty() || self.secret.iter().any(|secret| secret.expose().len() < SHORTEST_SECRET) {
            let cause = format!("give at least {SHORTEST_SECRET} random characters, as from `openssl rand -hex 32`");
            return Err(Mistake::at("secret", cause));
        }
        if !values::is_name(&self.key_prefix, 64) {
            return Err(Mistake::at("key_prefix", "expected up to 64 letters, digits, `_` and `-`"));
        }
        if self.sentinel.is_some() && self.redis_cluster {
            return Err(Mistake::at("redis_cluster", "give either this or `sentinel`"));
        }
        self.redis_tls.validate().map_err(|mistake| mistake.under("redis_tls"))?;
        let takes_list = self.sentinel.is_some() || self.redis_cluster;
        if self.redis.is_empty() || self.redis.len() > 1 && !takes_list {
            return Err(Mistake::at("redis", "give one URL, or several with `sentinel` or `redis_cluster: true`"));
        }
        let cause = "expected a URL such as redis://redis:6379, with any password percent-encoded";
        match self.redis.iter().position(|url| redis::parse_redis_url(url.expose()).is_none()) {
            Some(index) if takes_list => Err(Mistake::at(index, cause).under("redis")),
            Some(_) => Err(Mistake::at("redis", cause)),
            None => Ok(()),
        }
    }
}

fn default_key_prefix() -> String {
    "portico".into()
}

fn default_listen() -> SocketAddr {
    ([0, 0, 0, 0], 7946).into()
}

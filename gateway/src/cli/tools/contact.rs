//! Contacts the servers, identity providers and Redis that a file names.

use std::sync::Arc;

use crate::auth;
use crate::catalog::{self, Hosts, Survey};
use crate::config::Config;
use crate::identity::{Caller, Digest};
use crate::store::Store;

/// Lists each server once. Children get folders apart from those of a gateway that may be running.
pub async fn servers(config: &Config, caller: Option<Arc<Caller>>, hosts: Hosts) -> Result<Vec<Survey>, String> {
    // Users' own credentials are in the gateway's store, if a gateway has ever run.
    let is_per_user = config.servers.iter().filter_map(|server| server.auth.as_ref()).any(|auth| auth.is_per_user());
    let store = match caller.is_some() && is_per_user && (config.cluster.is_some() || config.state_dir.exists()) {
        true => Store::attach(config).await.map_err(|error| error.to_string())?,
        false => Store::in_memory(),
    };
    let mut apart = config.clone();
    let scratch = std::env::temp_dir().join(format!("portico-check-{}", Digest::random()));
    apart.sources.push(std::mem::replace(&mut apart.state_dir, scratch));
    let surveys = catalog::survey(&apart, &store, caller, hosts).await;
    // It was never made if no server needed a folder.
    let _ = std::fs::remove_dir_all(&apart.state_dir);
    surveys
}

/// Each identity provider and Redis, with what was found there.
pub async fn services(config: &Config) -> Vec<(String, Result<String, String>)> {
    let mut services = auth::probe(config).await;
    if config.cluster.is_some() {
        let outcome = Store::attach(config).await.map(|_| "it answers, and the secret fits".into());
        services.push(("Redis".into(), outcome.map_err(|error| error.to_string())));
    }
    services
}

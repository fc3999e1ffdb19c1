//! Instances of servers: who shares them, how they are reached, and how their era is bridged to a host's.

mod admission;
mod audience;
mod bridge;
mod call;
mod connection;
mod credentials;
mod crossing;
mod exchange;
mod handshake;
mod inbox;
mod instance;
mod listen;
mod lists;
mod outlet;
mod parking;
mod pool;
mod profile;
mod question;
mod remote;
mod scope;
mod server;
mod start;
mod status;
mod transport;
mod trouble;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use indexmap::IndexMap;
use parking_lot::Mutex;

pub use audience::{Audiences, Presence};
pub use call::{Call, Host, Requester};
pub use credentials::{Account, Prospect, client_document};
pub use lists::{Greeting, Lists};
pub use outlet::{Outlet, Questions};
pub use profile::Profile;
pub use remote::{Cluster, InstanceOverview, ReplicaOverview, ServerOverview, Terms};
pub use scope::{Change, Scope, What};
pub use server::Server;
pub use status::Status;

use crate::config::{Config, Limits};
use crate::identity::Digest;
use crate::process::{Folders, Launcher};
use crate::store::Store;
use crate::wire::{Allowance, Budget};

/// What all servers share, and what outlives a reload.
pub struct Upstream {
    pub questions: Arc<Questions>,
    pub audiences: Arc<Audiences>,
    budget: Arc<Budget>,
    settings: ArcSwap<Settings>,
    folders: Folders,
    keeper: credentials::Keeper,
    census: admission::Census,
    parking: parking::Lot,
    cluster: OnceLock<Arc<Cluster>>,
    /// By server name: held by a `shared` instance, so that its successor never runs beside it.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

struct Settings {
    limits: Limits,
    launcher: Launcher,
    several_tenants: bool,
    servers: IndexMap<String, Arc<Server>>,
}

impl Settings {
    fn of(config: &Config, servers: &[Arc<Server>]) -> Self {
        Self {
            limits: config.limits.clone(),
            launcher: Launcher::new(config),
            several_tenants: config.multi_tenant(),
            servers: servers.iter().map(|server| (server.name().to_owned(), server.clone())).collect(),
        }
    }
}

impl Upstream {
    pub fn new(config: &Config, store: &Store) -> Arc<Self> {
        Arc::new(Self {
            questions: Arc::default(),
            audiences: Arc::default(),
            budget: Arc::default(),
            settings: ArcSwap::from_pointee(Settings::of(config, &[])),
            folders: Folders::new(&config.state_dir),
            keeper: credentials::Keeper::new(config, store),
            census: admission::Census::default(),
            parking: parking::Lot::default(),
            cluster: OnceLock::new(),
            turns: Mutex::default(),
        })
    }

    /// The servers of `config` in its order, reusing the current ones that did not change. Nothing starts yet.
    pub fn servers(self: &Arc<Self>, config: &Config) -> Result<Vec<Arc<Server>>, String> {
        let launcher = Launcher::new(config);
        let build = |entry: &Arc<crate::config::Server>| {
            launcher.check(entry)?;
            let confined = launcher.needs_folder(entry);
            match self.server(&entry.name) {
                Some(old) if old.config.fingerprint == entry.fingerprint && old.needs_folder == confined => Ok(old),
                _ => Server::new(self, entry, confined),
            }
        };
        config
            .servers
            .iter()
            .map(|entry| build(entry).map_err(|cause| format!("servers.{}: {cause}", entry.name)))
            .collect()
    }

    /// Makes `servers` the current ones. Those that they replace go on until they are retired.
    pub fn reconfigure(&self, config: &Config, servers: &[Arc<Server>]) {
        self.keeper.reconfigure(config);
        self.settings.store(Arc::new(Settings::of(config, servers)));
    }

    pub fn server(&self, name: &str) -> Option<Arc<Server>> {
        self.settings.load().servers.get(name).cloned()
    }

    pub fn current_servers(&self) -> Vec<Arc<Server>> {
        self.settings.load().servers.values().cloned().collect()
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster.get()
    }

    /// How much may be buffered for one message on behalf of `account`.
    pub fn allowance(&self, account: Digest) -> Allowance {
        let limits = &self.settings.load().limits;
        Allowance {
            budget: self.budget.clone(),
            account: account.0,
            budget_size: limits.buffer_budget,
            message_size: limits.message_size,
        }
    }

    pub fn parked_calls(&self) -> usize {
        self.parking.count()
    }

    /// Stops the instances that serve one user, for each user that `doomed` picks.
    pub async fn stop_instances_of(&self, doomed: impl Fn(&crate::identity::Caller) -> bool) {
        let caller = |instance: &instance::Instance| {
            instance.tenancy.lock().from.caller.clone().filter(|_| instance.is_private())
        };
        self.census.stop(|instance| caller(instance).is_some_and(|caller| doomed(&caller))).await;
    }

    /// Stops every instance, busy or not, and waits until they are gone.
    pub async fn shutdown(&self) {
        self.parking.clear();
        self.census.stop_all().await;
    }

    fn limit<T>(&self, pick: impl FnOnce(&Limits) -> T) -> T {
        pick(&self.settings.load().limits)
    }
}

//! What people and editors see of the gateway: the console's pages and the server registry.
//!
//! Pages are rendered here and hold no scripts. They change nothing that the file says.

mod account;
mod activity;
mod explain;
mod health;
mod hosts;
mod registry;
mod servers;
mod text;
mod tool;
mod usage;
mod users;
mod visitor;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use crate::auth::{Auth, pages};
use crate::dispatch::Dispatcher;
use crate::policy::Policy;

const STYLES: &str = include_str!("../../templates/console/console.css");

/// One snapshot's parts.
#[derive(Clone)]
struct Console {
    auth: Auth,
    policy: Arc<Policy>,
    dispatcher: Arc<Dispatcher>,
}

/// Requests should carry the client's `IpAddr` as an extension.
pub fn router(auth: &Auth, policy: &Arc<Policy>, dispatcher: &Arc<Dispatcher>) -> Router {
    let registry = registry::router(auth, dispatcher);
    if !dispatcher.config.console {
        return registry;
    }
    Router::new()
        .route("/console", get(servers::page))
        .route("/console/", get(async || pages::redirect("/console")))
        .route("/console/tool", get(tool::page).post(tool::run))
        .route("/console/hosts", get(hosts::page))
        .route("/console/account", get(account::page).post(account::revoke))
        .route("/console/health", get(health::page))
        .route("/console/usage", get(usage::page))
        .route("/console/activity", get(activity::page))
        .route("/console/users", get(users::page))
        .route("/console/users/cut-off", post(users::cut_off))
        .route("/console/users/restore", post(users::restore))
        .route("/console/explain", get(explain::page).post(explain::run))
        .route("/assets/console.css", get(async || pages::stylesheet(STYLES)))
        .with_state(Console { auth: auth.clone(), policy: policy.clone(), dispatcher: dispatcher.clone() })
        .merge(registry)
}

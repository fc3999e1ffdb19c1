//! The one path of a call: route, permit, count, send, record.

mod confirm;
mod connect;
mod context;
mod feed;
mod intake;
mod notify;
mod present;
mod route;
mod search;
mod state;
mod tasks;
mod trail;

use std::sync::Arc;

use futures_util::FutureExt;

pub use confirm::visible;
pub use context::Context;
pub use feed::{Feed, Followed, Interests};
pub use intake::{Incoming, Subject};
use search::Asked;
use trail::Trail;

use crate::catalog::Catalog;
use crate::config::Config;
use crate::store::Store;
use crate::telemetry::Telemetry;
use crate::upstream::{Call, Outlet, Upstream};
use crate::wire::{Code, Failure, Kind, Object, Raw, Reply};

/// Hosts that keep a list this long without listening for changes come to no harm: every use is checked.
const LIST_TTL_MS: u64 = 60_000;

/// Serves calls under one snapshot of the file.
pub struct Dispatcher {
    pub config: Arc<Config>,
    pub catalog: Catalog,
    pub upstream: Arc<Upstream>,
    pub store: Store,
    pub telemetry: Telemetry,
}

impl Dispatcher {
    /// Serves one request and records it, even if the host leaves before the end.
    pub async fn serve(&self, context: &Context, mut call: Call, outlet: &Outlet) -> Result<Reply, Failure> {
        let asked = context.unwrap_call(&call.method, &mut call.params);
        let context = &*context.for_call(&asked);
        let mut trail = Trail::begin(&self.telemetry, context, &call);
        let outcome = match (context.access.enter_call(), asked, Kind::listed_by(&call.method)) {
            (Err(full), ..) => Err(full),
            (Ok(_slot), Asked::Mistaken(failure), _) => Err(*failure),
            (Ok(_slot), Asked::Search, _) => Box::pin(self.search(context, &call)).await,
            (Ok(_slot), _, Some(kind)) => Box::pin(self.list(context, &call, kind)).await,
            (Ok(_slot), ..) if call.method == "tasks/list" => Box::pin(self.list_tasks(context, &call)).await,
            (Ok(_slot), ..) if self.upstream.keeps_accounts() => {
                self.forward_or_invite(context, call, outlet, &mut trail).boxed().await
            }
            (Ok(_slot), ..) => self.forward(context, call, outlet, &mut trail).await,
        };
        trail.end(&outcome);
        outcome
    }

    async fn forward<'a>(
        &'a self,
        context: &Context,
        mut call: Call,
        outlet: &Outlet,
        trail: &mut Trail<'a>,
    ) -> Result<Reply, Failure> {
        let route = self.route(context, &mut call).await.map_err(|(server, failure)| {
            trail.server = server.map(|server| self.config.servers[server].name.as_str());
            failure
        })?;
        trail.routed(&self.config.servers[route.server].name, &route);

        let permit = route.permit(context, &call)?;
        self.telemetry.admit()?;
        route.mirror_headers(context, &mut call)?;
        let round = self.open_round(&route, &mut call).await?;
        if permit.needs_confirmation()
            && let Some(question) = Box::pin(self.confirm(&route, &mut call, round, outlet)).await?
        {
            return Ok(question);
        }

        let charge =
            if call.is_use() && !round.is_counted() { Some(context.access.charge(&permit).await?) } else { None };

        trail.propagate(&mut call);
        let presenter = self.presenter(context, &route, &call);
        let outcome = self.catalog.server(route.server).call(&permit, call, &presenter.outlet(outlet)).await;
        if let Some(charge) = charge.filter(|_| outcome.as_ref().is_err_and(|failure| !failure.may_have_run)) {
            charge.refund();
        }

        outcome.map(|reply| presenter.present(reply))
    }

    async fn list(&self, context: &Context, call: &Call, kind: Kind) -> Result<Reply, Failure> {
        if call.params.str("cursor").is_some_and(|cursor| !cursor.is_empty()) {
            return Err(Failure::new(Code::InvalidParams, "unknown cursor: every list is one page"));
        }
        self.load_accounts(context).await;
        let list = self.view(context, &call.from).list(kind).await?;
        let result =
            Object::default().with(kind.list_key(), self.with_connect_tools(context, &call.from, kind, list).await);
        Ok(Reply::result(if call.from.host.revision.is_modern() { cacheable(result) } else { result }))
    }
}

/// Marks a result of ours for a modern host's cache. What we emit is always private.
pub fn cacheable(result: Object) -> Object {
    result.with("ttlMs", Raw::of(&LIST_TTL_MS)).with("cacheScope", Raw::literal("\"private\""))
}

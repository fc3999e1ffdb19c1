//! The one path of a call: route, permit, count, send, record.

mod confirm;
mod connect;
mod feed;
mod intake;
mod present;
mod route;
mod search;
mod state;
mod tasks;
mod trail;

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::HeaderMap;

pub use confirm::visible;
pub use feed::{Feed, Followed, Interests};
pub use intake::{Incoming, Subject};

use crate::catalog::{Catalog, View};
use crate::config::Config;
use crate::policy::{Access, Use};
use crate::runtime;
use crate::store::Store;
use crate::telemetry::Telemetry;
use crate::upstream::{Call, Outlet, Requester, Upstream};
use crate::wire::{Code, Failure, Kind, Notification, Object, Raw, Reply};
use search::Asked;
use trail::Trail;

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

/// Who is calling, where.
#[derive(Clone)]
pub struct Context {
    /// Cut down to the endpoint, if that is a named one.
    pub access: Arc<Access>,
    pub path: String,
    /// The server whose own endpoint this is.
    pub single: Option<usize>,
    pub address: Option<IpAddr>,
    /// The request's `Mcp-Param-*` and trace headers.
    pub headers: HeaderMap,
    /// Only approved tools may be used.
    pinned: bool,
    /// The call came through the call tool of tool search, so the host did not know its schema.
    unwrapped: bool,
}

impl Context {
    /// Whether names and methods that the server does not list pass too.
    pub fn is_transparent(&self) -> bool {
        !self.pinned && self.single.and_then(|server| self.access.grant(server)).is_some_and(|grant| grant.is_all())
    }
}

impl Dispatcher {
    /// A server that the caller has no grant on has no endpoint for them, as if it did not exist.
    pub fn context(&self, access: &Arc<Access>, path: &str, address: Option<IpAddr>) -> Result<Context, Failure> {
        let named = |prefix| path.strip_prefix(prefix)?.strip_suffix("/mcp");
        let unknown = || Failure::new(Code::UnknownEndpoint, "there is no such endpoint");
        let single = named("/servers/")
            .map(|name| self.catalog.server_index(name).filter(|server| access.grant(*server).is_some()));
        let access = match named("/endpoints/") {
            Some(name) => access.narrowed(self.config.endpoints.get(name).ok_or_else(unknown)?),
            None => access.clone(),
        };
        let single = single.map(|server| server.ok_or_else(unknown)).transpose()?;
        let (path, pinned) = (path.to_owned(), self.config.approved.is_some());
        Ok(Context { access, path, single, address, headers: HeaderMap::new(), pinned, unwrapped: false })
    }

    pub fn view<'a>(&'a self, context: &'a Context, from: &'a Requester) -> View<'a> {
        View { catalog: &self.catalog, access: &context.access, from, single: context.single }
    }

    /// Serves one request and records it, even if the host leaves before the end.
    pub async fn serve(&self, context: &Context, mut call: Call, outlet: &Outlet) -> Result<Reply, Failure> {
        let asked = context.unwrap_call(&call.method, &mut call.params);
        let context = &*context.for_call(&asked);
        let mut trail = Trail::begin(&self.telemetry, context, &call);
        let outcome =
            match (context.access.enter_call(), Kind::ALL.into_iter().find(|kind| kind.list_method() == call.method)) {
                (Err(full), _) => Err(full),
                (Ok(_slot), _) if let Asked::Mistaken(failure) = &asked => Err(Failure::clone(failure)),
                (Ok(_slot), _) if let Asked::Search = asked => Box::pin(self.search(context, &call)).await,
                (Ok(_slot), Some(kind)) => Box::pin(self.list(context, &call, kind)).await,
                (Ok(_slot), None) if call.method == "tasks/list" => Box::pin(self.list_tasks(context, &call)).await,
                (Ok(_slot), None) if self.upstream.keeps_accounts() => {
                    self.forward_or_invite(context, call, outlet, &mut trail).boxed().await
                }
                (Ok(_slot), None) => self.forward(context, call, outlet, &mut trail).await,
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

        let size = call.params.size();
        let permit = runtime::in_bulk(size, || route.permit(context, &call))?;
        self.telemetry.admit()?;
        runtime::in_bulk(size, || route.mirror_headers(context, &mut call))?;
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

    /// Passes a host's notification to the servers that it may concern.
    pub async fn notify(&self, context: &Context, from: &Requester, notification: Notification) {
        let Notification { method, params } = notification;
        if method == Call::ROOTS_CHANGED {
            self.tell_all(context, Call::new(from.clone(), Call::ROOTS_CHANGED, Object::default())).await;
        } else if let Some(server) =
            context.single.filter(|_| context.is_transparent() && intake::is_extension(&method))
        {
            let mut trail =
                Trail::begin(&self.telemetry, context, &Call::new(from.clone(), &method, Object::default()));
            trail.server = Some(&self.config.servers[server].name);
            let wrapped = Object::default().with("method", method.as_str()).with("params", params);
            trail.end(&self.pass_notification(context, server, Call::new(from.clone(), Call::NOTIFY, wrapped)).await);
        }
    }

    pub async fn end_session(&self, context: &Context, from: &Requester) {
        self.tell_all(context, Call::new(from.clone(), Call::END_SESSION, Object::default())).await;
    }

    /// It can start an instance and have any effect there, so it is admitted as an extension's request is.
    async fn pass_notification(&self, context: &Context, server: usize, call: Call) -> Result<Reply, Failure> {
        let _slot = context.access.enter_call()?;
        let permit = context.access.permit(server, Use::Unlisted)?;
        self.telemetry.admit()?;
        self.catalog.server(server).call(&permit, call, &Outlet::default()).await
    }

    async fn tell_all(&self, context: &Context, call: Call) {
        let concerned =
            self.view(context, &call.from).grants().filter(|(server, _)| self.catalog.server(*server).heeds(&call));
        let tell = async |server| {
            let permit = context.access.permit(server, Use::Server)?;
            self.catalog.server(server).call(&permit, call.clone(), &Outlet::default()).await
        };
        join_all(concerned.map(|(server, _)| tell(server))).await;
    }
}

/// Marks a result of ours for a modern host's cache. What we emit is always private.
pub fn cacheable(result: Object) -> Object {
    result.with("ttlMs", Raw::of(&LIST_TTL_MS)).with("cacheScope", Raw::literal("\"private\""))
}

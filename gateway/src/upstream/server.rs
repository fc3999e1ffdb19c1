//! One entry of `servers`, and the way a call reaches the right instance of it.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::credentials::Credentials;
use super::pool::Pool;
use super::remote::{self, Addressee};
use super::status::Health;
use super::transport::Origin;
use super::{Call, Change, Lists, Outlet, Requester, Scope, Upstream, What, bridge, listen, lists, parking};
use crate::config::{self, Era, Transport};
use crate::identity::Digest;
use crate::policy::Permit;
use crate::wire::{Code, Failure, Message, Object, Raw, Reply};

type Observer = dyn Fn(&Change) + Send + Sync;

pub struct Server {
    pub config: Arc<config::Server>,
    pub(super) upstream: Arc<Upstream>,
    pub(super) needs_folder: bool,
    /// Where an HTTP server is.
    pub(super) origin: Option<Origin>,
    pub(super) credentials: Option<Box<Credentials>>,
    pub(super) pool: Pool,
    pub(super) health: Health,
    /// Cancelled when the file no longer has this server as it is. Its instances stop as their calls end.
    pub(super) retired: CancellationToken,
    pub(super) tunnel: remote::Slot,
    observer: OnceLock<Box<Observer>>,
}

impl Server {
    pub(super) fn new(
        upstream: &Arc<Upstream>,
        config: &Arc<config::Server>,
        needs_folder: bool,
    ) -> Result<Arc<Self>, String> {
        let origin = match &config.transport {
            Transport::Http(http) => Some(Origin::new(http, config.idle_timeout)?),
            _ => None,
        };
        let server = Arc::new(Self {
            config: config.clone(),
            upstream: upstream.clone(),
            needs_folder,
            origin,
            credentials: Credentials::new(config)?,
            pool: Pool::default(),
            health: Health::new(config.era),
            retired: CancellationToken::new(),
            tunnel: remote::Slot::default(),
            observer: OnceLock::new(),
        });
        server.follow_accounts();
        Ok(server)
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn retire(&self) {
        self.retired.cancel();
    }

    pub fn list_wait(&self) -> Duration {
        self.upstream.limit(|limits| limits.list_wait)
    }

    pub fn retirement(&self) -> &CancellationToken {
        &self.retired
    }

    /// `observer` runs before any reply that the server sent after the change.
    pub fn observe(&self, observer: impl Fn(&Change) + Send + Sync + 'static) {
        self.observer.get_or_init(|| Box::new(observer));
    }

    /// Sends a caller's request, which only policy can permit.
    pub async fn call(self: &Arc<Self>, _: &Permit, call: Call, outlet: &Outlet) -> Result<Reply, Failure> {
        self.serve(call, outlet).await
    }

    /// What the server offers `from`; for nobody in particular, it is read through an instance that has served nobody.
    pub async fn lists(self: &Arc<Self>, from: Requester) -> Result<Lists, Failure> {
        let reply = self.serve(Call::new(from, Call::LISTS, Object::default()), &Outlet::default()).await;
        let lists = reply?.body.ok().as_ref().and_then(Lists::from_object);
        let lists = lists.ok_or_else(|| self.failure(Code::ServerFault, "gave lists that cannot be read"))?;
        // They may have been read elsewhere, where the era was found.
        self.assume(if lists.greeting.revision.is_modern() { Era::Modern } else { Era::Legacy });
        Ok(lists)
    }

    async fn serve(self: &Arc<Self>, call: Call, outlet: &Outlet) -> Result<Reply, Failure> {
        if let Some(caller) = call.from.caller.as_ref().filter(|_| self.keeps_accounts()) {
            // The account is part of the scope, which decides where the call goes.
            Box::pin(self.load_account(caller)).await?;
        }
        let cluster = self.upstream.cluster().map(Arc::as_ref);
        match cluster {
            _ if self.is_tunnel() => Box::pin(self.serve_through_tunnel(cluster, call, outlet)).await,
            Some(cluster) if self.origin.is_none() || self.is_isolated(self.era()) => {
                Box::pin(self.serve_in_cluster(cluster, call, outlet)).await
            }
            _ => self.serve_here(call, outlet).await,
        }
    }

    pub(super) async fn serve_here(self: &Arc<Self>, mut call: Call, outlet: &Outlet) -> Result<Reply, Failure> {
        if self.keeps_accounts()
            && let Some(reply) = Box::pin(self.while_unconnected(&call)).await?
        {
            return Ok(reply);
        }
        if parking::is_retry(&call) {
            if let Some(outcome) = Box::pin(parking::resume(&self.upstream, self.name(), &call, outlet)).await {
                return outcome;
            }
            call.params.remove("requestState");
        }
        if let Some(reply) = self.serve_without_starting(&call)? {
            return Ok(reply);
        }
        let mut may_retry = true;
        loop {
            let held = self.acquire(&call.from).await?;
            let connection = held.connection.clone();
            let outcome = match call.method.as_str() {
                Call::LISTS => {
                    Box::pin(lists::fetch(&held, &call.from)).await.map(|lists| Reply::result(lists.into_object()))
                }
                Call::LISTEN => Box::pin(listen::run(held, &call, outlet)).await,
                Call::NOTIFY => {
                    let params = call.params.object("params").unwrap_or_default();
                    let notification = Message::notification(&call.params.str("method").unwrap_or_default(), params);
                    Box::pin(connection.send(notification)).await.map(|()| Reply::result(Object::default()))
                }
                _ => bridge::run(held, &mut call, outlet).await,
            };
            // The instance was gone before it saw the call, so its successor may have it.
            let unseen = outcome.as_ref().is_err_and(|failure| !failure.may_have_run && connection.inbox.is_closed());
            if !(unseen && std::mem::take(&mut may_retry)) {
                self.health.note(outcome.as_ref().err());
                return outcome;
            }
            connection.instance.withdrawn.cancelled().await;
        }
    }

    /// Whether a call that goes to every server could matter to this one.
    pub fn heeds(&self, call: &Call) -> bool {
        match call.method.as_str() {
            Call::END_SESSION => self.is_passing(&call.from) && self.is_isolated(self.era()),
            Call::ROOTS_CHANGED => self.config.forward_roots,
            _ => true,
        }
    }

    /// Takes the calls that mean nothing to an instance that is not running.
    fn serve_without_starting(&self, call: &Call) -> Result<Option<Reply>, Failure> {
        let mut result = Object::default();
        match call.method.as_str() {
            Call::END_SESSION if self.heeds(call) => {
                if let Some(connection) = self.running(&call.from)? {
                    self.withdraw(&connection.instance, None);
                }
            }
            Call::END_SESSION => {}
            Call::ROOTS_CHANGED => {
                let told = |instance: &super::instance::Instance| instance.scope().profile.has_roots();
                if let Some(connection) = self.running(&call.from)?.filter(|connection| told(&connection.instance)) {
                    connection.post(Message::notification(Call::ROOTS_CHANGED, Object::default()));
                }
            }
            "tasks/list" if self.running(&call.from)?.is_none() => result.set("tasks", Raw::literal("[]")),
            _ => return Ok(None),
        }
        Ok(Some(Reply::result(result)))
    }

    pub(super) fn audience(self: &Arc<Self>, scope: &Scope, user: Digest, session: Option<Digest>) -> Option<Outlet> {
        let fits = |from: &Requester| self.key(self.era(), from).is_ok_and(|key| key == *scope);
        let elsewhere =
            || self.far_audience(Addressee { server: self.name().to_owned(), scope: scope.clone(), user, session });
        self.upstream.audiences.find(user, session, self.name(), fits).or_else(elsewhere)
    }

    pub(super) fn announce(&self, scope: Scope, what: What) {
        let change = Change { scope, what };
        self.observed(&change);
        self.spread(change);
    }

    pub(super) fn observed(&self, change: &Change) {
        if let Some(observer) = self.observer.get() {
            observer(change);
        }
    }

    pub(super) fn timed_out(&self, patience: Duration) -> Failure {
        let cause = format!("sent nothing for {} (call_timeout)", humantime::format_duration(patience));
        self.failure(Code::ServerTimeout, cause).may_have_run(true)
    }

    /// `cause` completes a sentence that begins with the server's name.
    pub fn failure(&self, code: Code, cause: impl Display) -> Failure {
        Failure::new(code, format!("server {:?} {cause}", self.name()))
    }
}

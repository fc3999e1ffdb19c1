//! What a host tells its servers without expecting an answer.

use futures_util::future::join_all;

use super::trail::Trail;
use super::{Context, Dispatcher, intake};
use crate::policy::Use;
use crate::upstream::{Call, Outlet, Requester};
use crate::wire::{Failure, Notification, Object, Reply};

impl Dispatcher {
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

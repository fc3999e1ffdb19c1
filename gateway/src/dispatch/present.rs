//! Puts what a server sends back into the host's terms: sealed states and task ids, and URIs that lead back.

use std::borrow::Cow;

use super::route::{Route, Target};
use super::state::Binding;
use super::{Context, Dispatcher};
use crate::catalog::Resources;
use crate::runtime;
use crate::upstream::{Call, Outlet, Requester};
use crate::wire::{Object, Raw, Reply};

pub struct Presenter<'a> {
    dispatcher: &'a Dispatcher,
    context: &'a Context,
    route: &'a Route,
    from: Requester,
    /// For a modern host, which alone is handed states.
    binding: Option<Binding>,
    /// The call starts a 2025-11-25 task, or is about a task of either form.
    is_task: bool,
}

impl Dispatcher {
    pub(super) fn presenter<'a>(&'a self, context: &'a Context, route: &'a Route, call: &Call) -> Presenter<'a> {
        let modern = call.from.host.revision.is_modern();
        let is_task = matches!(route.target, Target::Task) || (!modern && call.params.get("task").is_some());
        Presenter {
            dispatcher: self,
            context,
            route,
            from: call.from.clone(),
            binding: modern.then(|| Binding::of(call)),
            is_task,
        }
    }
}

impl Presenter<'_> {
    pub fn outlet<'o>(&self, outlet: &'o Outlet) -> Cow<'o, Outlet> {
        if !self.is_task {
            return Cow::Borrowed(outlet);
        }
        let seal = self.dispatcher.task_seal(self.route.server, &self.from);
        Cow::Owned(outlet.rewriting(move |message| {
            seal.seal_message(message);
            true
        }))
    }

    pub fn present(&self, mut reply: Reply) -> Reply {
        let Ok(result) = &mut reply.body else { return reply };
        runtime::in_bulk(result.size(), || match &self.binding {
            Some(binding) if result.is("resultType", "input_required") => {
                self.dispatcher.seal_state(binding, self.route.server, false, result)
            }
            Some(_) if result.is("resultType", "task") => self.present_task(result),
            _ if self.is_task => self.present_task(result),
            _ => self.present_content(result),
        });
        reply
    }

    fn present_task(&self, result: &mut Object) {
        let seal = self.dispatcher.task_seal(self.route.server, &self.from);
        seal.seal_id(result);
        seal.seal_related(result);
        if result.get("task").is_some_and(Raw::is_object) {
            result.edit("task", |task| seal.seal_id(task));
        }
        if let Some(mut finished) = result.object("result") {
            self.present_content(&mut finished);
            result.set("result", finished);
        }
        self.present_content(result);
    }

    fn present_content(&self, result: &mut Object) {
        if self.context.single.is_none() && Resources::may_link(result) {
            self.dispatcher.view(self.context, &self.from).known_resources().expose_result(self.route.server, result);
        }
        if self.binding.is_some() {
            if result.get("contents").is_some() || result.get("cacheScope").is_some() {
                let ttl = result.get("ttlMs").cloned().unwrap_or(Raw::literal("0"));
                result.set("ttlMs", ttl);
                result.set("cacheScope", Raw::literal("\"private\""));
            }
        } else if let Some(value) = result.get("structuredContent")
            && self.route.tool().is_some_and(|tool| tool.wraps_output) | !(value.is_object() || value.is_null())
        {
            // Legacy hosts reject structured content that is not an object.
            result.set("structuredContent", Object::default().with("result", value.clone()));
        }
    }
}

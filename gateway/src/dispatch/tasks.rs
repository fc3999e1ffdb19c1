//! Task ids, sealed so that they lead to their server and work for their owner alone.

use std::sync::{Arc, LazyLock};

use futures_util::future::join_all;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::route::{Route, Target};
use super::{Context, Dispatcher};
use crate::identity::{self, Digest, Sealer};
use crate::policy::Use;
use crate::upstream::{Call, Host, Outlet, Profile, Requester};
use crate::wire::revision::meta;
use crate::wire::{Code, Failure, Message, Object, Raw, Reply};

const DAY: u64 = 24 * 3600;
const LIFETIME_DAYS: u64 = 30;
const MAX_PAGES: usize = 100;

/// The ids that this process handed out, by user, server and the server's id, so that a task keeps its id.
static ISSUED: LazyLock<Cache<Digest, String>> = LazyLock::new(|| Cache::new(50_000));

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub server: String,
    pub id: String,
    modern: bool,
    /// With the session, these lead back to the instance that runs the task.
    profile: Profile,
    session: Option<Digest>,
    expires: u64,
}

pub fn unknown(code: Code) -> Failure {
    Failure::new(code, "Task not found")
}

/// Seals the ids of one server's tasks for one requester.
#[derive(Clone)]
pub struct TaskSeal {
    pub sealer: Arc<Sealer>,
    pub server: String,
    pub from: Requester,
}

impl TaskSeal {
    /// Seals `taskId` in a task, or in anything else that has one.
    pub fn seal_id(&self, task: &mut Object) {
        let Some(id) = task.str("taskId") else { return };
        let Requester { host, session, .. } = &self.from;
        let seal = || {
            // Whole days, so that every replica makes the same id.
            let expires = (identity::unix_now() / DAY + 1 + LIFETIME_DAYS) * DAY;
            let modern = host.revision.is_modern();
            let profile = if modern { Profile::default() } else { host.profile.clone() };
            let ticket =
                Ticket { server: self.server.clone(), id: id.to_string(), modern, profile, session: *session, expires };
            Ok::<_, ()>(self.sealer.seal_stable_token(&[b"task", self.from.user().as_ref()], &ticket))
        };
        let sealed = if id.len() > 1024 { seal() } else { ISSUED.get_or_insert_with(&self.key(&id), seal) };
        task.set("taskId", sealed.unwrap_or_default().as_str());
    }

    pub fn seal_related(&self, holder: &mut Object) {
        if holder.get("_meta").is_some_and(|meta| meta.mentions("related-task")) {
            holder.edit("_meta", |meta| meta.edit(meta::RELATED_TASK, |task| self.seal_id(task)));
        }
    }

    /// A server's request to a host may name the host's own task, which is left as it is.
    pub fn seal_message(&self, message: &mut Message) {
        match message {
            Message::Notification(notification) if notification.method.starts_with("notifications/tasks") => {
                self.seal_id(&mut notification.params);
            }
            Message::Notification(notification) => self.seal_related(&mut notification.params),
            Message::Request(request) => self.seal_related(&mut request.params),
            Message::Response(_) => {}
        }
    }

    fn key(&self, id: &str) -> Digest {
        let host = &self.from.host;
        let profile = Raw::of(&(!host.revision.is_modern()).then_some(&host.profile));
        Digest::of(&[self.from.user().as_ref(), self.server.as_bytes(), id.as_bytes(), profile.bytes()])
    }
}

impl Dispatcher {
    pub fn task_seal(&self, server: usize, from: &Requester) -> TaskSeal {
        TaskSeal {
            sealer: self.store.sealer().clone(),
            server: self.config.servers[server].name.clone(),
            from: from.clone(),
        }
    }

    /// The server and ticket behind an id, if it is this user's and of their era's form.
    pub(super) fn open_task(&self, from: &Requester, sealed: &str) -> Option<(usize, Ticket)> {
        let ticket: Ticket = self.store.sealer().open_token(&[b"task", from.user().as_ref()], sealed)?;
        let usable = ticket.expires > identity::unix_now() && ticket.modern == from.host.revision.is_modern();
        Some((self.catalog.server_index(&ticket.server).filter(|_| usable)?, ticket))
    }

    pub(super) fn route_task(&self, call: &mut Call) -> Result<Route, Failure> {
        let host = call.from.host.clone();
        let absent = if host.revision.is_modern() { "tasks/result" } else { "tasks/update" };
        if call.method == absent {
            return Err(Failure::new(Code::UnknownMethod, format!("Method not found: {absent}")));
        }
        if host.revision.is_modern() && !host.profile.has_tasks_extension() {
            return Err(lacks_extension());
        }
        let asked = call.params.get("taskId").cloned();
        let opened = asked.as_ref().and_then(|sealed| self.open_task(&call.from, &sealed.as_str()?));
        let (server, Ticket { id, modern, profile, session, .. }) = opened.ok_or_else(|| unknown(Code::NotFound))?;
        call.params.set("taskId", id.as_str());
        if !modern {
            (call.from.host, call.from.session) = (Arc::new(Host { profile, ..(*host).clone() }), session);
        }
        // What the server says of this task now goes by the id that the host holds.
        let held = asked.as_ref().and_then(Raw::as_str).unwrap_or_default().into_owned();
        ISSUED.insert(self.task_seal(server, &call.from).key(&id), held);
        Ok(Route { server, target: Target::Task, asked })
    }

    /// A reference to a task reaches a server only if it is one of that server's and this user's.
    pub(super) fn open_related_task(&self, server: usize, call: &mut Call) {
        let Some(related) = call.meta.remove(meta::RELATED_TASK) else { return };
        let opened = related.object().and_then(|related| self.open_task(&call.from, &related.str("taskId")?));
        if let Some((_, ticket)) = opened.filter(|(theirs, _)| *theirs == server) {
            call.meta.set(meta::RELATED_TASK, Object::default().with("taskId", ticket.id.as_str()));
        }
    }

    pub(super) async fn list_tasks(&self, context: &Context, call: &Call) -> Result<Reply, Failure> {
        if call.from.host.revision.is_modern() {
            return Err(Failure::new(Code::UnknownMethod, "Method not found: tasks/list"));
        }
        let offers = self.view(context, &call.from).known_offers();
        let lists_tasks = |greeting: &crate::upstream::Greeting| {
            !greeting.revision.is_modern()
                && greeting.capability("tasks").is_some_and(|tasks| tasks.get("list").is_some())
        };
        let listing = offers
            .iter()
            .filter(|offer| offer.listing.as_ref().is_some_and(|listing| lists_tasks(&listing.lists.greeting)));
        let tasks = join_all(listing.map(|offer| self.tasks_on(context, &call.from, offer.server))).await;
        Ok(Reply::result(Object::default().with("tasks", Raw::array_of(tasks.iter().flatten()))))
    }

    /// An instance that several people share lists all their tasks, so only those that we issued to this one pass.
    async fn tasks_on(&self, context: &Context, from: &Requester, index: usize) -> Vec<Raw> {
        let (server, seal, mut tasks) = (self.catalog.server(index), self.task_seal(index, from), Vec::new());
        let Ok(permit) = context.access.permit(index, Use::Server) else { return tasks };
        let is_own = |task: &Object| {
            server.is_per_user() || task.str("taskId").is_some_and(|id| ISSUED.contains_key(&seal.key(&id)))
        };
        let mut params = Object::default();
        for _ in 0..MAX_PAGES {
            let reply = server.call(&permit, Call::new(from.clone(), "tasks/list", params), &Outlet::default()).await;
            let Ok(Reply { body: Ok(page), .. }) = reply else { break };
            page.get("tasks").unwrap_or(&Raw::NULL).for_each(|task| {
                if let Some(mut task) =
                    task.object().filter(is_own).filter(|_| tasks.len() < self.config.limits.list_entries)
                {
                    seal.seal_id(&mut task);
                    tasks.push(task.into());
                }
            });
            let Some(cursor) = page.get("nextCursor").filter(|cursor| cursor.is_string()) else { break };
            params = Object::default().with("cursor", cursor.clone());
        }
        tasks
    }
}

pub fn lacks_extension() -> Failure {
    let needed =
        serde_json::json!({ "requiredCapabilities": { "extensions": { crate::wire::revision::TASKS_EXTENSION: {} } } });
    Failure::new(Code::MissingCapability, "tasks need the tasks extension").with_data(needed)
}

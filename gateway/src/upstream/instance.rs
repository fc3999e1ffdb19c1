//! One process of a server, or one session on it: whom it serves, and whether it is in use.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::exchange::Exchange;
use super::inbox::Takes;
use super::{Call, Greeting, Outlet, Requester, Scope, Server, What};
use crate::identity::Digest;
use crate::process::Scratch;
use crate::wire::{Failure, Kind, Object, Raw, Reply, Revision};

/// A task keeps its instance for its `ttl`, but no longer than this without being polled.
const LONGEST_TASK: Duration = Duration::from_secs(24 * 3600);
const MAX_TASKS: usize = 1024;

pub struct Instance {
    pub server: Arc<Server>,
    pub tenancy: Mutex<Tenancy>,
    pub born: Instant,
    /// Cancelled once it takes no new calls.
    pub withdrawn: CancellationToken,
    /// Cancelled once its process or session is gone.
    pub stopped: CancellationToken,
    /// It has answered a caller, so it is not in a crash loop.
    pub proven: AtomicBool,
    /// Told when a request times out, which may mean that the whole process hangs.
    pub suspected: Notify,
    /// Its process has written something since this was last cleared.
    pub heard: AtomicBool,
    /// Its predecessor's state was lost, and the user is yet to be told.
    has_news: AtomicBool,
    users: AtomicUsize,
    last_used_ms: AtomicU64,
    tasks: Mutex<HashMap<Raw, Instant>>,
    readers: AtomicUsize,
    outdated: AtomicBool,
}

pub struct Tenancy {
    pub scope: Scope,
    /// Who it was started for, or who adopted it.
    pub from: Requester,
    /// It has served nobody, and may go to the next user.
    pub spare: bool,
    pub scratch: Option<Scratch>,
    /// How its predecessor ended, if not by our leave.
    pub lost: Option<&'static str>,
}

impl Instance {
    pub fn new(server: &Arc<Server>, tenancy: Tenancy) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            has_news: AtomicBool::new(tenancy.lost.is_some()),
            tenancy: Mutex::new(tenancy),
            born: Instant::now(),
            withdrawn: CancellationToken::new(),
            stopped: CancellationToken::new(),
            proven: AtomicBool::new(false),
            suspected: Notify::new(),
            heard: AtomicBool::new(false),
            users: AtomicUsize::new(0),
            last_used_ms: AtomicU64::new(0),
            tasks: Mutex::default(),
            readers: AtomicUsize::new(0),
            outdated: AtomicBool::new(false),
        })
    }

    pub fn scope(&self) -> Scope {
        self.tenancy.lock().scope.clone()
    }

    pub fn user(&self) -> Digest {
        self.tenancy.lock().from.user()
    }

    pub fn tenant(&self) -> Digest {
        self.tenancy.lock().from.tenant()
    }

    pub fn is_spare(&self) -> bool {
        self.tenancy.lock().spare
    }

    /// Whether it serves one person at most.
    pub fn is_private(&self) -> bool {
        self.server.is_per_user()
    }

    pub fn hand_over(&self, tenancy: &mut Tenancy, scope: Scope, from: &Requester, lost: Option<&'static str>) {
        (tenancy.scope, tenancy.from, tenancy.spare, tenancy.lost) = (scope, from.clone(), false, lost);
        self.has_news.store(lost.is_some(), Ordering::Relaxed);
    }

    /// A GET stream of its user, on a host like the one that it was started for.
    pub fn audience(&self) -> Option<Outlet> {
        let (scope, from) = {
            let tenancy = self.tenancy.lock();
            (tenancy.scope.clone(), tenancy.from.clone())
        };
        self.server.audience(&scope, from.caller.as_ref()?.user_id, from.session)
    }

    /// How long nothing has been open on it; `None` while a call, task or subscription is.
    pub fn idle_for(&self) -> Option<Duration> {
        let now = Instant::now();
        let mut tasks = self.tasks.lock();
        tasks.retain(|_, expires| *expires > now);
        let last_used = self.born + Duration::from_millis(self.last_used_ms.load(Ordering::Relaxed));
        (tasks.is_empty() && !self.is_held()).then(|| now.saturating_duration_since(last_used))
    }

    pub fn is_held(&self) -> bool {
        self.users.load(Ordering::Acquire) > 0
    }

    pub fn list_changed(&self, kind: Kind) {
        match self.is_spare() {
            true if self.readers.load(Ordering::Acquire) > 0 => self.outdated.store(true, Ordering::Release),
            true => self.announce(What::SpareList),
            false => self.announce(What::List(kind)),
        }
    }

    pub fn renewed(&self) {
        self.announce(What::Renewed);
    }

    pub fn announce(&self, what: What) {
        self.server.announce(self.scope(), what);
    }

    pub fn reading_lists(&self) -> Reading<'_> {
        self.readers.fetch_add(1, Ordering::AcqRel);
        Reading(self)
    }

    /// Notes what a final reply says of tasks, and adds to a tool result that earlier state was lost.
    pub fn served(&self, call: &Call, reply: &mut Reply) {
        if !self.proven.load(Ordering::Relaxed) {
            self.proven.store(true, Ordering::Relaxed);
        }
        let Ok(result) = &mut reply.body else { return };
        match result.object("task") {
            Some(task) => self.note_task(&task),
            None => self.note_task(result),
        }
        if call.method == "tasks/result" {
            call.params.get("taskId").and_then(|id| self.tasks.lock().remove(id));
        }
        if call.method == "tools/call"
            && self.has_news.load(Ordering::Relaxed)
            && let Some(content) = result.get("content")
            && let Some(how) = self.tenancy.lock().lost.take()
        {
            self.has_news.store(false, Ordering::Relaxed);
            let name = self.server.name();
            let text = format!(
                "Note from the gateway: server {name:?} {how} and was restarted, so any state that it held in memory is lost."
            );
            if let Some(content) = content.appended(&Raw::text_block(&text)) {
                result.set("content", content);
            }
        }
    }

    fn note_task(&self, task: &Object) {
        let (Some(id), Some(status)) = (task.get("taskId"), task.str("status")) else { return };
        let mut tasks = self.tasks.lock();
        if matches!(&*status, "completed" | "failed" | "cancelled") {
            tasks.remove(id);
        } else if tasks.len() < MAX_TASKS && id.bytes().len() <= 1024 {
            let ttl =
                task.get("ttlMs").or(task.get("ttl")).and_then(Raw::to).map_or(LONGEST_TASK, Duration::from_millis);
            tasks.insert(id.detached(), Instant::now() + ttl.min(LONGEST_TASK));
        }
    }
}

/// While a spare's lists are being read, a change is taken as part of that reading.
pub struct Reading<'a>(&'a Instance);

impl Reading<'_> {
    pub fn take_outdated(&self) -> bool {
        self.0.outdated.swap(false, Ordering::AcqRel)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.readers.fetch_sub(1, Ordering::AcqRel);
        if self.take_outdated() {
            self.0.announce(What::SpareList);
        }
    }
}

/// Keeps an instance from being idle.
pub struct Use(Arc<Instance>);

impl Use {
    pub fn of(instance: &Arc<Instance>) -> Self {
        instance.users.fetch_add(1, Ordering::AcqRel);
        Self(instance.clone())
    }
}

impl Clone for Use {
    fn clone(&self) -> Self {
        Self::of(&self.0)
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.0.last_used_ms.store(self.0.born.elapsed().as_millis() as u64, Ordering::Relaxed);
        self.0.users.fetch_sub(1, Ordering::AcqRel);
    }
}

/// A started instance, in use.
#[derive(Clone)]
pub struct Held {
    pub connection: Arc<Connection>,
    _use: Use,
}

impl Held {
    pub fn new(connection: Arc<Connection>, _use: Use) -> Self {
        Self { connection, _use }
    }

    pub fn greeting(&self) -> &Greeting {
        self.connection.greeting.get().expect("a connection is handed out only after its handshake")
    }

    pub fn revision(&self) -> Revision {
        self.greeting().revision
    }

    /// A request of our own, to which nothing but the reply matters.
    pub async fn request(&self, from: &Requester, method: &str, params: Object) -> Result<Reply, Failure> {
        let call = Call::new(from.clone(), method, params);
        let exchange = Exchange::open(&self.connection, self.revision(), &call, Takes::default())?;
        let config = &self.connection.instance.server.config;
        let patience = config.call_timeout.min(config.start_timeout);
        tokio::time::timeout(patience, exchange.reply()).await.map_err(|_| self.timed_out(patience))?
    }

    pub fn timed_out(&self, patience: Duration) -> Failure {
        self.connection.instance.suspected.notify_one();
        self.connection.instance.server.timed_out(patience)
    }
}

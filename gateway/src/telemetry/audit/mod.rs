//! The audit log. A call renders its line into its thread's buffer, and one thread writes them in batches.

mod line;
mod recent;
mod sink;
mod writer;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::Thread;
use std::time::Duration;

use arc_swap::ArcSwap;
use opentelemetry_sdk::Resource;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::line::{Clock, Line};
use self::recent::Ring;
pub use self::recent::{Entry, Recent};
use self::sink::Sink;
use super::Record;
use super::record::Verdict;
use crate::config::{Audit, AuditSink, Config, WhenBlocked};
use crate::identity::{Caller, Digest};
use crate::runtime::Shards;
use crate::store::{self, Store};
use crate::wire::{Code, Failure};

/// What waits is counted in steps of this size, so that few calls touch the shared count.
const STEP: usize = 4096;

pub(super) struct AuditLog {
    shared: Arc<Shared>,
    writer: Thread,
    resource: Resource,
}

#[derive(Default)]
struct Shared {
    settings: ArcSwap<Settings>,
    queues: Shards<Queue>,
    /// Bytes that are not yet written, and how many may be before calls are refused.
    waiting: AtomicUsize,
    room: AtomicUsize,
    /// Lines that the writer has taken and not yet written.
    in_hand: AtomicUsize,
    dropped: AtomicU64,
    next_sink: Mutex<Option<Sink>>,
    flushes: Mutex<Vec<oneshot::Sender<()>>>,
    recent: Mutex<Ring>,
}

#[derive(Default)]
struct Settings {
    audit: Audit,
    console: bool,
}

#[derive(Default)]
struct Queue {
    batch: Batch,
    clock: Clock,
}

#[derive(Default)]
struct Batch {
    text: Vec<u8>,
    /// Each line's time in microseconds, its end in `text`, and its kind.
    lines: Vec<(u64, usize, Kind)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// It was let through to a server.
    Call,
    Refusal,
    /// An event, or a request that the gateway answered by itself.
    Other,
}

impl AuditLog {
    pub fn start(config: &Config, resource: Resource) -> Result<Self, String> {
        let sink = Sink::open(&config.audit, &resource)?;
        let shared = Arc::<Shared>::default();
        shared.apply(config);
        let weak = Arc::downgrade(&shared);
        let writer = std::thread::Builder::new().name("audit".into()).spawn(move || writer::run(&weak, sink));
        let writer = writer.map_err(|error| format!("cannot start the audit log: {error}"))?.thread().clone();
        Ok(Self { shared, writer, resource })
    }

    pub fn reconfigure(&self, config: &Config) -> Result<(), String> {
        if self.shared.settings.load().audit != config.audit {
            *self.shared.next_sink.lock() = Some(Sink::open(&config.audit, &self.resource)?);
        }
        self.shared.apply(config);
        Ok(())
    }

    pub fn admit(&self) -> Result<(), Failure> {
        if !self.shared.is_blocked() || self.shared.settings.load().audit.when_blocked == WhenBlocked::Drop {
            return Ok(());
        }
        let message = "the gateway cannot write its audit log, and `audit.buffer` is full; try again later";
        Err(Failure::new(Code::Overloaded, message).retry_after(Duration::from_secs(1)))
    }

    pub fn has_arguments(&self) -> bool {
        self.shared.settings.load().audit.arguments
    }

    pub fn call(&self, record: &Record<'_>) {
        let kind = match record.verdict() {
            Verdict::Refused => Kind::Refusal,
            _ if record.server.is_some() => Kind::Call,
            _ => Kind::Other,
        };
        self.push(kind, |line, audit| line.call(record, audit));
    }

    pub fn event(&self, name: &str, caller: Option<&Caller>, address: Option<IpAddr>, fields: &[(&str, &str)]) {
        self.push(Kind::Other, |line, audit| line.event(name, caller, address, fields, audit));
    }

    /// Returns once every earlier line is written.
    pub async fn flush(&self) {
        let (flush, flushed) = oneshot::channel();
        self.shared.flushes.lock().push(flush);
        self.writer.unpark();
        let _ = flushed.await;
    }

    pub fn report_unwritten(&self) {
        let queued: usize = self.shared.queues.each().map(|queue| queue.batch.lines.len()).sum();
        let lines = queued + self.shared.in_hand.load(Relaxed);
        if lines > 0 {
            tracing::error!(lines, "stopping with audit lines that could not be written");
        }
    }

    /// Reads whether the buffer is full, and how many lines have been dropped.
    pub fn health(&self) -> impl Fn() -> (bool, u64) + use<> {
        let shared = self.shared.clone();
        move || (shared.is_blocked(), shared.dropped.load(Relaxed))
    }

    /// Stores this replica's recent lines for the console.
    pub async fn save(&self, store: &Store, run: Digest) -> store::Result<()> {
        recent::save(&self.shared.recent, store, run).await
    }

    fn push(&self, kind: Kind, render: impl FnOnce(&mut Line<'_>, &Audit)) {
        let Settings { audit, console } = &**self.shared.settings.load();
        if !console && audit.sink() == AuditSink::None {
            return;
        }
        // Other lines are cheap to cause, so they must not take the room of calls that were admitted.
        let reserve = match (audit.when_blocked, kind) {
            (WhenBlocked::Drop, _) => 1,
            (WhenBlocked::Refuse, Kind::Refusal | Kind::Other) => 2,
            (WhenBlocked::Refuse, Kind::Call) => 16,
        };
        if self.shared.waiting.load(Relaxed) >= audit.buffer.0.saturating_mul(reserve) {
            if self.shared.dropped.fetch_add(1, Relaxed).is_multiple_of(100_000) {
                tracing::error!("the audit log is blocked and lines are being dropped; a later line says how many");
            }
            return;
        }
        let Queue { batch, clock } = &mut *self.shared.queues.local();
        let start = batch.text.len();
        let time = Line::write(&mut batch.text, clock, |line| render(line, audit));
        batch.lines.push((time, batch.text.len(), kind));
        if batch.text.len() / STEP > start / STEP {
            self.shared.waiting.fetch_add((batch.text.len() / STEP - start / STEP) * STEP, Relaxed);
        }
        if start == 0 {
            self.writer.unpark();
        }
    }
}

impl Shared {
    fn apply(&self, config: &Config) {
        self.room.store(config.audit.buffer.0, Relaxed);
        self.settings.store(Arc::new(Settings { audit: config.audit.clone(), console: config.console }));
    }

    fn is_blocked(&self) -> bool {
        self.waiting.load(Relaxed) >= self.room.load(Relaxed)
    }
}

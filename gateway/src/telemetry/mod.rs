//! What the gateway tells of its work: audit lines, metrics, traces and usage counts.

mod audit;
mod logging;
mod metrics;
mod otlp;
mod record;
#[cfg(test)]
mod tests;
mod traces;
mod usage;

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};

use self::audit::AuditLog;
pub use self::audit::{Entry, Recent};
pub use self::logging::init_logging;
use self::metrics::Metrics;
pub use self::metrics::{Gauges, ServerGauge};
pub use self::record::Record;
pub use self::traces::Span;
use self::traces::Traces;
use self::usage::Usage;
pub use self::usage::{Counts, Period, UsageRow, read_usage};
use crate::config::Config;
use crate::identity::{Caller, Digest};
use crate::store::{self, Store};
use crate::wire::Failure;

/// Divides the hour, so that no stretch between two saves spans two periods of usage.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Telemetry(Arc<Inner>);

struct Inner {
    audit: AuditLog,
    metrics: Metrics,
    traces: Traces,
    usage: Usage,
    store: Store,
    /// Names what this process stores, so that replicas never write the same record.
    run: Digest,
    saving: tokio::sync::Mutex<()>,
}

impl Telemetry {
    pub fn start(config: &Config, store: &Store) -> Result<Self, String> {
        let run = Digest::random();
        let resource = otlp::resource(run);
        let audit = AuditLog::start(config, resource.clone())?;
        let metrics = Metrics::new(resource.clone(), &audit, store)?;
        let traces = Traces::new(resource)?;
        let (usage, saving) = Default::default();
        let inner = Arc::new(Inner { audit, metrics, traces, usage, store: store.clone(), run, saving });
        tokio::spawn(keep_saving(Arc::downgrade(&inner)));
        Ok(Self(inner))
    }

    pub fn reconfigure(&self, config: &Config) {
        if let Err(error) = self.0.audit.reconfigure(config) {
            tracing::error!(%error, "the audit log keeps its earlier settings");
        }
    }

    /// Refuses a call whose audit line could not be kept.
    pub fn admit(&self) -> Result<(), Failure> {
        self.0.audit.admit()
    }

    /// Whether a [`Record`] needs its `arguments`.
    pub fn audits_arguments(&self) -> bool {
        self.0.audit.has_arguments()
    }

    /// Opens the span of a request. It is `None` when tracing is off and the host sent no context to pass on.
    pub fn span(
        &self,
        method: &str,
        name: Option<&str>,
        traceparent: Option<&str>,
        tracestate: Option<&str>,
    ) -> Option<Span> {
        self.0.traces.start(method, name, traceparent, tracestate)
    }

    /// Audits, measures and counts a request that has ended, and ends its span.
    pub fn record(&self, record: &Record<'_>) {
        if record.audit {
            self.0.audit.call(record);
        }
        self.0.metrics.record(record);
        self.0.usage.count(record);
        if let Some(span) = &record.span {
            span.end(record);
        }
    }

    /// Audits something other than a call. `name` comes from our code, never from a peer.
    pub fn event(&self, name: &str, caller: Option<&Caller>, address: Option<IpAddr>, fields: &[(&str, &str)]) {
        self.0.audit.event(name, caller, address, fields);
        self.0.metrics.event(name);
    }

    /// Sets where the gauges are read from.
    pub fn observe(&self, gauges: impl Fn() -> Gauges + Send + Sync + 'static) {
        self.0.metrics.observe(Box::new(gauges));
    }

    /// The metrics in Prometheus's text format.
    pub fn render_metrics(&self) -> String {
        self.0.usage.collect(&self.0.metrics);
        self.0.metrics.render()
    }

    /// The latest calls and refusals of every replica. There are none while the console is off.
    pub async fn recent(&self) -> store::Result<Recent> {
        self.save().await;
        Recent::read(&self.0.store).await
    }

    /// Stores usage and recent calls now, so that [`read_usage`] need not wait for this replica's next save.
    pub async fn save(&self) {
        self.0.save(true).await;
    }

    /// Writes out everything that waits, for at most `deadline`.
    pub async fn shutdown(&self, deadline: Duration) {
        let inner = self.0.clone();
        inner.usage.collect(&inner.metrics);
        let audit = async {
            inner.audit.flush().await;
            inner.save(true).await;
        };
        let exports = (inner.clone(), inner.clone());
        let all = async {
            let traces = on_a_thread(move || exports.0.traces.shutdown(deadline));
            tokio::join!(audit, inner.save(true), traces, on_a_thread(move || exports.1.metrics.shutdown()))
        };
        if tokio::time::timeout(deadline, all).await.is_err() {
            inner.audit.report_unwritten();
        }
    }
}

impl Inner {
    async fn save(&self, at_once: bool) {
        self.usage.collect(&self.metrics);
        let _turn = self.saving.lock().await;
        let saved =
            tokio::join!(self.usage.save(&self.store, self.run, at_once), self.audit.save(&self.store, self.run));
        if let Err(error) = saved.0.and(saved.1)
            && self.store.is_up()
        {
            tracing::warn!(%error, "cannot store usage; it is kept for the next try");
        }
    }
}

async fn keep_saving(inner: Weak<Inner>) {
    loop {
        let past = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() % SAVE_INTERVAL.as_millis();
        tokio::time::sleep(SAVE_INTERVAL - Duration::from_millis(past as u64)).await;
        let Some(inner) = inner.upgrade() else { return };
        inner.save(false).await;
    }
}

/// Not `spawn_blocking`, since the runtime would wait for a dead collector before the process could end.
async fn on_a_thread(work: impl FnOnce() + Send + 'static) {
    let (running, done) = tokio::sync::oneshot::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        work();
        drop(running);
    });
    let _ = done.await;
}

//! The metrics, which are the same on `/metrics` and over OTLP.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use foldhash::{HashMap, HashSet};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{BoundHistogram, Counter, Histogram, Meter, MeterProvider};
use opentelemetry_otlp::{MetricExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};

use super::audit::AuditLog;
use super::otlp::Signal;
use super::record::{Labels, OTHER};
use super::{Counts, Record};
use crate::runtime::Shards;
use crate::store::Store;

const METRICS: Signal = Signal("METRICS");
/// Those of the conventions, and two below them, since a local tool answers in less than 10 ms.
const BUCKETS: [f64; 16] = [0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1., 2., 5., 10., 30., 60., 120., 300.];
/// The SDK lumps together whatever exceeds 2,000 series, so names give way first and outcomes stay readable.
const MAX_NAMED_SERIES: usize = 1200;
const MAX_TENANTS: usize = 200;
const MAX_CACHED_SERIES: usize = 1 << 15;

/// The state of the gateway at one moment.
#[derive(Clone, Debug, Default)]
pub struct Gauges {
    pub streams: usize,
    pub calls: usize,
    /// The file on disk is the one in use.
    pub config_ok: bool,
    pub servers: Vec<ServerGauge>,
}

#[derive(Clone, Debug, Default)]
pub struct ServerGauge {
    pub name: String,
    pub up: bool,
    pub instances: usize,
    pub starts: u64,
}

type Source = Box<dyn Fn() -> Gauges + Send + Sync>;

pub(super) struct Metrics {
    provider: SdkMeterProvider,
    registry: Registry,
    duration: Histogram<f64>,
    calls: Counter<u64>,
    events: Counter<u64>,
    series: Shards<Series>,
    named_series: Mutex<HashSet<Vec<u8>>>,
    tenants: Mutex<HashSet<String>>,
    source: Arc<ArcSwapOption<Source>>,
}

/// Histograms that are already bound to their labels, so that a call hashes one short key and allocates nothing.
#[derive(Default)]
struct Series {
    bound: HashMap<Box<[u8]>, BoundHistogram<f64>>,
    key: Vec<u8>,
}

impl Metrics {
    pub fn new(resource: Resource, audit: &AuditLog, store: &Store) -> Result<Self, String> {
        let registry = Registry::new();
        let scraped = opentelemetry_prometheus::exporter().with_registry(registry.clone()).scope_info_enabled(false);
        let scraped = scraped.build().map_err(|error| format!("cannot set up metrics: {error}"))?;
        let mut provider = SdkMeterProvider::builder().with_resource(resource).with_reader(scraped);
        if METRICS.is_wanted() {
            let exporter = MetricExporter::builder().with_http().with_http_client(METRICS.transport()?).build();
            provider = provider.with_periodic_exporter(exporter.map_err(|error| METRICS.failed(error))?);
        }
        let provider = provider.build();
        let meter = provider.meter("portico");
        let source = Arc::default();
        observe_gateway(&meter, &source);
        observe_own(&meter, audit, store);
        let duration =
            meter.f64_histogram("mcp.server.operation.duration").with_unit("s").with_boundaries(BUCKETS.into());
        let calls = meter.u64_counter("portico.calls");
        let events = meter.u64_counter("portico.events");
        Ok(Self {
            duration: duration.with_description("Time from a host's request to its result.").build(),
            calls: calls.with_description("Tool calls, resource reads and prompt gets, by tenant.").build(),
            events: events.with_description("Sign-ins, reloads and other audited events.").build(),
            provider,
            registry,
            series: Shards::default(),
            named_series: Mutex::default(),
            tenants: Mutex::default(),
            source,
        })
    }

    pub fn record(&self, record: &Record<'_>) {
        let (labels, seconds) = (record.labels(), record.duration.as_secs_f64());
        let Series { bound, key } = &mut *self.series.local();
        key.clear();
        for part in [labels.method, labels.server, labels.revision, labels.outcome, labels.name] {
            key.extend_from_slice(part.as_bytes());
            key.push(0xff);
        }
        if let Some(code) = labels.rpc_code {
            key.extend_from_slice(&code.to_le_bytes());
        }
        if let Some(histogram) = bound.get(key.as_slice()) {
            return histogram.record(seconds);
        }
        let keeps_name = labels.name.is_empty() || admit(&mut self.named_series.lock(), key, MAX_NAMED_SERIES);
        let histogram =
            self.duration.bind(&if keeps_name { labels } else { Labels { name: OTHER, ..labels } }.attributes());
        histogram.record(seconds);
        if bound.len() < MAX_CACHED_SERIES {
            bound.insert(key.as_slice().into(), histogram);
        }
    }

    pub fn count_calls(&self, tenant: &String, server: &str, counts: Counts) {
        let tenant = if admit(&mut self.tenants.lock(), tenant, MAX_TENANTS) { tenant } else { OTHER };
        for (result, count) in
            [("ok", counts.calls - counts.errors), ("error", counts.errors), ("refused", counts.refused)]
        {
            if count > 0 {
                let labels = [("portico.tenant", tenant), ("portico.server", server), ("portico.result", result)];
                self.calls.add(count, &labels.map(|(key, value)| KeyValue::new(key, value.to_owned())));
            }
        }
    }

    pub fn event(&self, name: &str) {
        self.events.add(1, &[KeyValue::new("portico.event", name.to_owned())]);
    }

    pub fn observe(&self, source: Source) {
        self.source.store(Some(Arc::new(source)));
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    pub fn shutdown(&self) {
        let _ = self.provider.shutdown();
    }
}

/// Whether `value` is among the first `limit` that were offered.
fn admit<T: Clone + Eq + std::hash::Hash>(admitted: &mut HashSet<T>, value: &T, limit: usize) -> bool {
    admitted.contains(value) || admitted.len() < limit && admitted.insert(value.clone())
}

type Points = Vec<(u64, Option<KeyValue>)>;

fn observe_gateway(meter: &Meter, source: &Arc<ArcSwapOption<Source>>) {
    let whole = |read: fn(Gauges) -> u64| {
        let source = source.clone();
        move || source.load().iter().map(|source| (read(source()), None)).collect()
    };
    let by_server = |read: fn(&ServerGauge) -> u64| {
        let source = source.clone();
        let point = move |server: ServerGauge| (read(&server), Some(KeyValue::new("portico.server", server.name)));
        move || source.load().iter().flat_map(|source| source().servers).map(point).collect()
    };
    gauge(meter, "portico.streams", "Streams that hosts hold open.", whole(|now| now.streams as u64));
    gauge(meter, "portico.calls_in_flight", "Calls that are running.", whole(|now| now.calls as u64));
    gauge(meter, "portico.config.ok", "0 while the file on disk is refused.", whole(|now| now.config_ok.into()));
    gauge(meter, "portico.server.up", "0 while a server is down.", by_server(|server| server.up.into()));
    gauge(meter, "portico.server.instances", "Running instances.", by_server(|server| server.instances as u64));
    counter(meter, "portico.server.starts", "Instances started.", by_server(|server| server.starts));
}

fn observe_own(meter: &Meter, audit: &AuditLog, store: &Store) {
    let (store, blocked, dropped) = (store.clone(), audit.health(), audit.health());
    gauge(meter, "portico.store.up", "0 while Redis is away.", move || vec![(store.is_up().into(), None)]);
    gauge(meter, "portico.audit.blocked", "1 while the audit buffer is full.", move || {
        vec![(blocked().0.into(), None)]
    });
    counter(meter, "portico.audit.dropped", "Audit lines that found no room.", move || vec![(dropped().1, None)]);
}

fn gauge(meter: &Meter, name: &'static str, help: &'static str, read: impl Fn() -> Points + Send + Sync + 'static) {
    let gauge = meter.u64_observable_gauge(name).with_description(help);
    gauge
        .with_callback(move |out| read().iter().for_each(|(value, label)| out.observe(*value, label.as_slice())))
        .build();
}

fn counter(meter: &Meter, name: &'static str, help: &'static str, read: impl Fn() -> Points + Send + Sync + 'static) {
    let counter = meter.u64_observable_counter(name).with_description(help);
    counter
        .with_callback(move |out| read().iter().for_each(|(value, label)| out.observe(*value, label.as_slice())))
        .build();
}

//! Counts calls by tenant, server and tool, for each hour and each day.
//!
//! Each process stores its own running totals, so a save can be repeated and replicas never contend.

use std::collections::BTreeMap;
use std::ops::{AddAssign, RangeInclusive};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Record;
use super::metrics::Metrics;
use super::record::{OTHER, Verdict, capped};
use crate::identity::Digest;
use crate::runtime::Shards;
use crate::store::{self, Store};
use crate::wire::Kind;

/// Beyond this a new row loses its tool, and beyond twice this its tenant too.
const MAX_ROWS: usize = 50_000;
const MAX_NAME_BYTES: usize = 256;
/// A large table is saved less often, so that saving costs the same whatever its size.
const PAUSE_FOR_A_ROW: Duration = Duration::from_millis(2);
const DAY: Duration = Duration::from_secs(86_400);

/// A calendar period in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Period {
    Hour,
    Day,
    Month,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Calls that were let through.
    pub calls: u64,
    /// Those of them that failed.
    pub errors: u64,
    pub refused: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageRow {
    /// As `2027-01`, `2027-01-02` or `2027-01-02T13`.
    pub period: String,
    pub tenant: String,
    pub tenant_id: Digest,
    /// Empty where the call reached no server.
    pub server: String,
    /// The tool or prompt. It is empty for a resource, and for a name that is not in the catalog.
    pub tool: String,
    pub counts: Counts,
}

/// The tenant's name and id, the server and the tool.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Subject(String, Digest, String, String);

#[derive(Default)]
pub(super) struct Usage {
    fresh: Shards<Fresh>,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Fresh {
    rows: HashMap<Box<[u8]>, (Subject, Counts)>,
    key: Vec<u8>,
}

struct Totals {
    tables: HashMap<(Period, String), Table>,
    /// What is fresh has been counted since then.
    collected: Timestamp,
}

#[derive(Default)]
struct Table {
    rows: HashMap<Subject, Counts>,
    changed: bool,
    saved: Option<Instant>,
}

impl Usage {
    pub fn count(&self, record: &Record<'_>) {
        let (Some(caller), Some(kind)) = (record.caller, Kind::used_by(record.method)) else {
            return;
        };
        let counts = match record.verdict() {
            Verdict::Served => Counts { calls: 1, ..Counts::default() },
            Verdict::Failed => Counts { calls: 1, errors: 1, refused: 0 },
            Verdict::Refused => Counts { refused: 1, ..Counts::default() },
            Verdict::Paused => return,
        };
        let server = record.server.unwrap_or_default();
        let tool = record.name.filter(|_| record.known && kind != Kind::Resource).unwrap_or_default();
        let tool = capped(tool, MAX_NAME_BYTES);
        let Fresh { rows, key } = &mut *self.fresh.local();
        key.clear();
        [caller.tenant_id.as_ref(), server.as_bytes(), &[0xff], tool.as_bytes()]
            .iter()
            .for_each(|part| key.extend_from_slice(part));
        if let Some((_, total)) = rows.get_mut(key.as_slice()) {
            return *total += counts;
        }
        let subject =
            Subject(capped(&caller.tenant, MAX_NAME_BYTES).into(), caller.tenant_id, server.into(), tool.into());
        rows.insert(key.as_slice().into(), (subject, counts));
    }

    /// Moves what the threads have counted into the totals and the metrics.
    pub fn collect(&self, metrics: &Metrics) {
        let totals = &mut *self.totals.lock();
        let since = std::mem::replace(&mut totals.collected, Timestamp::now());
        let fresh: Vec<_> = self.fresh.each().map(|mut shard| std::mem::take(&mut shard.rows)).collect();
        let fresh = || fresh.iter().flat_map(HashMap::values);
        fresh().for_each(|(Subject(tenant, _, server, _), counts)| metrics.count_calls(tenant, server, *counts));
        for period in [Period::Hour, Period::Day] {
            let table = totals.tables.entry((period, period.name(since))).or_default();
            fresh().for_each(|(subject, counts)| table.add(subject, *counts));
        }
    }

    pub async fn save(&self, store: &Store, run: Digest, at_once: bool) -> store::Result<()> {
        let mut due = Vec::new();
        {
            let Totals { tables, collected } = &mut *self.totals.lock();
            tables.retain(|(period, name), table| {
                table.changed || *name >= period.name(*collected - DAY / 12) && !table.rows.is_empty()
            });
            for (id, table) in tables.iter_mut().filter(|(_, table)| table.changed && store.is_up()) {
                if at_once
                    || table.saved.is_none_or(|saved| saved.elapsed() >= PAUSE_FOR_A_ROW * table.rows.len() as u32)
                {
                    (table.changed, table.saved) = (false, Some(Instant::now()));
                    due.push((id.clone(), table.rows.clone().into_iter().collect::<Vec<_>>()));
                }
            }
        }
        let mut outcome = Ok(());
        for ((period, name), rows) in due {
            let (space, kept) = period.storage();
            if let Err(error) = store.put_json(space, &format!("{name}/{run}"), &rows, Some(kept)).await {
                self.totals.lock().tables.entry((period, name)).and_modify(|table| table.changed = true);
                outcome = Err(error);
            }
        }
        outcome
    }
}

/// What all replicas have stored for the given days, in the order of period, tenant, server and tool.
pub async fn read_usage(store: &Store, period: Period, days: RangeInclusive<Date>) -> store::Result<Vec<UsageRow>> {
    let (space, kept) = period.storage();
    let today = jiff::tz::Offset::UTC.to_datetime(Timestamp::now()).date();
    let first = today.saturating_sub(kept + DAY).max(*days.start());
    let mut sums = BTreeMap::<_, Counts>::new();
    for day in first.series(1.day()).take_while(|day| *day <= today.min(*days.end())) {
        for (key, rows) in store.list_json::<Vec<(Subject, Counts)>>(space, &day.to_string()).await? {
            let name = capped(&key, period.name_length());
            rows.into_iter()
                .for_each(|(subject, counts)| *sums.entry((name.to_owned(), subject)).or_default() += counts);
        }
    }
    let row = |((period, Subject(tenant, tenant_id, server, tool)), counts)| UsageRow {
        period,
        tenant,
        tenant_id,
        server,
        tool,
        counts,
    };
    Ok(sums.into_iter().map(row).collect())
}

impl Period {
    /// The space, and how long it is kept. A month is the sum of its days.
    fn storage(self) -> (&'static str, Duration) {
        match self {
            Self::Hour => ("usage-hours", 3 * DAY),
            Self::Day | Self::Month => ("usage-days", 400 * DAY),
        }
    }

    fn name(self, time: Timestamp) -> String {
        capped(&time.to_string(), self.name_length()).to_owned()
    }

    fn name_length(self) -> usize {
        match self {
            Self::Hour => "2027-01-02T13".len(),
            Self::Day => "2027-01-02".len(),
            Self::Month => "2027-01".len(),
        }
    }
}

impl Table {
    fn add(&mut self, subject: &Subject, counts: Counts) {
        self.changed = true;
        if let Some(total) = self.rows.get_mut(subject) {
            return *total += counts;
        }
        let mut subject = subject.clone();
        if self.rows.len() >= MAX_ROWS {
            subject.3 = OTHER.into();
        }
        if self.rows.len() >= 2 * MAX_ROWS && !self.rows.contains_key(&subject) {
            (subject.0, subject.1) = (OTHER.into(), Digest::default());
        }
        *self.rows.entry(subject).or_default() += counts;
    }
}

impl Default for Totals {
    fn default() -> Self {
        Self { tables: HashMap::default(), collected: Timestamp::now() }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.refused += other.refused;
    }
}

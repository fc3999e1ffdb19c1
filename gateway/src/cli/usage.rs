//! `portico usage`: reports calls by tenant and period, whether or not the gateway is running.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::civil::Date;
use serde::Serialize;

use super::output::print;
use super::stored;
use crate::identity::Digest;
use crate::store::Store;
use crate::telemetry::{Counts, Period, UsageRow, read_usage};

#[derive(clap::Args)]
pub struct Args {
    /// The gateway's file. Leave it out for a gateway that serves a command.
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The state folder, if the gateway was given one by flag.
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
    /// The length of a row's period, in UTC. Hours are kept for 3 days, and the others for 400.
    #[arg(long, value_enum, default_value = "day")]
    period: Period,
    /// The first day, as 2027-01-31. By default the first that is kept.
    #[arg(long, value_name = "DATE")]
    from: Option<Date>,
    /// The last day. By default today.
    #[arg(long, value_name = "DATE")]
    to: Option<Date>,
    /// How finely to split each period.
    #[arg(long, value_enum, default_value = "tenant")]
    by: Detail,
    /// Only this tenant, by name or id.
    #[arg(long)]
    tenant: Option<String>,
    /// Print a JSON array in place of a table.
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
enum Detail {
    Tenant,
    Server,
    Tool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Group {
    period: String,
    tenant: String,
    tenant_id: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
}

#[derive(Serialize)]
struct Total {
    #[serde(flatten)]
    group: Group,
    #[serde(flatten)]
    counts: Counts,
}

pub async fn run(args: Args) -> Result<(), String> {
    let days = args.from.unwrap_or(Date::MIN)..=args.to.unwrap_or(Date::MAX);
    if days.is_empty() {
        return Err("--from is later than --to".into());
    }
    let config = stored::config(args.config.as_deref(), args.state_dir)?;
    let store = Store::attach(&config).await.map_err(|error| error.to_string())?;
    let mut rows = read_usage(&store, args.period, days).await.map_err(|error| error.to_string())?;
    if let Some(tenant) = &args.tenant {
        rows.retain(|row| row.tenant == *tenant || row.tenant_id.to_string() == *tenant);
    }
    let totals = totals(rows, args.by);
    let report = match args.json {
        true => serde_json::to_string_pretty(&totals).map_err(|error| error.to_string())?,
        false if totals.is_empty() => "No calls.".into(),
        false => table(&totals, args.by),
    };
    print(&(report + "\n"))
}

fn totals(rows: Vec<UsageRow>, by: Detail) -> Vec<Total> {
    let mut sums = BTreeMap::<Group, Counts>::new();
    for UsageRow { period, tenant, tenant_id, server, tool, counts } in rows {
        let (server, tool) = ((by >= Detail::Server).then_some(server), (by >= Detail::Tool).then_some(tool));
        *sums.entry(Group { period, tenant, tenant_id, server, tool }).or_default() += counts;
    }
    sums.into_iter().map(|(group, counts)| Total { group, counts }).collect()
}

fn table(totals: &[Total], by: Detail) -> String {
    let names = 2 + by as usize;
    let heading = ["PERIOD", "TENANT", "SERVER", "TOOL"][..names].iter().chain(&["CALLS", "ERRORS", "REFUSED"]);
    let mut rows: Vec<Vec<String>> = vec![heading.map(|title| title.to_string()).collect()];
    for Total { group, counts } in totals {
        let texts = [&group.period, &group.tenant].into_iter().chain(&group.server).chain(&group.tool);
        // Names come from tokens and servers, and must not steer the terminal.
        let texts = texts.map(|text| if text.is_empty() { "-".into() } else { text.replace(char::is_control, "?") });
        rows.push(texts.chain([counts.calls, counts.errors, counts.refused].map(|count| count.to_string())).collect());
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..names + 3).map(width).collect();
    let cell = |(column, (text, &width)): (usize, (&String, &usize))| match column < names {
        true => format!("{text:<width$}"),
        false => format!("{text:>width$}"),
    };
    let line = |row: &Vec<String>| row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ");
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

//! The benchmark: what a call, a stream and a start cost, beside nginx forwarding the same bytes.

mod cases;
mod chart;
mod credentials;
mod echo;
mod host;
mod measure;
mod operation;
mod process;
mod report;
mod rig;
mod setup;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};

use crate::cases::{Case, GROUPS, Group};
use crate::credentials::Issuer;
use crate::process::Cores;
use crate::report::Row;

/// glibc's allocator unmaps each large message under a lock, for which the threads that time small calls would wait.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the gateway. Needs Linux, two cores, nginx, and redis-server for the cluster cases.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    /// Cases or groups to run [default: all but the peers]
    names: Vec<String>,
    /// List the groups and their cases
    #[arg(long)]
    list: bool,
    /// The gateway to measure [default: the `portico` beside this program]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Length of one round
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    millis: u64,
    /// Rounds of each case; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Also run other proxies, installing them from npm and PyPI into this folder
    #[arg(long, value_name = "FOLDER")]
    peers: Option<PathBuf>,
    /// Replace the tables in this Markdown page, and write the chart beside it
    #[arg(long, value_name = "PAGE")]
    write: Option<PathBuf>,
    #[command(subcommand)]
    helper: Option<Helper>,
}

#[derive(Subcommand)]
enum Helper {
    /// The stdio server that the cases start
    #[command(hide = true)]
    Echo { core: usize, server: String },
}

/// What every case shares.
pub struct Bench {
    binary: PathBuf,
    round: Duration,
    rounds: u8,
    peers: Option<PathBuf>,
    cores: Cores,
    issuer: Issuer,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(Helper::Echo { core, server }) = &arguments.helper {
        process::pin_thread(&[*core])?;
        return echo::stdio::serve(&echo::Server::parse(server)?);
    }
    let cases = select(&arguments)?;
    if arguments.list {
        for (group, case) in cases {
            println!("{:10} {:20} {}", group.name, case.name, case.title);
        }
        return Ok(());
    }
    let beside = std::env::current_exe()?.with_file_name("portico");
    let binary = arguments.binary.unwrap_or(beside);
    let bench = Bench {
        binary: binary.canonicalize().with_context(|| format!("no gateway at {}", binary.display()))?,
        round: Duration::from_millis(arguments.millis),
        rounds: arguments.rounds,
        peers: arguments.peers.map(std::path::absolute).transpose()?,
        cores: Cores::choose()?,
        issuer: Issuer::new()?,
    };
    process::raise_file_limit()?;

    let (rows, failed) = run(&bench, &cases)?;
    let tables = report::tables(&rows)?;
    println!("{tables}");
    ensure!(failed.is_empty(), "these cases failed: {}", failed.join(", "));
    if let Some(page) = arguments.write {
        report::replace_tables(&page, &tables)?;
        std::fs::write(page.with_extension("svg"), chart::draw(&rows))?;
    }
    Ok(())
}

fn select(arguments: &Arguments) -> Result<Vec<(&'static Group, &'static Case)>> {
    let all = || GROUPS.iter().flat_map(|group| group.cases.iter().map(move |case| (group, case)));
    let is_named = |name: &String, group: &Group, case: &Case| name == group.name || name == case.name;
    for name in &arguments.names {
        ensure!(all().any(|(group, case)| is_named(name, group, case)), "no case or group is named {name}; see --list");
    }
    let wanted = |(group, case): &(&Group, &Case)| match arguments.names.as_slice() {
        [] => group.name != "peers" || arguments.peers.is_some() || arguments.list,
        names => names.iter().any(|name| is_named(name, group, case)),
    };
    Ok(all().filter(wanted).collect())
}

/// Runs every case, even after one has failed. Returns the rows and the names of those that failed.
fn run(bench: &Bench, cases: &[(&'static Group, &'static Case)]) -> Result<(Vec<Row>, Vec<&'static str>)> {
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for &(group, case) in cases {
        // A runtime for each case, so that none inherits another's connections.
        match runtime()?.block_on(measure::run(bench, case)) {
            Ok(findings) => {
                for finding in findings {
                    eprintln!("{:20} {finding}", case.name);
                    rows.push(Row { group, case, finding });
                }
            }
            Err(error) => {
                eprintln!("{:20} FAILED: {error:#}", case.name);
                failed.push(case.name);
            }
        }
    }
    Ok((rows, failed))
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

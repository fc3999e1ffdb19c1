//! Commands, and wiring the rest together.

mod connect;
mod import;
mod output;
mod revoke;
mod serve;
mod stored;
mod tools;
mod usage;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{process, runtime, telemetry};

/// An MCP gateway: many servers behind one authenticated URL.
#[derive(Parser)]
#[command(name = "portico", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a file's servers, or the one that follows `--`
    Serve(serve::Args),
    #[command(flatten)]
    Tools(tools::Command),
    /// Turn a host's list of servers into our `servers`
    Import(import::Args),
    /// Publish local servers to a remote gateway
    Connect(connect::Args),
    /// Cut off a user or tenant
    Revoke(revoke::Args),
    /// Report calls by tenant and period
    Usage(usage::Args),
}

pub fn main() -> ExitCode {
    process::init();
    let Cli { command } = Cli::parse();
    telemetry::init_logging();
    let outcome = runtime::build().map_err(|error| format!("cannot start: {error}")).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        // A blocked write to a log must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(
        |error| {
            eprintln!("portico: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(command: Command) -> Result<(), String> {
    match command {
        Command::Serve(args) => serve::run(args).await,
        Command::Tools(command) => tools::run(command).await,
        Command::Import(args) => import::run(args),
        Command::Connect(args) => connect::run(args).await,
        Command::Revoke(args) => revoke::run(args).await,
        Command::Usage(args) => usage::run(args).await,
    }
}

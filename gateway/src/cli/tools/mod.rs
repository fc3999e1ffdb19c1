//! Commands that read a configuration without serving it.

mod caller;
mod check;
mod contact;
mod explain;
mod key;
mod listed;
mod pin;
mod review;

use std::path::PathBuf;

use super::output;
use crate::config::{self, Config, Secrets};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate a configuration file
    Check(check::Args),
    /// Show a caller's tenant, tools and limits, and the rule behind each
    Explain(explain::Args),
    /// Manage API keys
    #[command(subcommand)]
    Key(key::Command),
    /// Record approved tool definitions in the lock file that `pins` names
    Pin(pin::Args),
    /// Print the JSON Schema of the configuration file
    Schema,
}

pub async fn run(command: Command) -> Result<(), String> {
    match command {
        Command::Check(args) => check::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Key(command) => key::run(command),
        Command::Pin(args) => pin::run(args).await,
        Command::Schema => output::print(&format!("{:#}\n", config::schema())),
    }
}

#[derive(clap::Args)]
struct FileArgs {
    /// The configuration file
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// Accept variables and files that are missing, as in a pull request's CI
    #[arg(long, conflicts_with = "connect")]
    no_secrets: bool,
}

impl FileArgs {
    fn load(&self) -> Result<Config, String> {
        let secrets = if self.no_secrets { Secrets::Skipped } else { Secrets::Required };
        config::load(&self.config, secrets).map_err(|error| error.to_string())
    }
}

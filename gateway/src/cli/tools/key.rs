//! `portico key`: makes API keys.

use serde_json::json;

use crate::auth;
use crate::cli::output::print;
use crate::config::escape;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key, and the entry with its hash to paste into the file
    New {
        /// The user that the key stands for
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: String,
        /// The tenant that the key belongs to
        #[arg(long)]
        tenant: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn run(Command::New { name, tenant, json }: Command) -> Result<(), String> {
    let (key, sha256) = auth::new_key();
    let fields = [("name", Some(name)), ("tenant", tenant), ("sha256", Some(sha256))];
    let fields = fields.into_iter().filter_map(|(field, value)| Some((field, json!(escape(&value?)))));
    if json {
        return print(&format!("{}\n", json!({ "key": key, "entry": fields.collect::<serde_json::Value>() })));
    }
    let entry = fields.map(|(field, value)| format!("{field}: {value}")).collect::<Vec<_>>().join(", ");
    print(&format!(
        "The key, which is not stored and cannot be shown again:\n\n{key}\n\n\
         Its entry for the configuration file:\n\nauth:\n  api_keys:\n    - {{ {entry} }}\n"
    ))
}

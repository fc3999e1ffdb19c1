//! `portico import`: turns a host's list of servers into our `servers`.

mod convert;
mod hosts;
mod references;
pub(super) mod secrets;
mod variables;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use self::hosts::{Entry, HostFile};
use self::variables::Variables;
use super::output::print;
use crate::config::{self, Overrides, Secrets};
use crate::process::private_file;

/// The longest name that also serves as a prefix.
const LONGEST_NAME: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// The file of Claude Desktop, Claude Code, Cursor, VS Code, Gemini CLI or Codex
    file: PathBuf,
    /// Write to this new file instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Save the secrets that were found in this new, private file, for a shell to source
    #[arg(long, value_name = "FILE")]
    save_secrets: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), String> {
    if let Some(taken) = args.output.iter().chain(&args.save_secrets).find(|path| path.exists()) {
        return Err(format!("{} exists already; name a new file", taken.display()));
    }
    let (host, entries) = hosts::read(&args.file).map_err(|why| format!("{}: {why}", args.file.display()))?;
    let (mut servers, mut variables) = (Map::new(), Variables::default());
    for entry in &entries {
        let name = free_name(&entry.name, &servers);
        let mut extended = variables.clone();
        match import(&host, entry, &name, &mut extended) {
            Ok((server, dropped)) => {
                if name != entry.name {
                    eprintln!("{}: is named `{name}`", entry.label());
                }
                dropped.iter().for_each(|what| eprintln!("{}: not carried over: {what}", entry.label()));
                servers.insert(name, server);
                variables = extended;
            }
            Err(why) => eprintln!("{}: left out: {why}", entry.label()),
        }
    }
    if servers.is_empty() {
        return Err(format!("{}: none of its servers could be imported", args.file.display()));
    }
    let count = servers.len();
    let text = yaml(servers)?;
    if let Some(path) = &args.save_secrets {
        write_new(path, &variables.script())?;
    }
    match &args.output {
        Some(path) => write_new(path, &text)?,
        None => print(&text)?,
    }
    eprintln!("Imported {count} of {} servers.", entries.len());
    eprint!("{}", variables.instructions(args.save_secrets.as_deref()));
    Ok(())
}

/// One server, which `check` accepts, and what it has lost.
fn import(
    host: &HostFile,
    entry: &Entry,
    name: &str,
    variables: &mut Variables,
) -> Result<(Value, Vec<String>), String> {
    let (server, dropped) = convert::server(host, entry, name, variables)?;
    let alone = yaml(Map::from_iter([(name.to_owned(), server.clone())]))?;
    config::parse(&alone, Path::new("imported"), Secrets::Skipped, &Overrides::default())
        .map_err(|error| format!("{}: {}", error.key, error.cause))?;
    Ok((server, dropped))
}

fn yaml(servers: Map<String, Value>) -> Result<String, String> {
    serde_saphyr::to_string(&json!({ "servers": servers })).map_err(|error| format!("cannot write YAML: {error}"))
}

/// The nearest name that is valid and not yet `taken`. A package's scope, as in `@acme/files`, goes first.
fn free_name(wanted: &str, taken: &Map<String, Value>) -> String {
    let wanted = if wanted.len() > LONGEST_NAME { wanted.rsplit('/').next().unwrap_or(wanted) } else { wanted };
    let words = wanted.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter));
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    while name.contains("__") {
        name = name.replace("__", "_");
    }
    let candidate = |number: usize| {
        let suffix = if number == 1 { String::new() } else { format!("-{number}") };
        let stem = name[..name.len().min(LONGEST_NAME - suffix.len())].trim_end_matches(['_', '-']);
        format!("{}{suffix}", if stem.is_empty() { "server" } else { stem })
    };
    (1..).map(candidate).find(|name| !taken.contains_key(name)).unwrap_or_default()
}

fn write_new(path: &Path, text: &str) -> Result<(), String> {
    let file = private_file().write(true).create_new(true).open(path);
    file.and_then(|mut file: fs::File| file.write_all(text.as_bytes()))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_a_valid_prefix_of_its_own() {
        let mut taken = Map::new();
        let long = "github.com/modelcontextprotocol/servers/tree/main/src/git";
        for wanted in ["My Files", "My.Files", "a___b_", "文件", long, &"x".repeat(40), &"x".repeat(41)] {
            taken.insert(free_name(wanted, &taken), Value::Null);
        }
        let expected = ["My-Files", "My-Files-2", "a_b", "server", "git", &"x".repeat(32), &("x".repeat(30) + "-2")];
        assert_eq!(taken.keys().collect::<Vec<_>>(), expected);
    }
}

//! `portico pin`: records the tool definitions that servers list now, and shows how they differ from the last.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::caller::CallerArgs;
use super::contact;
use crate::catalog::{Hosts, Survey};
use crate::cli::output::{print, section};
use crate::config::{self, Lock, PinnedTools};
use crate::dispatch::visible;
use crate::identity::Digest;
use crate::wire::Kind;

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The lock file, in place of the one that `pins` names
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// Write nothing, and fail if anything differs
    #[arg(long)]
    check: bool,
    /// Pin only this server, and leave the others' pins as they are
    #[arg(long, value_name = "NAME")]
    server: Vec<String>,
    /// Keep what is already pinned too, as for another user or during an upgrade
    #[arg(long)]
    add: bool,
    #[command(flatten, next_help_heading = "For servers that list only for a user")]
    caller: CallerArgs,
}

pub async fn run(args: Args) -> Result<(), String> {
    let mut config = config::load_unpinned(&args.config).map_err(|error| error.to_string())?;
    let path = args.pins.clone().or(config.pins.clone());
    let path = path.ok_or("the file names no lock file; add a line such as `pins: pins.json`")?;
    let exists = path.exists();
    let old =
        if exists || args.check { Lock::read(&path).map_err(|error| error.to_string())? } else { Lock::default() };
    let caller = args.caller.admit(&config).await?.map(|access| access.caller.clone());

    args.server.iter().try_for_each(|name| config.known_server(name)).map_err(|mistake| mistake.to_string())?;
    config.servers.retain(|server| args.server.is_empty() || args.server.contains(&server.name));
    let surveys = contact::servers(&config, caller, Hosts::Various).await?;
    let failures = surveys.iter().filter_map(|survey| Some([survey.name.clone(), survey.error.clone()?]));
    let failures = section("nothing was pinned, because these servers gave no list (see --server):", failures);
    if !failures.is_empty() {
        return Err(failures.trim().to_owned());
    }

    let mut new = old.clone();
    new.servers.retain(|name, _| args.add || !args.server.is_empty() || config.server_index(name).is_some());
    for survey in surveys.iter().filter(|survey| survey.skipped.is_none()) {
        let tools = new.servers.entry(survey.name.clone()).or_default();
        tools.retain(|_, _| args.add);
        record(survey, tools);
    }
    // As the gateway will read it, which is also how the old one was read.
    let text = text_of(&new)?;
    let differences = differences(&old, &Lock::parse(&text)?);
    let skipped = surveys.iter().filter_map(|survey| Some([survey.name.clone(), survey.skipped.clone()?]));
    print(&(differences.clone() + &section("Not listed, so their pins are as they were:", skipped)))?;
    match (differences.is_empty() && exists, args.check) {
        (true, _) => print(&format!("{} is up to date.\n", path.display())),
        (false, true) => Err(format!("the tools differ from those in {}", path.display())),
        (false, false) => {
            replace(&path, &text).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            let count: usize = new.servers.values().map(PinnedTools::len).sum();
            print(&format!("Wrote {} (tools: {count}). Review it before you commit it.\n", path.display()))
        }
    }
}

fn record(survey: &Survey, tools: &mut PinnedTools) {
    for tool in survey.listings.iter().flat_map(|listing| listing.entries(Kind::Tool)) {
        let Some(mut definition) = tool.definition.to::<Value>() else { continue };
        definition.sort_all_objects();
        let forms = tools.entry(tool.own.clone()).or_default();
        if !forms.contains(&definition) {
            forms.push(definition);
        }
    }
}

/// Characters that a reviewer could not see are spelled out.
fn text_of(lock: &Lock) -> Result<String, String> {
    let text = serde_json::to_string_pretty(lock).map_err(|error| error.to_string())?;
    Ok(text.lines().map(|line| visible(line) + "\n").collect())
}

/// In one step, since a running gateway may be watching the file.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let draft = path.with_added_extension(Digest::random().to_string());
    std::fs::write(&draft, text)?;
    std::fs::rename(draft, path)
}

fn differences(old: &Lock, new: &Lock) -> String {
    let names = [old, new].into_iter().flat_map(|lock| &lock.servers);
    let names: BTreeSet<_> = names.flat_map(|(server, tools)| tools.keys().map(move |tool| (server, tool))).collect();
    let mut lines = Vec::new();
    for (server, tool) in names {
        let [before, after] = [old, new]
            .map(|lock| lock.servers.get(server).and_then(|tools| tools.get(tool)).map_or(&[][..], Vec::as_slice));
        let added: Vec<_> = after.iter().filter(|form| !before.contains(form)).collect();
        let dropped = before.iter().find(|form| !after.contains(form));
        let change = match (before, after) {
            _ if added.is_empty() && dropped.is_none() => continue,
            ([], _) => "is new",
            (_, []) => "is gone",
            _ => "has changed",
        };
        lines.push(format!("{server}: {tool:?} {change}"));
        if let Some(before) = dropped.or(before.first()) {
            added.into_iter().for_each(|after| compare("", Some(before), Some(after), &mut lines));
        }
    }
    lines.iter().map(|line| visible(line) + "\n").collect()
}

/// A line for the old and the new value of each member that differs.
fn compare(path: &str, old: Option<&Value>, new: Option<&Value>, lines: &mut Vec<String>) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                compare(format!("{path}.{key}").trim_start_matches('.'), old.get(key), new.get(key), lines);
            }
        }
        _ => lines.extend(
            [('-', old), ('+', new)].iter().filter_map(|(sign, value)| Some(format!("  {sign} {path}: {}", (*value)?))),
        ),
    }
}

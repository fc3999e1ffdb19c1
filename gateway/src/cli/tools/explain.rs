//! `portico explain`: what policy makes of one caller.

use indexmap::IndexMap;
use serde_json::json;

use super::caller::{self, CallerArgs};
use super::{FileArgs, contact, listed};
use crate::catalog::Hosts;
use crate::cli::output::{print, section, table};
use crate::config::Config;
use crate::policy::{Access, Explanation, Reason};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    caller: CallerArgs,
    /// Also list each server, and name the tools that the caller gets
    #[arg(long)]
    connect: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// By server: the names of the tools, or why they are not known.
type Tools = IndexMap<String, Result<Vec<String>, String>>;

pub async fn run(args: Args) -> Result<(), String> {
    let config = args.file.load()?;
    let access = args.caller.admit(&config).await?.ok_or("name a caller with --token, --key or --claims")?;
    let tools = if args.connect { tools(&config, &access).await? } else { Tools::new() };
    let explanation = access.explain();
    if !args.json {
        return print(&(render(&explanation, &tools) + &caller::note(&access.caller.identity)));
    }
    let mut output = json!(explanation);
    for (server, rendered) in explanation.servers.iter().zip(output["servers"].as_array_mut().into_iter().flatten()) {
        match tools.get(&server.name) {
            Some(Ok(names)) => rendered["tools"] = json!(names),
            Some(Err(why)) => rendered["error"] = json!(why),
            None => {}
        }
    }
    print(&format!("{output:#}\n"))
}

async fn tools(config: &Config, access: &Access) -> Result<Tools, String> {
    let mut granted = config.clone();
    granted.servers = access.grants().map(|(server, _)| config.servers[server].clone()).collect();
    let surveys = contact::servers(&granted, Some(access.caller.clone()), Hosts::Plain).await?;
    let tools = access.grants().zip(&surveys).map(|((server, _), survey)| {
        let names = listed::tools_for(access, server, survey).map(|tool| tool.merged.clone()).collect();
        (survey.name.clone(), survey.error.clone().or(survey.skipped.clone()).map_or(Ok(names), Err))
    });
    Ok(tools.collect())
}

fn render(explanation: &Explanation, tools: &Tools) -> String {
    let row = |label: &str, reason: &Reason| [label.to_owned(), reason.effect.clone(), reason.rule.clone()];
    let plain = |label: &str, text: &str| [label.to_owned(), text.to_owned(), String::new()];
    let mut caller = vec![plain("user", &explanation.user), plain("from", &explanation.source)];
    caller.push(plain("tenant", &explanation.tenant));
    caller.extend(explanation.standing.iter().map(|reason| row("", reason)));

    let mut servers = Vec::new();
    for server in &explanation.servers {
        servers.extend(server.reasons.iter().map(|reason| row(&server.name, reason)));
        servers.extend((!server.granted).then(|| plain(&server.name, "not granted")));
    }
    let tools = tools.iter().flat_map(|(server, tools)| {
        let lines = tools.clone().unwrap_or_else(|why| vec![format!("(not listed: {why})")]);
        lines.into_iter().map(|line| [server.clone(), line])
    });
    let limits = explanation.limits.iter().map(|limit| [limit.effect.clone(), limit.rule.clone()]);
    let sections = [section("Servers:", servers), section("Tools:", tools), section("Rate limits:", limits)];
    format!("Caller:\n{}{}", table(caller), sections.concat())
}

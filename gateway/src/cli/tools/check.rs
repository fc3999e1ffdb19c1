//! `portico check`: validates a file, and on request tries everything that it names.

use super::{FileArgs, contact, listed, review};
use crate::catalog::{Hosts, Survey};
use crate::cli::output::{print, section};
use crate::process::Launcher;
use crate::wire::Kind;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    /// Also contact every server, identity provider and Redis
    #[arg(long)]
    connect: bool,
}

pub async fn run(args: Args) -> Result<(), String> {
    let config = args.file.load()?;
    print(&format!("{} is valid.\n", args.file.config.display()))?;
    print(&section("Shared between users:", review::shared(&config)))?;

    // The file may be meant for another machine, so what this one cannot confine is only a warning.
    let launcher = Launcher::new(&config);
    let mut warnings = review::unreachable(&config);
    warnings.extend(review::locked_out(&config));
    warnings.extend(config.servers.iter().filter_map(|server| launcher.check(server).err()));

    let mut failed = Vec::new();
    if args.connect {
        let (surveys, services) =
            tokio::join!(contact::servers(&config, None, Hosts::Plain), contact::services(&config));
        let surveys = surveys?;
        print(&section("Servers:", server_rows(&surveys)))?;
        let rows = services.iter().map(|(name, outcome)| match outcome {
            Ok(found) => [name.clone(), format!("ok: {found}")],
            Err(error) => [name.clone(), format!("failed: {error}")],
        });
        print(&section("Services:", rows))?;
        warnings.extend(listed::warnings(&config, &surveys));
        failed.extend(surveys.into_iter().filter(|survey| survey.error.is_some()).map(|survey| survey.name));
        failed.extend(services.into_iter().filter(|(_, outcome)| outcome.is_err()).map(|(name, _)| name));
    }
    print(&section("Warnings:", warnings.into_iter().map(|warning| [warning])))?;
    if failed.is_empty() { Ok(()) } else { Err(format!("could not use {}", failed.join(", "))) }
}

fn server_rows(surveys: &[Survey]) -> impl Iterator<Item = [String; 7]> {
    let header = ["NAME", "REVISION", "TOOLS", "PROMPTS", "RESOURCES", "TEMPLATES", "STATE"].map(String::from);
    [header].into_iter().chain(surveys.iter().map(|survey| {
        let listing = survey.listings.first();
        let revision = listing.map_or("-".into(), |listing| listing.lists.greeting.revision.name().to_owned());
        let [tools, prompts, resources, templates] =
            Kind::ALL.map(|kind| listing.map_or("-".into(), |listing| listing.entries(kind).len().to_string()));
        let state = match (&survey.error, &survey.skipped) {
            (Some(error), _) => format!("failed: {error}"),
            (_, Some(why)) => format!("not contacted: {why}"),
            _ => "ok".into(),
        };
        [survey.name.clone(), revision, tools, prompts, resources, templates, state]
    }))
}

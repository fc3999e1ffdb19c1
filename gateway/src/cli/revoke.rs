//! `portico revoke`: cuts off a user or tenant, whether or not the gateway is running.

use std::path::PathBuf;

use super::output::print;
use super::stored;
use crate::auth::{self, Action, Target};
use crate::process::Folders;
use crate::store::Store;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).multiple(true))]
pub struct Args {
    /// The gateway's file. The command needs the same access to the state folder or Redis as the gateway has.
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// The state folder, if the gateway was given one by flag.
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
    /// The user's subject, email address or id, or an API key's name.
    #[arg(long, group = "target")]
    user: Option<String>,
    /// The tenant's name or id. With --user, it only says where to look for the user.
    #[arg(long, group = "target")]
    tenant: Option<String>,
    /// Also remove their stored credentials and folders, for good.
    #[arg(long)]
    erase: bool,
    /// Let them sign in again.
    #[arg(long, conflicts_with = "erase")]
    undo: bool,
}

pub async fn run(args: Args) -> Result<(), String> {
    let config = stored::config(Some(&args.config), args.state_dir)?;
    let store = Store::attach(&config).await.map_err(|error| error.to_string())?;
    let target = match (args.user.as_deref(), args.tenant.as_deref()) {
        (Some(user), tenant) => Target::User { user, tenant },
        (None, tenant) => Target::Tenant(tenant.unwrap_or_default()),
    };
    let (action, done) = match (args.erase, args.undo) {
        (true, _) => (Action::Erase, "is cut off, and their credentials and folders are erased"),
        (_, true) => (Action::Restore, "may sign in again"),
        _ => (Action::CutOff, "is cut off until `portico revoke --undo`"),
    };
    let label = auth::revoke(&store, &Folders::new(&config.state_dir), target, action).await?;
    print(&format!("The {label} {done}.\n"))
}

//! The file, for commands that only want what the gateway has stored.

use std::path::{Path, PathBuf};

use crate::config::{self, Config, Overrides, Secrets};

/// The embedded store needs none of the file's secrets, so the reader need not have them.
/// With no file it is the store of a gateway that serves a command.
pub fn config(file: Option<&Path>, state_dir: Option<PathBuf>) -> Result<Config, String> {
    let overrides = Overrides { state_dir, ..Overrides::default() };
    let loaded = match file {
        None => Config::for_command(vec!["unused".into()], overrides),
        Some(file) => config::load_with(file, Secrets::Required, &overrides).or_else(|missing| {
            let partial = config::load_with(file, Secrets::Skipped, &overrides).ok();
            partial.filter(|config| config.cluster.is_none()).ok_or(missing)
        }),
    };
    loaded.map_err(|error| error.to_string())
}

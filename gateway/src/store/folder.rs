//! The state folder's own files: the lock, the secret and the database.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Error, Result};
use crate::identity::random_token;
use crate::process::private_file;

/// Makes the folder private, unless it already holds something and so may have other uses.
pub(super) fn prepare(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(|error| {
        Error(format!(
            "cannot make the state folder {}: {error}; set `state_dir` to one that is writable",
            folder.display()
        ))
    })?;
    #[cfg(unix)]
    if fs::read_dir(folder).map_err(|error| failed(folder, error))?.next().is_none() {
        // A mounted volume belongs to someone else, and our files in it are private all the same.
        let _ = fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    }
    Ok(())
}

/// The system lets go of the lock however the process ends.
pub(super) fn lock(folder: &Path) -> Result<File> {
    let path = folder.join("gateway.lock");
    let file = open_private(&path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(failed(&path, error)),
        Err(TryLockError::WouldBlock) => Err(Error(format!(
            "another gateway is using the state folder {}; stop it, or give this one its own with `--state-dir` or `state_dir`",
            folder.display()
        ))),
    }
}

pub(super) fn database(folder: &Path, create: bool) -> Result<PathBuf> {
    let path = folder.join("store.redb");
    if create {
        open_private(&path)?;
    } else if !path.try_exists().map_err(|error| failed(&path, error))? {
        return Err(Error(format!(
            "no gateway has run on the state folder {}; name the right one with `--state-dir` or `state_dir`",
            folder.display()
        )));
    }
    Ok(path)
}

pub(super) fn secret(folder: &Path, create: bool) -> Result<Vec<u8>> {
    let path = folder.join("secret");
    if create && !path.exists() {
        // Renamed into place, so that a crash leaves all of it or none.
        let draft = folder.join("secret.new");
        let mut file = open_private(&draft)?;
        let written = file.write_all(random_token().as_bytes()).and_then(|()| file.sync_all());
        written.and_then(|()| fs::rename(&draft, &path)).map_err(|error| failed(&path, error))?;
    }
    let secret = fs::read(&path).map_err(|error| failed(&path, error))?;
    match secret.trim_ascii() {
        [] => Err(Error(format!("{} is empty; restore it, or remove it and `store.redb`", path.display()))),
        secret => Ok(secret.to_vec()),
    }
}

fn open_private(path: &Path) -> Result<File> {
    private_file().write(true).create(true).truncate(false).open(path).map_err(|error| failed(path, error))
}

fn failed(path: &Path, error: io::Error) -> Error {
    Error(format!("cannot use {}: {error}", path.display()))
}

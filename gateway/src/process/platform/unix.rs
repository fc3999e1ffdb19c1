//! Starts a child by way of our own binary, which limits and confines itself and then becomes the program.
//!
//! That takes the place of code between `fork` and `exec`, which cannot be written in safe Rust.

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::process::{self, Pid, Resource, Rlimit, Signal};

use super::watchdog;
use crate::process::plan::{Limits, Plan};

const LAUNCH: &str = "__launch";

/// The soft limit on open files that we were started with. Children get it back: `select` fails on high numbers.
static USUAL_FILE_LIMIT: OnceLock<Option<u64>> = OnceLock::new();

/// Call it first in `main`, before any thread starts. In one of our helper processes it never returns.
pub fn init() {
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(LAUNCH) => launch().map(|never| match never {}),
        Some(watchdog::ROLE) => watchdog::run(),
        #[cfg(target_os = "linux")]
        Some(super::linux::PROBE) => super::linux::probe(),
        #[cfg(target_os = "linux")]
        _ if std::process::id() == 1 => super::reaper::run().map(|status| std::process::exit(status)),
        _ => return,
    };
    if let Err(error) = &outcome {
        eprintln!("portico: {error}");
    }
    std::process::exit(if outcome.is_ok() { 0 } else { 126 });
}

/// Lets us have as many files and connections open as the hard limit allows.
pub fn raise_file_limit() {
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    USUAL_FILE_LIMIT.get_or_init(|| current);
    // macOS reports no hard limit, yet refuses more than it has.
    let mut higher = [maximum.unwrap_or(1 << 20), 10_240].into_iter().filter(|n| current.is_some_and(|now| *n > now));
    higher.any(|count| process::setrlimit(Resource::Nofile, Rlimit { current: Some(count), maximum }).is_ok());
}

/// The command that starts a child, and the bytes to write to its stdin first.
///
/// The helper gets none of the child's variables, since one such as `LD_PRELOAD` would run code in it unconfined.
pub fn command(plan: &Plan) -> io::Result<(Command, Vec<u8>)> {
    let plan = serde_json::to_vec(&(plan, USUAL_FILE_LIMIT.get()))?;
    Ok((helper(LAUNCH)?, [&plan.len().to_be_bytes()[..], &plan].concat()))
}

pub(super) fn helper(role: &str) -> io::Result<Command> {
    // The link in /proc still leads to this version after an upgrade has replaced the file.
    let binary = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(binary);
    command.arg0("portico").arg(role).env_clear();
    Ok(command)
}

fn launch() -> io::Result<!> {
    // A session of its own is a process group of its own, and has no terminal to type into.
    process::setsid()?;
    let (plan, usual_file_limit) = read_plan()?;
    #[cfg(target_os = "linux")]
    if let Some(confinement) = &plan.confinement {
        super::linux::confine(confinement).map_err(because("cannot confine the server"))?;
    }
    // A child that spoiled its own folder has only itself to blame, and may still run.
    for folder in plan.folders.iter().map(PathBuf::as_path).chain(plan.links.iter().filter_map(|link| link.0.parent()))
    {
        let _ = make_private_folder(folder);
    }
    for (place, target) in &plan.links {
        let _ = symlink(target, place);
    }
    let mut command = Command::new(&plan.program);
    command.args(&plan.args).env_clear().envs(&plan.env).current_dir(&plan.cwd);
    let cannot_run = format!("cannot run {}", plan.program.display());
    limit(&plan.limits, usual_file_limit).map_err(because("cannot set the limits of `sandbox`"))?;
    Err(because(&cannot_run)(command.exec()))
}

/// Unbuffered, because what follows on stdin is the server's.
fn read_plan() -> io::Result<(Plan, Option<u64>)> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut length = 0usize.to_be_bytes();
    input.read_exact(&mut length)?;
    let mut plan = Vec::new();
    input.take(usize::from_be_bytes(length) as u64).read_to_end(&mut plan)?;
    Ok(serde_json::from_slice(&plan)?)
}

fn limit(limits: &Limits, usual_file_limit: Option<u64>) -> io::Result<()> {
    if usual_file_limit.is_some() {
        let maximum = process::getrlimit(Resource::Nofile).maximum;
        process::setrlimit(Resource::Nofile, Rlimit { current: usual_file_limit, maximum })?;
    }
    // Data rather than address space, of which Node and Go reserve far more than they use.
    let wanted = [
        (Resource::Data, limits.memory),
        (Resource::Fsize, limits.file_size),
        (Resource::Nofile, limits.open_files),
        (Resource::Cpu, limits.cpu_seconds),
    ];
    for (resource, value) in wanted {
        if let Some(value) = value {
            let value = Some(value.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
            process::setrlimit(resource, Rlimit { current: value, maximum: value })?;
        }
    }
    Ok(())
}

fn because(what: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}

/// A child's process group. Once killed it is never signalled again, as its number may go to another.
pub struct Group(Mutex<Option<Pid>>);

impl Group {
    /// From now on the group does not outlive us. The helper waits for its plan, so nothing has run yet.
    pub fn guard(leader: u32) -> io::Result<Self> {
        let leader = i32::try_from(leader).ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidInput)?;
        watchdog::register(leader).map_err(because("cannot start the watchdog process"))?;
        Ok(Self(Mutex::new(Some(leader))))
    }

    pub fn terminate(&self) {
        if let Some(group) = *self.0.lock() {
            let _ = process::kill_process_group(group, Signal::TERM);
        }
    }

    pub fn has_members(&self) -> bool {
        self.0.lock().is_some_and(|group| process::test_kill_process_group(group).is_ok())
    }

    pub fn kill(&self) {
        if let Some(group) = self.0.lock().take() {
            let _ = process::kill_process_group(group, Signal::KILL);
            watchdog::release(group);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The bytes that a child has not yet read from its stdin; 0 where the system does not tell.
pub fn unread(stdin: &tokio::process::ChildStdin) -> usize {
    rustix::io::ioctl_fionread(stdin).map_or(0, |count| count as usize)
}

pub fn describe_exit(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by signal {signal}"),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

pub fn executable(path: PathBuf) -> Option<PathBuf> {
    (path.is_file() && rustix::fs::access(&path, rustix::fs::Access::EXEC_OK).is_ok()).then_some(path)
}

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Gives the owner every right to a folder again.
pub fn unlock_folder(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::chmod(path, rustix::fs::Mode::RWXU)?)
}

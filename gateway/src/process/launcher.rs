//! Turns a server's settings and a caller into a running child.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio as Pipe;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};

use super::environment::{self, Variables};
use super::plan::{Limits, Plan};
use super::platform::{self, Group, make_private_folder};
use super::reach::{Bounds, Wish};
use super::stderr::Masks;
use super::{Child, paths, program};
use crate::config::{Config, Isolation, Server, Stdio, Template, Transport};
use crate::identity::Caller;
use crate::wire::{Code, Failure};

/// Starts the children of one configuration.
#[derive(Clone)]
pub struct Launcher(Arc<Settings>);

struct Settings {
    bounds: Bounds,
    env: Variables,
    /// Whether a confined child can make files in the system's temp folder.
    temp_is_usable: bool,
}

/// What is particular to one instance.
#[derive(Clone, Copy, Default)]
pub struct Launch<'a> {
    pub caller: Option<&'a Caller>,
    /// Required if [`Launcher::needs_folder`] says so.
    pub folder: Option<&'a Path>,
    pub extra_env: &'a [(String, String)],
}

pub struct Spawned {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub child: Child,
}

/// A plan that lacks only what has to be looked up on disk.
struct Draft {
    command: String,
    plan: Plan,
    /// Folders that the settings name for writing, and that may not exist yet.
    wanted_folders: Vec<PathBuf>,
    /// The operator's home, for a child that has another.
    left_home: Option<PathBuf>,
    wish: Wish,
    confined: bool,
    masks: Masks,
}

impl Launcher {
    pub fn new(config: &Config) -> Self {
        let commands = config.servers.iter().filter_map(|server| Some((server, stdio(server)?)));
        let bounds = Bounds {
            multi_user: config.multi_user(),
            state_dir: config.state_dir.clone(),
            sources: config.sources.clone(),
            per_caller: commands.flat_map(|(server, stdio)| paths::per_caller(&server.name, stdio)).collect(),
        };
        let temp_is_usable = !bounds.multi_user && !bounds.hides_inside(&std::env::temp_dir());
        let env = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self(Arc::new(Settings { bounds, env: env.collect(), temp_is_usable }))
    }

    /// Fails if the server has to be confined and this system cannot do it.
    pub fn check(&self, server: &Server) -> Result<(), String> {
        let Some(Stdio { sandbox, .. }) = stdio(server) else { return Ok(()) };
        let required =
            !sandbox.disabled && (self.0.bounds.multi_user || sandbox.names_folders() || sandbox.ports.is_some());
        match platform::cannot_confine(sandbox.ports.is_some()) {
            Some(why) if required => Err(format!(
                "server `{}` cannot be confined: {why}; to run it with all of the gateway's rights, set `sandbox: none`",
                server.name
            )),
            _ => Ok(()),
        }
    }

    /// Whether the server's instances need a folder of their own.
    pub fn needs_folder(&self, server: &Server) -> bool {
        stdio(server).is_some_and(|stdio| {
            self.has_own_temp(server, stdio) || server.templates().any(Template::uses_instance_dir)
        })
    }

    pub async fn spawn(&self, server: &Server, launch: Launch<'_>) -> Result<Spawned, Failure> {
        self.check(server).map_err(|why| Failure::new(Code::ServerDown, why))?;
        let draft = self.draft(server, launch)?;
        let settings = self.0.clone();
        let started = async {
            let (mut spawned, preamble) = tokio::task::spawn_blocking(move || start(&settings, draft)).await??;
            spawned.stdin.write_all(&preamble).await?;
            io::Result::Ok(spawned)
        };
        let cannot_start = |error| format!("server `{}` cannot start: {error}", server.name);
        started.await.map_err(|error| Failure::new(Code::ServerDown, cannot_start(error)))
    }

    fn has_own_home(&self, server: &Server, stdio: &Stdio) -> bool {
        self.0.bounds.multi_user && server.isolation != Isolation::Shared || stdio.sandbox.names_folders()
    }

    fn has_own_temp(&self, server: &Server, stdio: &Stdio) -> bool {
        self.has_own_home(server, stdio) || !stdio.sandbox.disabled && !self.0.temp_is_usable
    }

    fn draft(&self, server: &Server, launch: Launch<'_>) -> Result<Draft, Failure> {
        let (Some(stdio), true) = (stdio(server), launch.folder.is_some() || !self.needs_folder(server)) else {
            return Err(Failure::new(Code::Internal, format!("server `{}` lacks a command or a folder", server.name)));
        };
        let Stdio { command, sandbox, .. } = stdio;
        let fill = |template: &Template| template.fill(launch.caller, launch.folder);
        let place = |template: &Template| fill(template).map(|path| stdio.base_dir.join(path));
        let args = stdio.args.iter().map(fill).collect::<Result<Vec<_>, _>>()?;
        let named_cwd = stdio.cwd.as_ref().map(place).transpose()?;
        let cwd = named_cwd.clone().unwrap_or_else(|| stdio.base_dir.clone());
        let read = sandbox.read.iter().map(place).collect::<Result<_, _>>()?;
        let mut write = sandbox.write.iter().map(place).collect::<Result<Vec<_>, _>>()?;

        let command_line: Vec<&str> = [command].into_iter().chain(&args).map(String::as_str).collect();
        let private = self.has_own_home(server, stdio);
        let mut env = environment::inherit(&self.0.env, &command_line);
        let mut folders = Vec::new();
        if let Some(folder) = launch.folder {
            if private {
                environment::move_home(&mut env, folder, &command_line);
            }
            if self.has_own_temp(server, stdio) {
                folders.push(environment::move_temp(&mut env, folder));
            }
        }
        env.extend(stdio.inherit_env.iter().filter_map(|name| Some((name.clone(), self.0.env.get(name)?.clone()))));
        for (name, value) in &stdio.env {
            env.insert(name.clone(), fill(value)?);
        }
        env.extend(launch.extra_env.iter().cloned());
        let masks = masks(stdio, launch, &env);

        // A new tenant's folder is made for it. A fixed `cwd` that is missing is more likely a typing mistake.
        let is_own = |path: &PathBuf| launch.folder.is_some_and(|own| path.starts_with(own));
        let fresh_cwd = named_cwd.iter().filter(|cwd| is_own(cwd) || stdio.cwd.iter().any(Template::uses_caller));
        let (inside, mut wanted_folders): (Vec<_>, Vec<_>) = write.iter().chain(fresh_cwd).cloned().partition(is_own);
        folders.extend(inside);
        if let Some(home) = env.get("HOME").filter(|_| !private && environment::is_runner(&command_line)) {
            wanted_folders.extend(environment::RUNNER_FOLDERS.iter().map(|folder| Path::new(home).join(folder)));
        }
        write.extend(named_cwd.filter(|_| !sandbox.names_folders()));

        let wish = Wish {
            server: server.name.clone(),
            folder: launch.folder.map(Path::to_owned),
            private,
            narrow: sandbox.names_folders(),
            read,
            write,
            args: stdio.args.iter().zip(&args).filter_map(|(arg, filled)| paths::in_arg(arg, filled, &cwd)).collect(),
            ports: sandbox.ports.clone(),
        };
        let limits = Limits {
            memory: sandbox.memory.map(|size| size.0 as u64),
            file_size: sandbox.file_size.map(|size| size.0 as u64),
            open_files: sandbox.open_files,
            cpu_seconds: sandbox.cpu_time.map(|time| time.as_secs().max(1)),
        };
        Ok(Draft {
            command: command.clone(),
            plan: Plan {
                program: PathBuf::new(),
                args,
                env,
                cwd,
                folders,
                links: Vec::new(),
                limits,
                confinement: None,
            },
            wanted_folders,
            left_home: std::env::home_dir().filter(|_| private),
            wish,
            confined: !sandbox.disabled,
            masks,
        })
    }
}

/// The part of a start that blocks. Also returns what must be written to the child first.
fn start(settings: &Settings, draft: Draft) -> io::Result<(Spawned, Vec<u8>)> {
    let Draft { command, mut plan, wanted_folders, left_home, wish, confined, masks } = draft;
    for folder in wanted_folders.iter().filter(|folder| !folder.exists()) {
        if let Err(error) = make_private_folder(folder) {
            tracing::warn!(server = wish.server, ?folder, "cannot make the folder: {error}");
        }
    }
    if !plan.cwd.is_dir() && !plan.folders.contains(&plan.cwd) {
        return Err(io::Error::other("its `cwd` is not a folder"));
    }
    plan.program = program::find(&command, &plan.env, &plan.cwd)
        .ok_or_else(|| io::Error::other(format!("the program `{command}` was not found, or is not executable")))?;
    if let (Some(home), Some(folder)) = (&left_home, &wish.folder) {
        plan.links = environment::registry_links(home, folder);
    }
    match platform::cannot_confine(false) {
        _ if !confined => {}
        None => plan.confinement = Some(settings.bounds.confinement(&wish, &plan)),
        Some(why) => tracing::warn!(server = wish.server, "runs unconfined: {why}"),
    }

    let (command, preamble) = platform::command(&plan)?;
    let mut command = tokio::process::Command::from(command);
    let mut process = command.stdin(Pipe::piped()).stdout(Pipe::piped()).stderr(Pipe::piped()).spawn()?;
    let (Some(pid), Some(stdin), Some(stdout), Some(errors)) =
        (process.id(), process.stdin.take(), process.stdout.take(), process.stderr.take())
    else {
        return Err(io::Error::other("it has no pipes"));
    };
    let child = Child::watch(&wish.server, process, Group::guard(pid)?, errors, masks);
    Ok((Spawned { stdin, stdout, child }, preamble))
}

/// Any of the variables that were set for a child may be a secret, unless it is a path.
fn masks(stdio: &Stdio, launch: Launch<'_>, env: &Variables) -> Masks {
    let mut masks = Masks::default();
    launch.extra_env.iter().for_each(|(_, value)| masks.add(value, "[secret]"));
    for name in stdio.env.iter().map(|(name, _)| name).chain(&stdio.inherit_env) {
        // Base64 can start with a slash too.
        let is_path = |value: &str| value.starts_with('/') && !value.contains(['+', '=']);
        if let Some(value) = env.get(name).filter(|value| !is_path(value)) {
            masks.add(value, &format!("${{{name}}}"));
        }
    }
    masks
}

fn stdio(server: &Server) -> Option<&Stdio> {
    match &server.transport {
        Transport::Stdio(stdio) => Some(stdio),
        _ => None,
    }
}

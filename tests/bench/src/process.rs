//! Starting processes on a core, and reading what they use from `/proc`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

/// How long anything may take before its case fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cores {
    pub proxy: usize,
    /// For the load generator, the servers and Redis.
    pub load: usize,
}

impl Cores {
    pub fn choose() -> Result<Cores> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let (proxy, load) = cores.next().zip(cores.next_back()).context("the benchmark needs two cores")?;
        Ok(Cores { proxy, load })
    }

    /// A command that runs where a proxy does. Other commands inherit the load generator's core.
    pub fn command(&self, program: impl AsRef<Path>, both: bool) -> Command {
        let cores = if both { format!("{},{}", self.proxy, self.load) } else { self.proxy.to_string() };
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &cores]).arg(program.as_ref());
        command
    }
}

/// Stopped when dropped.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

/// Nanoseconds that each thread has run. `/proc/PID/stat` counts in steps of 10 ms, too coarse for a short round.
pub struct CpuTimes(HashMap<PathBuf, u64>);

impl Process {
    /// Its output goes to `name.out` and `name.err` in `folder`.
    pub fn start(command: &mut Command, folder: &Path, name: &str) -> Result<Process> {
        let (stdout, stderr) = (folder.join(format!("{name}.out")), folder.join(format!("{name}.err")));
        // The pipe stays open, because some proxies exit when their input ends.
        command.current_dir(folder).stdin(Stdio::piped()).stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        let child = command.spawn().with_context(|| format!("cannot start {name}; is it installed?"))?;
        Ok(Process { child, stdout, stderr })
    }

    /// Polls until `probe` gives a value. Fails with the process's log if it exits or takes too long.
    pub async fn wait_for<T>(&mut self, what: &str, mut probe: impl AsyncFnMut(&Process) -> Option<T>) -> Result<T> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE && self.child.try_wait()?.is_none() {
            if let Some(value) = probe(self).await {
                return Ok(value);
            }
            tokio::time::sleep(started.elapsed() / 20).await;
        }
        bail!("gave up waiting for {what}:\n{}", self.log())
    }

    pub async fn wait_for_port(&mut self, address: SocketAddr) -> Result<()> {
        self.wait_for("a port to open", async |_| tokio::net::TcpStream::connect(address).await.ok().map(drop)).await
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.stderr).unwrap_or_default())
    }

    pub fn wrote_output(&self) -> bool {
        self.stdout.metadata().is_ok_and(|file| file.len() > 0)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Resident bytes.
    pub fn memory(&self) -> Result<f64> {
        self.status_bytes("VmRSS:")
    }

    /// The most resident bytes since [`Process::reset_peak`].
    pub fn peak_memory(&self) -> Result<f64> {
        self.status_bytes("VmHWM:")
    }

    pub fn reset_peak(&self) -> Result<()> {
        Ok(fs::write(self.proc("clear_refs"), "5")?)
    }

    pub fn children(&self) -> Result<usize> {
        let parent = self.child.id().into();
        let statuses = fs::read_dir("/proc")?.flatten().map(|entry| entry.path().join("status"));
        Ok(statuses.filter(|status| status_field(status, "PPid:") == Some(parent)).count())
    }

    fn status_bytes(&self, field: &str) -> Result<f64> {
        Ok(status_field(&self.proc("status"), field).context("the process has exited")? as f64 * 1024.0)
    }

    fn proc(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.child.id()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SIGTERM first, so that it stops its own children and a profiler can write its results.
        let started = Instant::now();
        let running = |child: &mut Child| matches!(child.try_wait(), Ok(None));
        if running(&mut self.child) && self.signal(Signal::TERM).is_ok() {
            while running(&mut self.child) && started.elapsed() < Duration::from_secs(5) {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl CpuTimes {
    pub fn read(processes: &[Process]) -> Result<CpuTimes> {
        let mut times = HashMap::new();
        for process in processes {
            for thread in fs::read_dir(process.proc("task"))? {
                let path = thread?.path().join("schedstat");
                // A thread may end between the listing and the read.
                let Ok(text) = fs::read_to_string(&path) else { continue };
                times.insert(path, text.split(' ').next().unwrap_or_default().parse()?);
            }
        }
        Ok(CpuTimes(times))
    }

    pub fn since(&self, earlier: &CpuTimes) -> Duration {
        Duration::from_nanos(self.0.iter().map(|(thread, now)| now - earlier.0.get(thread).unwrap_or(&0)).sum())
    }
}

/// Threads and processes that this thread starts later inherit the cores.
pub fn pin_thread(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|core| set.set(*core));
    Ok(sched_setaffinity(None, &set)?)
}

/// For a thread that stands for another machine, and so must not take the cores from what is measured.
pub fn give_way(core: usize) -> Result<()> {
    pin_thread(&[core])?;
    // A nice thread still runs out its time slice when another wakes; one of the idle class does not.
    let thread = gettid().as_raw_nonzero().to_string();
    let status = Command::new("chrt").args(["--idle", "--pid", "0", &thread]).status().context("cannot run chrt")?;
    ensure!(status.success(), "chrt failed: {status}");
    Ok(())
}

pub fn raise_file_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// For programs that cannot take port 0.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

fn status_field(status: &Path, field: &str) -> Option<u64> {
    let text = fs::read_to_string(status).ok()?;
    text.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.parse().ok()
}

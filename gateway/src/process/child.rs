//! A running child and its process group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::process::ChildStderr;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::platform::{self, Group};
use super::stderr::{self, Masks, Tail};

/// How long an exit waits for the child's last words, which a grandchild can hold up for ever.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How often we look whether a group is empty, since nothing tells us.
const POLL: Duration = Duration::from_millis(20);

/// Dropping it kills the whole group.
pub struct Child {
    shared: Arc<Shared>,
    ending: watch::Receiver<Option<String>>,
    /// Its drop tells the task that waits for the process to kill it.
    _alive: watch::Sender<()>,
}

struct Shared {
    group: Group,
    tail: Arc<Tail>,
    stopping: AtomicBool,
}

impl Child {
    pub(super) fn watch(
        server: &str,
        mut process: tokio::process::Child,
        group: Group,
        errors: ChildStderr,
        masks: Masks,
    ) -> Self {
        let pid = process.id().unwrap_or_default();
        let shared = Arc::new(Shared { group, tail: Arc::default(), stopping: AtomicBool::new(false) });
        let logging = tokio::spawn(stderr::log(server.to_owned(), pid, errors, masks, shared.tail.clone()));
        let (ended, ending) = watch::channel(None);
        let (alive, mut dropped) = watch::channel(());
        let child = Self { shared: shared.clone(), ending, _alive: alive };
        tokio::spawn(async move {
            let logger = logging.abort_handle();
            tokio::select! {
                status = process.wait() => {
                    // What a crashed server leaves behind would keep its pipes open.
                    if !shared.stopping.load(Ordering::Relaxed) {
                        shared.group.kill();
                    }
                    let _ = timeout(LAST_WORDS, logging).await;
                    ended.send_replace(Some(match status {
                        Ok(status) => platform::describe_exit(status),
                        Err(error) => format!("was lost ({error})"),
                    }));
                    let _ = dropped.changed().await;
                }
                _ = dropped.changed() => drop(process.kill().await),
            }
            logger.abort();
        });
        child
    }

    /// Waits for the end and describes it, as in "exited with status 1". Cancel-safe.
    pub async fn exited(&self) -> String {
        let mut ending = self.ending.clone();
        let ending = ending.wait_for(Option::is_some).await.ok().and_then(|ending| ending.clone());
        ending.unwrap_or_else(|| "was stopped".to_owned())
    }

    /// Ends the whole group, after the caller has closed stdin: waits, sends SIGTERM, waits, sends SIGKILL.
    pub async fn stop(&self, grace: Duration) {
        let Shared { group, stopping, .. } = &*self.shared;
        stopping.store(true, Ordering::Relaxed);
        let _ = timeout(grace, self.exited()).await;
        group.terminate();
        let emptied = async {
            while group.has_members() {
                sleep(POLL).await;
            }
        };
        let _ = timeout(grace, emptied).await;
        group.kill();
        // Even SIGKILL waits for a stuck disk.
        let _ = timeout(grace, self.exited()).await;
    }

    /// The end of what the child wrote to stderr.
    pub fn stderr_tail(&self) -> String {
        self.shared.tail.text()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.shared.group.kill();
    }
}

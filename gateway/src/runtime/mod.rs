//! How work shares the cores, so that no call waits for another's lock, timer or large message.

mod alarm;
mod paced;
mod rerun;
mod shards;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

pub use alarm::{Alarm, Alarms, timeout};
pub use paced::Paced;
pub use rerun::rerun_when_self_woken;
pub use shards::Shards;

/// Reading this much JSON takes about a millisecond.
const BULKY: usize = 1 << 20;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

pub fn build() -> std::io::Result<Runtime> {
    // With one core, work stealing is all cost.
    let mut builder = if *CORES == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.enable_all().build()
}

/// Does work that takes as long as `size` bytes are many. If that is long, another thread takes this one's other tasks.
pub fn in_bulk<T>(size: usize, work: impl FnOnce() -> T) -> T {
    let has_workers =
        || Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if size >= BULKY && has_workers() { hand_over(work) } else { work() }
}

#[cold]
#[inline(never)]
fn hand_over<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

//! State that is split among threads, so that no call waits for another core.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed);
}

pub struct Shards<T>(Box<[Padded<T>]>);

/// Keeps two shards off one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(Mutex<T>);

impl<T: Default> Default for Shards<T> {
    fn default() -> Self {
        Self((0..(2 * *super::CORES).next_power_of_two()).map(|_| Padded::default()).collect())
    }
}

impl<T> Shards<T> {
    /// This thread's shard.
    pub fn local(&self) -> MutexGuard<'_, T> {
        self.0[THREAD.with(|thread| thread & (self.0.len() - 1))].0.lock()
    }

    pub fn each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(|shard| shard.0.lock())
    }
}

//! Keeps a task that wakes itself on its own core.
//!
//! A connection wakes itself a few times in each request, as its body and its handler talk to each other. tokio takes
//! that for a task that is giving way, and rouses another core to take it over.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// After this many polls in a row the task does give way.
const TURNS: usize = 3;

const IDLE: u8 = 0;
const RUNNING: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Default)]
struct Relay {
    task: AtomicWaker,
    state: AtomicU8,
}

/// Polls `work` again at once if it is woken while it runs.
pub fn rerun_when_self_woken<F: Future + Unpin>(mut work: F) -> impl Future<Output = F::Output> + Unpin {
    let relay = Arc::<Relay>::default();
    let waker = Waker::from(relay.clone());
    std::future::poll_fn(move |context| {
        relay.task.register(context.waker());
        for _ in 0..TURNS {
            // A swap, so that this poll sees whatever its waker did first.
            relay.state.swap(RUNNING, Ordering::AcqRel);
            let polled = Pin::new(&mut work).poll(&mut Context::from_waker(&waker));
            if polled.is_ready() || relay.state.swap(IDLE, Ordering::AcqRel) == RUNNING {
                return polled;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, Ordering::AcqRel) == IDLE {
            self.task.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn wakes_itself(mut times: usize) -> impl Future<Output = ()> + Unpin {
        std::future::poll_fn(move |context| {
            let Some(left) = times.checked_sub(1) else { return Poll::Ready(()) };
            times = left;
            context.waker().wake_by_ref();
            Poll::Pending
        })
    }

    #[tokio::test]
    async fn a_few_wakes_take_one_poll_and_many_give_way_without_being_lost() {
        assert!(rerun_when_self_woken(wakes_itself(TURNS - 1)).now_or_never().is_some());
        assert!(rerun_when_self_woken(wakes_itself(TURNS)).now_or_never().is_none());
        rerun_when_self_woken(wakes_itself(100)).await;
        rerun_when_self_woken(pin!(tokio::task::spawn_blocking(|| ()))).await.unwrap();
    }
}

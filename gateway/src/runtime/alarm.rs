//! Timers for the waits that every call has, which nearly never run out.
//!
//! Setting or clearing a tokio timer takes a lock that all threads share, but putting one off does not. So a timer that
//! is no longer needed stays set, and the next wait of the same length on this thread puts it off.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// For each thread and length of wait.
const MAX_SPARE: usize = 64;
/// A longer wait would overflow the clock.
const FOREVER: Duration = Duration::from_hours(10 * 365 * 24);

type Timer = Pin<Box<Sleep>>;

thread_local! {
    static SPARE: RefCell<Vec<(Duration, Vec<Timer>)>> = const { RefCell::new(Vec::new()) };
}

/// A sleep that begins when it is first polled. Its length should come from the settings, so that lengths are few.
pub struct Alarm {
    length: Duration,
    timer: Option<Timer>,
}

/// hyper's timer for the one wait that its HTTP/1.1 server has, given that wait's length.
pub struct Alarms(pub Duration);

/// `None` if `work` is not done within `length` of its first pause.
pub async fn timeout<T>(length: Duration, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, mut alarm) = (pin!(work), Alarm::after(length));
    std::future::poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(done) => Poll::Ready(Some(done)),
        Poll::Pending => Pin::new(&mut alarm).poll(context).map(|()| None),
    })
    .await
}

impl Alarm {
    pub fn after(length: Duration) -> Self {
        Self { length, timer: None }
    }
}

impl Future for Alarm {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let length = self.length;
        let timer = self.timer.get_or_insert_with(|| set(length, Instant::now() + length.min(FOREVER)));
        // Work that used up the task's budget must not keep its own alarm from ringing.
        Pin::new(&mut tokio::task::unconstrained(timer)).poll(context)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some(timer) = self.timer.take() {
            with_spare(self.length, |spare| spare.extend((spare.len() < MAX_SPARE).then_some(timer)));
        }
    }
}

impl hyper::rt::Sleep for Alarm {}

impl hyper::rt::Timer for Alarms {
    fn sleep(&self, length: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(Alarm::after(length))
    }

    fn sleep_until(&self, deadline: std::time::Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(Alarm { length: self.0, timer: Some(set(self.0, deadline.into())) })
    }
}

fn set(length: Duration, deadline: Instant) -> Timer {
    let Some(mut timer) = with_spare(length, Vec::pop).flatten() else { return Box::pin(sleep_until(deadline)) };
    timer.as_mut().reset(deadline);
    timer
}

/// `None` on a thread that is ending.
fn with_spare<T>(length: Duration, take: impl FnOnce(&mut Vec<Timer>) -> T) -> Option<T> {
    let in_list = |all: &RefCell<Vec<(Duration, _)>>| {
        let mut all = all.borrow_mut();
        let at = all.iter().position(|(other, _)| *other == length).unwrap_or_else(|| {
            all.push((length, Vec::new()));
            all.len() - 1
        });
        take(&mut all[at].1)
    };
    SPARE.try_with(in_list).ok()
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_timer_that_is_used_again_gives_the_whole_wait() {
        let length = Duration::from_millis(40);
        timeout(length, tokio::time::sleep(length / 4)).await;
        for _ in 0..2 {
            let began = Instant::now();
            assert_eq!(timeout(length, pending::<()>()).await, None);
            assert!(began.elapsed() >= length);
        }
        assert_eq!(with_spare(length, |spare| spare.len()), Some(1));
    }
}

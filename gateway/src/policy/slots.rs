//! Caps on what one user has open at once, across all their tokens.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::identity::Digest;
use crate::wire::{Code, Failure};

/// The users who have a credential in use. It is consulted on admission, never on a call.
#[derive(Default)]
pub struct Users(Mutex<HashMap<Digest, Weak<Open>>>);

/// What one user has open, by [`Activity`].
#[derive(Default)]
pub struct Open([AtomicUsize; 2]);

#[derive(Clone, Copy)]
pub enum Activity {
    Call,
    Stream,
}

/// One call or stream, until it is dropped.
#[must_use]
pub struct Slot(Arc<Open>, Activity);

impl Users {
    pub fn open(&self, user: Digest) -> Arc<Open> {
        let mut users = self.0.lock();
        if let Some(open) = users.get(&user).and_then(Weak::upgrade) {
            return open;
        }
        // Sweeping only when the table would grow keeps the cost of an admission constant on average.
        if users.len() == users.capacity() {
            users.retain(|_, open| open.strong_count() > 0);
            let live = users.len();
            users.reserve(live);
        }
        let open = Arc::default();
        users.insert(user, Arc::downgrade(&open));
        open
    }
}

impl Open {
    pub fn enter(self: &Arc<Self>, activity: Activity, most: usize) -> Result<Slot, Failure> {
        let one_more = |count| (count < most).then_some(count + 1);
        if self.0[activity as usize].try_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok() {
            return Ok(Slot(self.clone(), activity));
        }
        let (what, setting) = match activity {
            Activity::Call => ("calls in flight", "calls_per_user"),
            Activity::Stream => ("open streams", "streams_per_user"),
        };
        let message = format!("You already have {most} {what} (limits.{setting}). Try again when one has ended.");
        Err(Failure::new(Code::Overloaded, message))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0[self.1 as usize].fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_who_are_gone_are_forgotten_and_others_keep_their_count() {
        let users = Users::default();
        let _slot = users.open(Digest::default()).enter(Activity::Call, 1).unwrap();
        (0..10_000u32).for_each(|user| drop(users.open(Digest::of(&[&user.to_be_bytes()]))));
        assert!(users.0.lock().len() < 100);
        assert!(users.open(Digest::default()).enter(Activity::Call, 1).is_err());
    }
}

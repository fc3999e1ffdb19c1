//! The requests open on one connection, and the messages that wait for each.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::question::Question;
use crate::wire::{Failure, Notification, Reply};

/// A host that reads slowly loses notifications past this backlog, so that it never holds up the server.
const MAX_BACKLOG: usize = 4 << 20;
/// One connection may carry the calls of all users, so its requests are under several locks.
const SHARDS: usize = 16;

pub enum Event {
    Notification(Notification),
    Question(Box<Question>),
    Done(Result<Reply, Failure>),
}

/// What a request can take from a server that does not say which request a message is for.
#[derive(Clone, Copy, Default)]
pub struct Takes {
    /// Elicitation, sampling and roots.
    pub questions: bool,
    /// Any other request, which only a legacy host can be sent.
    pub requests: bool,
    pub notifications: bool,
    pub logs: bool,
    /// It is a subscription, which expects no reply.
    pub updates_only: bool,
}

#[derive(Default)]
pub struct Inbox {
    last_id: AtomicU64,
    shards: [Mutex<Shard>; SHARDS],
    closed: OnceLock<Failure>,
}

type Shard = HashMap<u64, Box<Open>>;

#[derive(Default)]
struct Open {
    takes: Takes,
    /// Questions that were handed to this request and are not answered yet.
    asking: usize,
    events: VecDeque<Event>,
    backlog: usize,
    done: Option<Result<Reply, Failure>>,
    waker: Option<Waker>,
}

impl Inbox {
    /// A new request's id, which is its progress token too.
    pub fn open(&self, takes: Takes) -> Result<u64, Failure> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        // Checked under the lock, so that `close` either refuses the request or finds it.
        let mut shard = self.shard(id);
        if let Some(failure) = self.closed.get() {
            return Err(failure.clone());
        }
        shard.insert(id, Box::new(Open { takes, ..Open::default() }));
        Ok(id)
    }

    /// Forgets a request; true if the server may still be working on it.
    pub fn forget(&self, id: u64) -> bool {
        // Dropped outside the lock, because an unanswered question comes back here.
        let open = self.shard(id).remove(&id);
        open.is_some_and(|open| !matches!(open.done, Some(Ok(_))))
    }

    /// The request's next event. If there is none yet, `waker` is woken when there is.
    pub fn next(&self, id: u64, waker: Option<&Waker>) -> Option<Event> {
        let mut shard = self.shard(id);
        let open = shard.get_mut(&id)?;
        if let Some(event) = open.events.pop_front() {
            open.backlog -= weight(&event);
            return Some(event);
        }
        let Some(outcome) = open.done.take() else {
            open.waker = waker.cloned();
            return None;
        };
        if outcome.is_ok() {
            shard.remove(&id);
        }
        Some(Event::Done(outcome))
    }

    /// Gives the event back if the request has ended or is too far behind.
    pub fn deliver(&self, id: u64, event: Event) -> Option<Event> {
        let mut shard = self.shard(id);
        let Some(open) = shard.get_mut(&id).filter(|open| open.done.is_none()) else { return Some(event) };
        match event {
            Event::Done(outcome) => open.done = Some(outcome),
            _ if open.backlog > MAX_BACKLOG => return Some(event),
            _ => {
                open.asking += usize::from(matches!(event, Event::Question(_)));
                open.backlog += weight(&event);
                open.events.push_back(event);
            }
        }
        let waker = open.waker.take();
        drop(shard);
        waker.into_iter().for_each(Waker::wake);
        None
    }

    /// The newest request that `takes` such a message, preferring one that is not waiting for its host already.
    pub fn most_plausible(&self, takes: impl Fn(Takes) -> bool) -> Option<u64> {
        let best = |shard: MutexGuard<'_, Shard>| {
            let candidates = shard.iter().filter(|(_, open)| takes(open.takes) && open.done.is_none());
            candidates.map(|(id, open)| (open.asking == 0, *id)).max()
        };
        self.each_shard().filter_map(best).max().map(|(_, id)| id)
    }

    pub fn answered(&self, id: u64) {
        if let Some(open) = self.shard(id).get_mut(&id) {
            open.asking = open.asking.saturating_sub(1);
        }
    }

    /// Refuses new requests, as never sent.
    pub fn refuse_more(&self, failure: &Failure) {
        self.closed.get_or_init(|| failure.clone().may_have_run(false));
    }

    /// Fails the open requests too.
    pub fn close(&self, failure: &Failure) {
        self.refuse_more(failure);
        for mut shard in self.each_shard() {
            for open in shard.values_mut() {
                open.done.get_or_insert_with(|| Err(failure.clone().may_have_run(true)));
                open.waker.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    pub fn is_done(&self, id: u64) -> bool {
        self.shard(id).get(&id).is_none_or(|open| open.done.is_some())
    }

    pub fn awaits_reply(&self) -> bool {
        self.each_shard().any(|shard| shard.values().any(|open| !open.takes.updates_only && open.done.is_none()))
    }

    pub fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    fn shard(&self, id: u64) -> MutexGuard<'_, Shard> {
        self.shards[id as usize % SHARDS].lock()
    }

    fn each_shard(&self) -> impl Iterator<Item = MutexGuard<'_, Shard>> {
        self.shards.iter().map(Mutex::lock)
    }
}

fn weight(event: &Event) -> usize {
    256 + match event {
        Event::Notification(notification) => notification.params.size(),
        Event::Question(question) => question.params.size(),
        Event::Done(_) => 0,
    }
}

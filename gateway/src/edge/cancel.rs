//! Legacy calls in flight, so that `notifications/cancelled` can find the one that it means.

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use crate::identity::Digest;
use crate::wire::Raw;

const SHARDS: usize = 32;

type Shard = Mutex<HashMap<(Digest, Raw), SmallVec<oneshot::Sender<()>, 1>>>;

pub struct Cancels([Shard; SHARDS]);

impl Default for Cancels {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Shard::default()))
    }
}

impl Cancels {
    /// Ends when the call is cancelled. It is registered only once this is polled.
    pub async fn wait(&self, session: Digest, id: &Raw) {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = Waiting { shard: self.shard(session), key: (session, id.clone()), receiver };
        waiting.shard.lock().entry(waiting.key.clone()).or_default().push(sender);
        (&mut waiting.receiver).await.ok();
    }

    /// Whether any call here has this id. A host that gave one id to several calls cancels none: it may mean any.
    pub fn cancel(&self, session: Digest, id: &Raw) -> bool {
        let mut shard = self.shard(session).lock();
        let Some(calls) = shard.get_mut(&(session, id.clone())) else { return false };
        if calls.len() == 1 {
            calls.clear();
        }
        true
    }

    fn shard(&self, session: Digest) -> &Shard {
        &self.0[usize::from(session.0[0]) % SHARDS]
    }
}

struct Waiting<'a> {
    shard: &'a Shard,
    key: (Digest, Raw),
    receiver: oneshot::Receiver<()>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.receiver.close();
        let mut shard = self.shard.lock();
        let Some(mut calls) = shard.remove(&self.key) else { return };
        calls.retain(|call| !call.is_closed());
        if !calls.is_empty() {
            shard.insert(self.key.clone(), calls);
        }
    }
}

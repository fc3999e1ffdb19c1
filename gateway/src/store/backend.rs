//! What both stores do with bytes that are already sealed.

use std::time::Duration;

use super::Result;
use super::embedded::Embedded;
use super::redis::Redis;

/// Every stored value begins with a keyed digest of its plain text, so that a store can compare what it cannot read.
pub(super) type Tag = [u8; 16];

/// How many entries are read at a time, which bounds how long Redis is kept busy.
pub(super) const PAGE: usize = 256;

pub(super) type Entries = Vec<(String, Vec<u8>)>;

pub(super) enum Condition {
    Always,
    Absent,
    /// The value has one of these tags.
    Tagged(Vec<Tag>),
}

#[derive(Clone, Copy)]
pub(super) enum Expiry {
    Never,
    After(Duration),
    Unchanged,
}

pub(super) struct Write {
    pub space: String,
    pub key: String,
    pub condition: Condition,
    /// `None` removes the value.
    pub value: Option<Vec<u8>>,
    pub expiry: Expiry,
}

pub(super) struct Written {
    /// The condition held.
    pub done: bool,
    /// The value, if this write removed one.
    pub removed: Option<Vec<u8>>,
}

pub(super) enum Backend {
    Embedded(Embedded),
    Redis(Redis),
}

macro_rules! either {
    ($this:ident.$method:ident($($argument:expr),*)) => {
        match $this {
            Backend::Embedded(store) => store.$method($($argument),*).await,
            Backend::Redis(store) => store.$method($($argument),*).await,
        }
    };
}

impl Backend {
    pub fn redis(&self) -> Option<&Redis> {
        match self {
            Self::Embedded(_) => None,
            Self::Redis(redis) => Some(redis),
        }
    }

    pub async fn get(&self, space: &str, key: &str) -> Result<Option<Vec<u8>>> {
        either!(self.get(space, key))
    }

    pub async fn write(&self, write: Write) -> Result<Written> {
        either!(self.write(write))
    }

    /// Entries under `prefix` from the key `from` on, and the key at which the next page begins.
    pub async fn page(&self, space: &str, prefix: &str, from: &str) -> Result<(Entries, Option<String>)> {
        either!(self.page(space, prefix, from))
    }

    /// Every space that has been written to.
    pub async fn spaces(&self) -> Result<Vec<String>> {
        either!(self.spaces())
    }

    /// Frees the room that expired entries take. No operation sees them even before.
    pub async fn sweep(&self) -> Result<()> {
        either!(self.sweep())
    }
}

/// Rounded up and capped, so that no store takes it for "never" or overflows.
pub(super) fn milliseconds(ttl: Duration) -> u64 {
    ttl.as_nanos().div_ceil(1_000_000).min(1 << 48) as u64
}

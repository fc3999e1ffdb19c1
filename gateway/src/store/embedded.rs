//! The store of a single node: one redb file, which commands may open beside the gateway.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use redb::{
    ConcurrencyMode, Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, TableError,
    TableHandle, WriteTransaction,
};
use tokio::sync::oneshot;

use super::backend::{Condition, Entries, Expiry, PAGE, Write, Written, milliseconds};
use super::{Error, Result};
use crate::identity::unix_ms;

/// The system caches the file too, and that memory is not ours.
const CACHE_BYTES: usize = 1 << 20;
const NEVER: u64 = u64::MAX;

/// Each space is a table from a key to its expiry, in Unix milliseconds, and its value.
type Record = (u64, &'static [u8]);
/// Expiry, space and key of every entry that expires.
const EXPIRIES: TableDefinition<(u64, &str, &str), ()> = TableDefinition::new("#expiries");

type Outcome<T> = std::result::Result<T, redb::Error>;

pub(super) struct Embedded(Arc<Shared>);

struct Shared {
    /// `None` from an I/O error until it has been opened again.
    database: RwLock<Option<Database>>,
    path: PathBuf,
    queue: Mutex<Queue>,
}

/// Writes that arrive during a commit share the next one, and its `fsync`.
#[derive(Default)]
struct Queue {
    waiting: Vec<(Write, oneshot::Sender<Result<Written>>)>,
    committing: bool,
}

impl Embedded {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(open_file(path)?, path.to_owned()))
    }

    pub fn in_memory() -> Self {
        let database = Database::builder().create_with_backend(redb::backends::InMemoryBackend::new());
        Self::new(database.expect("a new database in memory has nothing to fail on"), PathBuf::new())
    }

    fn new(database: Database, path: PathBuf) -> Self {
        Self(Arc::new(Shared { database: RwLock::new(Some(database)), path, queue: Mutex::default() }))
    }

    pub async fn get(&self, space: &str, key: &str) -> Result<Option<Vec<u8>>> {
        let key = key.to_owned();
        self.read(space, move |table| Ok(table.get(key.as_str())?.and_then(|record| live(record.value())))).await
    }

    pub async fn page(&self, space: &str, prefix: &str, from: &str) -> Result<(Entries, Option<String>)> {
        let (prefix, from) = (prefix.to_owned(), from.to_owned());
        self.read(space, move |table| {
            let mut entries = Vec::new();
            for entry in table.range(from.as_str()..)? {
                let (key, record) = entry?;
                let key = key.value().to_owned();
                if !key.starts_with(&prefix) {
                    break;
                } else if entries.len() == PAGE {
                    return Ok((entries, Some(key)));
                }
                entries.extend(live(record.value()).map(|value| (key, value)));
            }
            Ok((entries, None))
        })
        .await
    }

    pub async fn spaces(&self) -> Result<Vec<String>> {
        self.run(|database| {
            let names = database.begin_read()?.list_tables()?.map(|table| table.name().to_owned()).collect::<Vec<_>>();
            Ok(names.into_iter().filter(|name| name != EXPIRIES.name()).collect())
        })
        .await
    }

    pub async fn sweep(&self) -> Result<()> {
        self.run(|database| {
            let transaction = database.begin_write()?;
            let mut swept = false;
            for entry in transaction.open_table(EXPIRIES)?.extract_if(..(unix_ms() + 1, "", ""), |_, ()| true)? {
                let entry = entry?.0;
                let (_, space, key) = entry.value();
                transaction.open_table(table(space))?.remove(key)?;
                swept = true;
            }
            if swept { Ok(transaction.commit()?) } else { Ok(transaction.abort()?) }
        })
        .await
    }

    /// Returns once the write is on disk.
    pub async fn write(&self, write: Write) -> Result<Written> {
        let (reply, written) = oneshot::channel();
        {
            let mut queue = self.0.queue.lock();
            queue.waiting.push((write, reply));
            if !std::mem::replace(&mut queue.committing, true) {
                let shared = self.0.clone();
                tokio::task::spawn_blocking(move || shared.commit_waiting());
            }
        }
        written.await.map_err(failed)?
    }

    /// A space that was never written to gives the default.
    async fn read<T: Default + Send + 'static>(
        &self,
        space: &str,
        read: impl FnOnce(ReadOnlyTable<&'static str, Record>) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let space = space.to_owned();
        self.run(move |database| match database.begin_read()?.open_table(table(&space)) {
            Err(TableError::TableDoesNotExist(_)) => Ok(T::default()),
            table => read(table?),
        })
        .await
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Database) -> Outcome<T> + Send + 'static) -> Result<T> {
        let shared = self.0.clone();
        blocking(move || shared.using(work)).await
    }
}

impl Shared {
    /// After an I/O error, such as a full disk, redb does nothing more until it is opened again.
    fn using<T>(&self, work: impl FnOnce(&Database) -> Outcome<T>) -> Result<T> {
        let mut database = self.database.read();
        if database.is_none() {
            drop(database);
            let mut closed = self.database.write();
            if closed.is_none() {
                *closed = Some(open_file(&self.path)?);
            }
            database = parking_lot::RwLockWriteGuard::downgrade(closed);
        }
        let outcome = database.as_ref().map_or(Err(redb::Error::PreviousIo), work);
        drop(database);
        if matches!(outcome, Err(redb::Error::Io(_) | redb::Error::PreviousIo)) {
            *self.database.write() = None;
        }
        outcome.map_err(failed)
    }

    fn commit_waiting(&self) {
        loop {
            let (writes, replies): (Vec<_>, Vec<_>) = {
                let mut queue = self.queue.lock();
                queue.committing = !queue.waiting.is_empty();
                queue.waiting.drain(..).unzip()
            };
            if writes.is_empty() {
                return;
            }
            // redb may panic on a damaged file, which must not leave later writes waiting for ever.
            let committed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                self.using(|database| commit(database, &writes))
            }));
            match committed.unwrap_or_else(|_| Err(failed("the file is damaged"))) {
                Ok(all) => replies.into_iter().zip(all).for_each(|(reply, written)| drop(reply.send(Ok(written)))),
                Err(error) => replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone())))),
            }
        }
    }
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

fn open_file(path: &Path) -> Result<Database> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_concurrency_mode(ConcurrencyMode::MultiWriter);
    builder.create(path).map_err(|error| Error(format!("cannot open {}: {error}", path.display())))
}

fn commit(database: &Database, writes: &[Write]) -> Outcome<Vec<Written>> {
    let transaction = database.begin_write()?;
    let written = writes.iter().map(|write| apply(&transaction, write)).collect::<Outcome<Vec<_>>>()?;
    let changed =
        |(write, written): (&Write, &Written)| written.removed.is_some() || written.done && write.value.is_some();
    if writes.iter().zip(&written).any(changed) {
        transaction.commit()?;
    } else {
        transaction.abort()?;
    }
    Ok(written)
}

fn apply(transaction: &WriteTransaction, write: &Write) -> Outcome<Written> {
    let (space, key) = (write.space.as_str(), write.key.as_str());
    let mut table = transaction.open_table(table(space))?;
    let (old_expiry, old) = table.get(key)?.map_or((NEVER, None), |record| (record.value().0, live(record.value())));
    let holds = match &write.condition {
        Condition::Always => true,
        Condition::Absent => old.is_none(),
        Condition::Tagged(tags) => old.as_ref().is_some_and(|old| tags.iter().any(|tag| old.starts_with(tag))),
    };
    if !holds {
        return Ok(Written { done: false, removed: None });
    }
    let mut expiries = transaction.open_table(EXPIRIES)?;
    expiries.remove((old_expiry, space, key))?;
    let Some(value) = &write.value else {
        table.remove(key)?;
        return Ok(Written { done: true, removed: old });
    };
    let expiry = match write.expiry {
        Expiry::Never => NEVER,
        Expiry::After(ttl) => unix_ms() + milliseconds(ttl),
        Expiry::Unchanged => old_expiry,
    };
    table.insert(key, (expiry, value.as_slice()))?;
    if expiry != NEVER {
        expiries.insert((expiry, space, key), ())?;
    }
    Ok(Written { done: true, removed: None })
}

fn table(space: &str) -> TableDefinition<'_, &'static str, Record> {
    TableDefinition::new(space)
}

fn live((expiry, value): (u64, &[u8])) -> Option<Vec<u8>> {
    (expiry > unix_ms()).then(|| value.to_vec())
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error(format!("the embedded store failed: {error}"))
}

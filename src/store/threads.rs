//! The threads that own the connections, and the grouping of commits.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self as blocking, SyncSender};
use std::thread;

use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot, watch};

use super::checkpoint::keep_checkpointing;
use super::trouble::{Baseline, Trouble};
use super::{Error, Result};
use crate::turn::clock;

const MAX_WAITING_JOBS: usize = 1024;
const MAX_GROUP: usize = 256;

#[derive(Clone)]
pub struct Store {
    pub(super) path: Arc<Path>,
    writes: mpsc::Sender<Write>,
    reads: mpsc::Sender<Read>,
    log_grew: SyncSender<()>,
    must_empty_log: Arc<AtomicBool>,
    pub(super) trouble: watch::Sender<Trouble>,
    pub(super) baseline: Arc<Baseline>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Durability {
    /// Survives the daemon's death.
    Committed,
    /// Survives a power cut as well.
    Synced,
}

struct Write {
    durability: Durability,
    apply: Change,
    failed: oneshot::Sender<Error>,
}

type Change = Box<dyn FnOnce(&Connection) -> Result<Reply> + Send>;

/// Tells the caller of a success, once it is committed.
type Reply = Box<dyn FnOnce()>;

type Read = Box<dyn FnOnce(&Connection) + Send>;

impl Store {
    pub(super) fn start(
        path: &Path,
        mut writer: Connection,
        reader: Connection,
        checkpointer: Connection,
    ) -> anyhow::Result<Self> {
        let (writes, mut waiting_writes) = mpsc::channel(MAX_WAITING_JOBS);
        let (reads, mut waiting_reads) = mpsc::channel::<Read>(MAX_WAITING_JOBS);
        let (log_grew, log_growth): (SyncSender<()>, _) = blocking::sync_channel(1);
        let must_empty_log = Arc::new(AtomicBool::new(false));
        let store = Self {
            path: path.into(),
            writes,
            reads,
            log_grew: log_grew.clone(),
            must_empty_log: Arc::clone(&must_empty_log),
            baseline: Arc::new(Baseline::of(path, &reader)?),
            trouble: watch::Sender::default(),
        };
        let spawn = |name: &str| thread::Builder::new().name(name.into());
        spawn("store-write").spawn(move || {
            let mut group = Vec::new();
            while waiting_writes.blocking_recv_many(&mut group, MAX_GROUP) > 0 {
                commit(&mut writer, std::mem::take(&mut group));
                let _ = log_grew.try_send(());
            }
        })?;
        spawn("store-read").spawn(move || {
            while let Some(read) = waiting_reads.blocking_recv() {
                read(&reader);
            }
        })?;
        spawn("store-checkpoint")
            .spawn(move || keep_checkpointing(&checkpointer, &log_growth, &must_empty_log))?;
        Ok(store)
    }

    /// Soon empties the log, which holds copies of rows that have been deleted.
    pub fn empty_log(&self) {
        self.must_empty_log.store(true, Ordering::Relaxed);
        let _ = self.log_grew.try_send(());
    }

    /// Takes the write lock and reads a table, each on its own thread, and changes nothing.
    pub async fn check(&self) -> Result<()> {
        self.write(Durability::Committed, |_| Ok(())).await?;
        self.read(|connection| connection.query_row("SELECT max(num) FROM runs", [], |_| Ok(()))).await
    }

    /// Applies all of `change` or none of it, and returns once that is as durable as asked.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.try_write(durability, change).await.inspect_err(|error| self.note_write_failure(error))
    }

    /// The same, but its failure is no news.
    pub(super) async fn try_write<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, success) = oneshot::channel();
        let (failed, failure) = oneshot::channel();
        let apply = Box::new(move |connection: &Connection| {
            let value = change(connection)?;
            Ok(Box::new(move || drop(done.send(value))) as Reply)
        });
        self.writes.send(Write { durability, apply, failed }).await.map_err(|_| Error::Stopped)?;
        match success.await {
            Ok(value) => Ok(value),
            Err(_) => Err(failure.await.unwrap_or(Error::Stopped)),
        }
    }

    /// Runs `query` on one snapshot of the database.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        let read = Box::new(move |connection: &Connection| {
            let _ = done.send(connection.unchecked_transaction().and_then(|snapshot| query(&snapshot)));
        });
        self.reads.send(read).await.map_err(|_| Error::Stopped)?;
        let result = result.await.map_err(|_| Error::Stopped)?;
        result.map_err(Error::from).inspect_err(|error| self.note_read_failure(error))
    }
}

/// Commits whatever is waiting together, with one fsync if any of it needs one.
fn commit(connection: &mut Connection, group: Vec<Write>) {
    let needs_sync = group.iter().any(|write| write.durability == Durability::Synced);
    let mut unapplied = group.into_iter();
    let mut applied = Vec::new();
    let mut transact = || -> Result<()> {
        connection.execute_batch(if needs_sync {
            "PRAGMA synchronous = FULL"
        } else {
            "PRAGMA synchronous = NORMAL"
        })?;
        let mut transaction =
            connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        for Write { apply, failed, .. } in unapplied.by_ref() {
            let attempt = transaction.savepoint().map_err(Error::from).and_then(|savepoint| {
                let reply = apply(&savepoint)?;
                savepoint.commit()?;
                Ok(reply)
            });
            match attempt {
                Ok(reply) => applied.push((reply, failed)),
                Err(error) => {
                    let _ = failed.send(error.clone());
                    // A full disk makes SQLite roll back the whole transaction.
                    if transaction.is_autocommit() {
                        return Err(error);
                    }
                }
            }
        }
        // With the steady times that were reckoned by it.
        transaction
            .prepare_cached("UPDATE bridge SET clock_skew = ?1 WHERE clock_skew != ?1")?
            .execute([clock::skew()])?;
        Ok(transaction.commit()?)
    };
    match transact() {
        Ok(()) => applied.into_iter().for_each(|(reply, _)| reply()),
        Err(error) => {
            for failed in
                applied.into_iter().map(|(_, failed)| failed).chain(unapplied.map(|write| write.failed))
            {
                let _ = failed.send(error.clone());
            }
        }
    }
}

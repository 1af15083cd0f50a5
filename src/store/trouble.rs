//! What is wrong with the database, and whether waiting can cure it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use tokio::time::{sleep, timeout};

use super::open::LATEST_SCHEMA;
use super::threads::Durability::Synced;
use super::{Error, Result, Size, Store};

const RETRY_TIME: Duration = Duration::from_millis(500);
const TRIAL_PERIOD: Duration = Duration::from_secs(1);
/// The reading thread may be busy with a long answer.
const PROBE_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Trouble {
    /// It lasts until the daemon ends.
    damage: Option<Error>,
    /// The damage is that its file is gone. Writes would then still succeed.
    is_replaced: bool,
    /// A write of accepted work failed for good. It lasts until a run succeeds.
    loss: Option<Error>,
    /// It lasts until a trial write passes.
    outage: Option<Error>,
}

/// What the database was when it was opened.
pub(super) struct Baseline {
    inode: u64,
    tables: Vec<String>,
}

impl Baseline {
    pub fn of(path: &Path, connection: &Connection) -> anyhow::Result<Self> {
        let mut select = connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")?;
        let tables = select.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
        Ok(Self { inode: path.metadata()?.ino(), tables })
    }

    /// SQLite would go on writing to the old file, and all that would be lost with the daemon.
    fn is_replaced(&self, path: &Path) -> bool {
        path.metadata()
            .map_or_else(|error| error.kind() == ErrorKind::NotFound, |file| file.ino() != self.inode)
    }

    fn read_each_table(&self, connection: &Connection) -> rusqlite::Result<()> {
        // Cached pages would hide what has happened to the file.
        connection.execute_batch("PRAGMA shrink_memory")?;
        self.tables.iter().try_for_each(|table| {
            connection.prepare(&format!("SELECT 1 FROM \"{table}\" NOT INDEXED"))?.exists([]).map(drop)
        })
    }
}

impl Error {
    /// Whether the machine is at fault, as with a full disk or a lock, so that the same work may succeed later.
    pub fn is_temporary(&self) -> bool {
        use ErrorCode::{
            CannotOpen, DatabaseBusy, DatabaseLocked, DiskFull, FileLockingProtocolFailed, OutOfMemory,
            PermissionDenied, ReadOnly, SystemIoFailure,
        };

        let Self::Sqlite(error) = self else { return false };
        matches!(
            error.sqlite_error_code(),
            Some(
                CannotOpen
                    | DatabaseBusy
                    | DatabaseLocked
                    | DiskFull
                    | FileLockingProtocolFailed
                    | OutOfMemory
                    | PermissionDenied
                    | ReadOnly
                    | SystemIoFailure
            )
        )
    }
}

impl Store {
    /// Accepted work cannot be refused, so it waits out a temporary fault while its own process keeps the output.
    /// An error is one that no waiting would cure.
    pub async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let mut has_complained = false;
        loop {
            if self.trouble.borrow().is_replaced {
                self.refuse_if_damaged()?;
            }
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) if !error.is_temporary() => {
                    tracing::error!("accepted work cannot be stored: {error}");
                    self.trouble.send_modify(|trouble| trouble.loss = Some(error.clone()));
                    return Err(error);
                }
                Err(error) if !std::mem::replace(&mut has_complained, true) => {
                    tracing::error!("work is waiting for the database: {error}");
                }
                Err(_) => {}
            }
            sleep(RETRY_TIME).await;
        }
    }

    /// What is known to be wrong, after a look at the file and at the start of each table. It waits for no write.
    pub async fn trouble(&self) -> Option<Error> {
        let (path, baseline) = (Arc::clone(&self.path), Arc::clone(&self.baseline));
        let probe = self.read(move |connection| {
            if baseline.is_replaced(&path) {
                Ok(true)
            } else {
                baseline.read_each_table(connection).map(|()| false)
            }
        });
        match timeout(PROBE_WAIT, probe).await {
            Ok(Ok(true)) => {
                self.note_damage(&Error::Damaged("its file was deleted or replaced".into()));
                self.trouble.send_modify(|trouble| trouble.is_replaced = true);
            }
            Ok(Err(error)) if !error.is_temporary() => self.note_damage(&error),
            _ => {}
        }
        let Trouble { damage, loss, outage, .. } = &*self.trouble.borrow();
        damage.as_ref().or(outage.as_ref()).or(loss.as_ref()).cloned()
    }

    /// From here on no run is accepted, since its outcome could not be kept.
    pub fn note_damage(&self, cause: &Error) {
        let damage = match cause {
            Error::Sqlite(error) => Error::Damaged(error.to_string()),
            Error::Damaged(_) | Error::Stopped => cause.clone(),
        };
        self.trouble.send_modify(|trouble| {
            trouble.damage.get_or_insert_with(|| {
                tracing::error!("{damage}");
                damage
            });
        });
    }

    pub(super) fn refuse_if_damaged(&self) -> Result<()> {
        self.trouble.borrow().damage.clone().map_or(Ok(()), Err)
    }

    pub(super) fn note_run_succeeded(&self) {
        self.trouble.send_modify(|trouble| trouble.loss = None);
    }

    pub(super) fn note_read_failure(&self, error: &Error) {
        if matches!(error, Error::Damaged(_) | Error::Stopped) {
            self.note_damage(error);
        }
    }

    pub(super) fn note_write_failure(&self, error: &Error) {
        self.note_read_failure(error);
        if error.is_temporary()
            && self.trouble.send_if_modified(|trouble| trouble.outage.replace(error.clone()).is_none())
        {
            tokio::spawn(self.clone().await_recovery());
        }
    }

    /// Clients that heed `/health` send nothing meanwhile, so no other write would show the cure.
    async fn await_recovery(self) {
        loop {
            sleep(TRIAL_PERIOD).await;
            if let Ok(true) = self.try_write(Synced, is_usable).await {
                self.trouble.send_modify(|trouble| trouble.outage = None);
                return;
            }
        }
    }
}

fn is_usable(connection: &Connection) -> rusqlite::Result<bool> {
    // Unlike an update that changes nothing, this always writes a page.
    connection.pragma_update(None, "user_version", LATEST_SCHEMA)?;
    // That page may fit in the log of a disk that has no room for a run.
    let size = connection.path().and_then(|path| Size::of(path.as_ref()).ok());
    Ok(!size.is_some_and(|size| size.is_disk_full()))
}

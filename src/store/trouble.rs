//! Whether the database takes writes, known without waiting for one.

use std::time::Duration;

use rusqlite::Connection;
use rusqlite::ErrorCode::{CannotOpen, DatabaseBusy, DiskFull, ReadOnly, SystemIoFailure};

use super::open::LATEST_SCHEMA;
use super::threads::Durability::Synced;
use super::{Error, Size, Store};

const TRIAL_PERIOD: Duration = Duration::from_secs(1);

impl Store {
    /// Why writes fail, if they do.
    pub fn trouble(&self) -> Option<Error> {
        self.trouble.borrow().clone()
    }

    pub(super) fn note_failure(&self, error: &Error) {
        let befalls_any_write = match error {
            Error::Sqlite(error) => {
                matches!(
                    error.sqlite_error_code(),
                    Some(CannotOpen | DatabaseBusy | DiskFull | ReadOnly | SystemIoFailure)
                )
            }
            Error::Stopped => true,
        };
        if befalls_any_write && self.trouble.send_replace(Some(error.clone())).is_none() {
            tokio::spawn(self.clone().await_recovery());
        }
    }

    /// Clients that heed `/health` send nothing meanwhile, so no other write would show the cure.
    async fn await_recovery(self) {
        loop {
            tokio::time::sleep(TRIAL_PERIOD).await;
            if let Ok(true) = self.try_write(Synced, is_usable).await {
                self.trouble.send_replace(None);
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

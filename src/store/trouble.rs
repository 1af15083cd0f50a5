//! Whether the database takes writes, known without waiting for one.

use std::time::Duration;

use rusqlite::ErrorCode::{CannotOpen, DatabaseBusy, DiskFull, ReadOnly, SystemIoFailure};

use super::open::LATEST_SCHEMA;
use super::threads::Durability::Committed;
use super::{Error, Store};

const TRIAL_PERIOD: Duration = Duration::from_secs(1);

impl Store {
    /// Why writes fail, if they do.
    pub fn trouble(&self) -> Option<Error> {
        self.trouble.borrow().clone()
    }

    pub(super) fn note_failure(&self, error: &Error) {
        let is_any_writes = match error {
            Error::Sqlite(error) => {
                matches!(
                    error.sqlite_error_code(),
                    Some(CannotOpen | DatabaseBusy | DiskFull | ReadOnly | SystemIoFailure)
                )
            }
            Error::Stopped => true,
        };
        if is_any_writes && self.trouble.send_replace(Some(error.clone())).is_none() {
            tokio::spawn(self.clone().await_recovery());
        }
    }

    /// Clients that heed `/health` send nothing meanwhile, so no other write would show the cure.
    async fn await_recovery(self) {
        loop {
            tokio::time::sleep(TRIAL_PERIOD).await;
            // Unlike an update that changes nothing, this always writes a page.
            let trial = self.try_write(Committed, |connection| {
                connection.pragma_update(None, "user_version", LATEST_SCHEMA)
            });
            if trial.await.is_ok() {
                self.trouble.send_replace(None);
                return;
            }
        }
    }
}

//! The state of the database's file. What is not `async` blocks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::ffi;

use super::Store;
use super::backup::beside;
use super::open::{cannot_use, connect};

pub struct Size {
    /// With its log.
    pub bytes: u64,
    /// On its disk.
    pub free_bytes: u64,
}

impl Size {
    pub fn is_disk_full(&self) -> bool {
        self.free_bytes < 1 << 20
    }

    pub fn of(database: &Path) -> io::Result<Self> {
        let (disk, log) = (rustix::fs::statvfs(database)?, beside(database, "-wal").metadata());
        Ok(Self {
            bytes: database.metadata()?.len() + log.map_or(0, |log| log.len()),
            free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
        })
    }
}

/// Reads every page.
pub fn verify(database: &Path) -> Result<()> {
    check_pages(database).map_err(|error| cannot_use(database, error.into()))
}

impl Store {
    /// Reads every page, so that [`Store::trouble`] then knows of any damage.
    pub async fn verify(&self) {
        let path = Arc::clone(&self.path);
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || check_pages(&path)).await {
            self.note_read_failure(&error.into());
        }
    }
}

fn check_pages(database: &Path) -> rusqlite::Result<()> {
    match connect(database)?.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
        verdict if verdict == "ok" => Ok(()),
        flaw => {
            let flaw = flaw.lines().last().map(String::from);
            Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), flaw))
        }
    }
}

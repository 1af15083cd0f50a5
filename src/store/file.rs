//! The state of the database's file. Everything here blocks.

use std::io;
use std::path::Path;

use anyhow::Result;
use rusqlite::ffi;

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
    let check =
        || match connect(database)?.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            verdict if verdict == "ok" => Ok(()),
            flaw => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(flaw))),
        };
    check().map_err(|error| cannot_use(database, error.into()))
}

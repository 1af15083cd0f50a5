//! Checks a backup, and puts it in the database's place. Everything here blocks.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::{STAGED, retention, set_aside};
use crate::model::{Timestamp, new_key};
use crate::store::Store;
use crate::store::file::{LATEST_SCHEMA, connect, open_without_writing, with_suffix};
use crate::store::query::Query;

const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// A checked copy of a backup, beside the database that it is to replace. Dropping it deletes the copy.
pub struct StagedBackup {
    database: PathBuf,
    copy: PathBuf,
}

impl Store {
    /// `log` is the backup's write-ahead log, which a database that was set aside has. A daemon may be running.
    pub fn stage_backup(database: PathBuf, backup: File, log: Option<File>) -> Result<StagedBackup> {
        let copy = with_suffix(&database, &format!("{STAGED}{}", std::process::id()));
        let staged = StagedBackup { database, copy };
        staged.remove_files();
        let copied = write_private(backup, &staged.copy)
            .and_then(|()| log.map_or(Ok(()), |log| write_private(log, &with_suffix(&staged.copy, "-wal"))));
        copied.with_context(|| format!("cannot copy it to {}", staged.copy.display()))?;
        let connection = connect(&staged.copy)?;
        check(&connection)?;
        // This folds the log into the file, so that one rename moves the whole database.
        connection.execute_batch("PRAGMA journal_mode = DELETE")?;
        forget_workers(&connection).context("it is no backup of a cli-bridge")?;
        retention::restart(&connection)?;
        Ok(staged)
    }
}

impl StagedBackup {
    /// Replaces the database, which no daemon may have open. Returns where the old one is kept, if there was one.
    pub fn commit(self) -> Result<Option<PathBuf>> {
        let aside = match self.database.exists() {
            true => {
                self.keep_keys_revoked()?;
                Some(set_aside(&self.database)?)
            }
            false => {
                // SQLite would apply a deleted database's log to the new file.
                remove_side_files(&self.database);
                None
            }
        };
        fs::rename(&self.copy, &self.database)?;
        File::open(self.database.parent().unwrap_or(&self.database))?.sync_all()?;
        Ok(aside)
    }

    /// A key that was revoked after the backup was taken must not work again.
    fn keep_keys_revoked(&self) -> Result<()> {
        let copy = connect(&self.copy)?;
        if !copy.table_exists(None, "api_keys")? {
            return Ok(());
        }
        let sql = "SELECT revoked_at, hash FROM api_keys WHERE revoked_at NOT NULL";
        let revoked = open_without_writing(&self.database)
            .and_then(|old| old.all(sql, [], |row| <(Timestamp, Vec<u8>)>::try_from(row)));
        let revoked = revoked.unwrap_or_else(|error| {
            tracing::warn!(
                "cannot read which keys were revoked since the backup, so check `keys list`: {error}"
            );
            Vec::new()
        });
        let sql = "UPDATE api_keys SET revoked_at = coalesce(revoked_at, ?) WHERE hash = ?";
        Ok(revoked.into_iter().try_for_each(|key| copy.run(sql, key))?)
    }

    fn remove_files(&self) {
        let _ = fs::remove_file(&self.copy);
        remove_side_files(&self.copy);
    }
}

impl Drop for StagedBackup {
    fn drop(&mut self) {
        self.remove_files();
    }
}

fn remove_side_files(database: &Path) {
    for suffix in SIDE_FILES {
        let _ = fs::remove_file(with_suffix(database, suffix));
    }
}

fn write_private(mut source: File, path: &Path) -> io::Result<()> {
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    io::copy(&mut source, &mut copy)?;
    copy.sync_all()
}

fn check(connection: &Connection) -> Result<()> {
    let verdict: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", "it is damaged: {}", verdict.lines().last().unwrap_or_default());
    let schema: usize = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(schema > 0, "it is no backup of a cli-bridge");
    ensure!(
        schema <= LATEST_SCHEMA,
        "it was written by a newer cli-bridge (schema {schema}; this one knows up to {LATEST_SCHEMA})"
    );
    Ok(())
}

/// A run that was unfinished in the backup, even a queued one, may have run since. With a worker that never existed, the
/// next daemon ends it as interrupted. That daemon also ends the workers that are left, since nothing names them.
fn forget_workers(connection: &Connection) -> rusqlite::Result<()> {
    for run in connection.all("SELECT run FROM requests", [], |row| row.get::<_, i64>(0))? {
        connection.run("UPDATE runs SET worker = ? WHERE num = ?", (new_key(), run))?;
    }
    connection.run("UPDATE sessions SET worker = ''", [])
}

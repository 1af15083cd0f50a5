//! Copies of the database: for a backup, and before a migration, to be put back after a rollback.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::open::{LATEST_SCHEMA, connect, read_version};

const PARTIAL: &str = ".partial";

pub fn copy(connection: &Connection, database: &Path, schema: usize) -> Result<()> {
    let partial = beside(database, PARTIAL);
    write_copy(connection, &partial)?.sync_all()?;
    Ok(fs::rename(partial, copy_of(database, schema))?)
}

/// The database at one moment, in a file with no name. Take one at a time. Blocks.
pub fn snapshot(database: &Path) -> Result<File> {
    let partial = beside(database, PARTIAL);
    let copy = write_copy(&connect(database)?, &partial);
    let removed = fs::remove_file(partial);
    copy.and_then(|copy| Ok(removed.map(|()| copy)?))
}

/// What a daemon leaves if it dies during a copy.
pub fn remove_partial(database: &Path) {
    for suffix in [PARTIAL, &format!("{PARTIAL}-journal")] {
        let _ = fs::remove_file(beside(database, suffix));
    }
}

fn write_copy(connection: &Connection, path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)?;
    connection.execute("VACUUM INTO ?", [path.to_str().context("its path is not UTF-8")?])?;
    Ok(file)
}

/// Only renames, so that nothing is lost and the files keep their owner. Returns what it did.
pub fn restore(database: &Path) -> Result<String> {
    let schema = read_version(database).with_context(|| format!("cannot read {}", database.display()))?;
    ensure!(
        schema > LATEST_SCHEMA,
        "this version can use {} as it is. Nothing was changed",
        database.display()
    );
    let copy = newest_copy(database).context("there is no copy from a schema that this version knows")?;
    let aside = beside(database, &format!(".set-aside-{}", crate::turn::now() / 1000));
    fs::hard_link(database, &aside)?;
    for suffix in ["-wal", "-shm"].into_iter().filter(|suffix| beside(database, suffix).exists()) {
        fs::rename(beside(database, suffix), beside(&aside, suffix))?;
    }
    fs::rename(&copy, database)?;
    Ok(format!("restored {}; what the newer version stored since is in {}", copy.display(), aside.display()))
}

pub fn newest_copy(database: &Path) -> Option<PathBuf> {
    (1..=LATEST_SCHEMA).rev().map(|schema| copy_of(database, schema)).find(|copy| copy.exists())
}

fn copy_of(database: &Path, schema: usize) -> PathBuf {
    beside(database, &format!(".schema-{schema}"))
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

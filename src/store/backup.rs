//! Copies of the database: for a backup, and before a migration, to be put back after a rollback until they expire.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::Store;
use super::open::{LATEST_SCHEMA, connect, read_version};
use crate::turn::clock;

const PARTIAL: &str = ".partial";
const BEFORE_MIGRATION: &str = ".schema-";
const SET_ASIDE: &str = ".set-aside-";

/// A copy holds secrets that have since been deleted, so it stays only long enough to notice a bad upgrade.
const KEPT_DAYS: u64 = 7;

/// Call [`stamp`] on the copy once the steady clock is set.
pub fn copy(connection: &Connection, database: &Path, schema: usize) -> Result<PathBuf> {
    let (partial, copy) = (beside(database, PARTIAL), copy_of(database, schema));
    let written = write_copy(connection, &partial).and_then(|file| Ok(file.sync_all()?));
    written.inspect_err(|_| remove_partial(database))?;
    fs::rename(partial, &copy)?;
    Ok(copy)
}

/// Starts a copy's time. Its file's time is a steady one, so that a jump of the clock does not expire it.
pub fn stamp(copy: &Path) -> io::Result<()> {
    File::open(copy)?.set_modified(steady_now())
}

impl Store {
    /// Deletes the copies from before a migration, and the databases that were set aside, once they are old.
    pub async fn expire_copies(&self) -> io::Result<()> {
        let database = Arc::clone(&self.path);
        tokio::task::spawn_blocking(move || expire_copies(&database)).await?
    }
}

fn expire_copies(database: &Path) -> io::Result<()> {
    let (dir, name) = (database.parent().unwrap_or(database), database.file_name().unwrap_or_default());
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().strip_prefix(&*name.to_string_lossy()).is_some_and(is_of_copy)
        {
            continue;
        }
        let (path, made) = (entry.path(), entry.metadata()?.modified()?);
        match steady_now().duration_since(made) {
            Ok(age) if age < Duration::from_secs(KEPT_DAYS * 24 * 3600) => {}
            Ok(_) => {
                fs::remove_file(&path)?;
                tracing::info!("deleted {}, which was {KEPT_DAYS} days old", path.display());
            }
            // It was made by a clock that was ahead.
            Err(_) => stamp(&path)?,
        }
    }
    Ok(())
}

/// Whether the bridge gave a file this suffix. A person's own copies are left alone.
fn is_of_copy(suffix: &str) -> bool {
    let rest = suffix.strip_prefix(BEFORE_MIGRATION).or(suffix.strip_prefix(SET_ASIDE)).unwrap_or_default();
    rest.trim_end_matches("-wal").trim_end_matches("-shm").parse::<u64>().is_ok()
}

fn steady_now() -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(clock::steady_now().max(0).cast_unsigned())
}

/// What to do about a database that is too new, when there is no copy of an older one.
pub fn without_a_copy() -> String {
    format!(
        "there is no copy from before the upgrade, which is kept for {KEPT_DAYS} days. Put a backup from before the \
         upgrade in its place, or use another --state-dir to start afresh"
    )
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
    let copy = newest_copy(database)
        .with_context(|| format!("nothing was changed. Run the newer version again; {}", without_a_copy()))?;
    let aside = beside(database, &format!("{SET_ASIDE}{}", clock::now() / 1000));
    fs::hard_link(database, &aside)?;
    stamp(&aside)?;
    for suffix in ["-wal", "-shm"].into_iter().filter(|suffix| beside(database, suffix).exists()) {
        fs::rename(beside(database, suffix), beside(&aside, suffix))?;
        stamp(&beside(&aside, suffix))?;
    }
    fs::rename(&copy, database)?;
    Ok(format!(
        "restored {}; what the newer version stored since is in {}, which is deleted in {KEPT_DAYS} days unless you move it",
        copy.display(),
        aside.display()
    ))
}

pub fn newest_copy(database: &Path) -> Option<PathBuf> {
    (1..=LATEST_SCHEMA).rev().map(|schema| copy_of(database, schema)).find(|copy| copy.exists())
}

fn copy_of(database: &Path, schema: usize) -> PathBuf {
    beside(database, &format!("{BEFORE_MIGRATION}{schema}"))
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

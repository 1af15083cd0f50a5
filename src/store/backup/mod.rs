//! Copies of the database: backups, and the copy that is made before a migration so that a rollback can restore it.

mod retention;
mod staged;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::Store;
use super::file::{LATEST_SCHEMA, connect, read_version, with_suffix};
use crate::model::clock;

const PARTIAL: &str = ".partial";
const BEFORE_MIGRATION: &str = ".schema-";
const SET_ASIDE: &str = ".set-aside-";
const STAGED: &str = ".staged-";

/// A copy holds secrets that have since been deleted, so it stays only long enough to notice a bad upgrade.
const KEPT_DAYS: u64 = 7;

/// Copies the database before a migration. Call [`start_expiry`] on the copy once the steady clock is restored.
pub fn copy(connection: &Connection, database: &Path, schema: usize) -> Result<PathBuf> {
    let (partial, copy) = (with_suffix(database, PARTIAL), copy_of(database, schema));
    let written = write_copy(connection, &partial).and_then(|file| Ok(file.sync_all()?));
    written.inspect_err(|_| remove_partial(database))?;
    fs::rename(partial, &copy)?;
    Ok(copy)
}

/// Sets the copy's modification time, which its age counts from. It is steady time, so a clock jump cannot expire it.
pub fn start_expiry(copy: &Path) -> io::Result<()> {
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
        let file_name = entry.file_name().to_string_lossy().into_owned();
        if !file_name.strip_prefix(&*name.to_string_lossy()).is_some_and(is_copy_suffix) {
            continue;
        }
        let (path, made) = (entry.path(), entry.metadata()?.modified()?);
        match steady_now().duration_since(made) {
            Ok(age) if age < Duration::from_secs(KEPT_DAYS * 24 * 3600) => {}
            Ok(_) => {
                fs::remove_file(&path)?;
                tracing::info!("deleted {}, which was {KEPT_DAYS} days old", path.display());
            }
            // The file's time is in the future, so the clock was ahead when it was made.
            Err(_) => start_expiry(&path)?,
        }
    }
    Ok(())
}

/// Whether the bridge uses this suffix for its own copies. Copies that a person made are never deleted.
fn is_copy_suffix(suffix: &str) -> bool {
    let rest = [BEFORE_MIGRATION, SET_ASIDE, STAGED].iter().find_map(|start| suffix.strip_prefix(start));
    rest.unwrap_or_default().trim_end_matches("-wal").trim_end_matches("-shm").parse::<u64>().is_ok()
}

fn steady_now() -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(clock::steady_now().max(0).cast_unsigned())
}

/// What to do about a database that is too new, when there is no copy of an older one.
pub fn advice_without_copy() -> String {
    format!(
        "there is no copy from before the upgrade, which is kept for {KEPT_DAYS} days. Put a backup from before the \
         upgrade in its place, or use another --state-dir to start afresh"
    )
}

/// Copies the database to an unlinked file, for a backup. Calls must not overlap. Blocks.
pub fn snapshot(database: &Path) -> Result<File> {
    let partial = with_suffix(database, PARTIAL);
    let copy = write_copy(&connect(database)?, &partial);
    let removed = fs::remove_file(partial);
    copy.and_then(|copy| Ok(removed.map(|()| copy)?))
}

/// Removes the files that are left if a daemon dies during a copy.
pub fn remove_partial(database: &Path) {
    for suffix in [PARTIAL, &format!("{PARTIAL}-journal")] {
        let _ = fs::remove_file(with_suffix(database, suffix));
    }
}

fn write_copy(connection: &Connection, path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)?;
    connection.execute("VACUUM INTO ?", [path.to_str().context("its path is not UTF-8")?])?;
    Ok(file)
}

/// Replaces a database that is too new with the copy from before the upgrade, and returns a message for the user. Files
/// are only renamed, so nothing is lost and they keep their owner.
pub fn restore(database: &Path) -> Result<String> {
    let schema = read_version(database).with_context(|| format!("cannot read {}", database.display()))?;
    ensure!(
        schema > LATEST_SCHEMA,
        "this version can use {} as it is. Nothing was changed",
        database.display()
    );
    let copy = newest_copy(database).with_context(|| {
        format!("nothing was changed. Run the newer version again; {}", advice_without_copy())
    })?;
    let restarted = connect(&copy).and_then(|copy| retention::restart(&copy));
    restarted.with_context(|| format!("nothing was restored; cannot use {}", copy.display()))?;
    let aside = set_aside(database)?;
    fs::rename(&copy, database)?;
    Ok(format!(
        "restored {}; what the newer version stored since is in {}, which is deleted in {KEPT_DAYS} days unless you move it",
        copy.display(),
        aside.display()
    ))
}

/// Gives the database a second name, under which it is kept once another file is renamed over it.
fn set_aside(database: &Path) -> io::Result<PathBuf> {
    let mut names =
        (clock::now() / 1000..).map(|second| with_suffix(database, &format!("{SET_ASIDE}{second}")));
    let aside = names.find(|name| !name.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
    fs::hard_link(database, &aside)?;
    start_expiry(&aside)?;
    for suffix in ["-wal", "-shm"].into_iter().filter(|suffix| with_suffix(database, suffix).exists()) {
        fs::rename(with_suffix(database, suffix), with_suffix(&aside, suffix))?;
        start_expiry(&with_suffix(&aside, suffix))?;
    }
    Ok(aside)
}

pub fn newest_copy(database: &Path) -> Option<PathBuf> {
    (1..=LATEST_SCHEMA).rev().map(|schema| copy_of(database, schema)).find(|copy| copy.exists())
}

fn copy_of(database: &Path, schema: usize) -> PathBuf {
    with_suffix(database, &format!("{BEFORE_MIGRATION}{schema}"))
}

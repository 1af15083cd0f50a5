//! The copy that is made before a migration, and putting it back after a rollback.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::open::{LATEST_SCHEMA, read_version};

pub fn copy(connection: &Connection, database: &Path, schema: usize) -> Result<()> {
    let partial = beside(database, ".partial");
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    connection.execute("VACUUM INTO ?", [partial.to_str().context("its path is not UTF-8")?])?;
    file.sync_all()?;
    Ok(fs::rename(partial, copy_of(database, schema))?)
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

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

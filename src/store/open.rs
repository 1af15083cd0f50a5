//! Opening and migrating the database.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};
use rustix::fs::Access;

use super::{Store, backup};
use crate::turn::clock;

/// A released migration is never edited; a change to the schema is a new file.
pub(super) const MIGRATIONS: &[M<'_>] = &[
    M::up(include_str!("../../migrations/0001_runs_and_sessions.sql")),
    M::up(include_str!("../../migrations/0002_terminals.sql")),
    M::up(include_str!("../../migrations/0003_profiles.sql")),
    M::up(include_str!("../../migrations/0004_pools.sql")),
    M::up(include_str!("../../migrations/0005_routes.sql")),
    M::up(include_str!("../../migrations/0006_links_and_responses.sql")),
    M::up(include_str!("../../migrations/0007_retention.sql")),
    M::up(include_str!("../../migrations/0008_usage.sql")),
    M::up(include_str!("../../migrations/0009_strays.sql")),
    M::up(include_str!("../../migrations/0010_results.sql")),
    M::up(include_str!("../../migrations/0011_plain_chats.sql")),
    M::up(include_str!("../../migrations/0012_questions.sql")),
    M::up(include_str!("../../migrations/0013_outcomes.sql")),
];

pub(super) const LATEST_SCHEMA: usize = MIGRATIONS.len();

/// A database, existing or not, that this version can use.
pub struct Database(PathBuf);

impl Database {
    /// Refuses a database from a newer version, without writing to it.
    pub fn inspect(path: PathBuf) -> Result<Self> {
        if path.exists() {
            // SQLite would not say why.
            rustix::fs::access(&path, Access::WRITE_OK).map_err(|error| cannot_use(&path, error.into()))?;
            let version = read_version(&path).map_err(|error| cannot_use(&path, error.into()))?;
            let state_dir = path.parent().unwrap_or(&path).display();
            let way_back = match backup::newest_copy(&path) {
                Some(_) => format!(
                    ", or go back to the data from before the upgrade with `cli-bridge restore-database --state-dir '{state_dir}'`, run as that directory's owner or root"
                ),
                None => format!("; {}", backup::without_a_copy()),
            };
            ensure!(
                version <= LATEST_SCHEMA,
                "{} was written by a newer cli-bridge (schema {version}; this one knows up to {LATEST_SCHEMA}). Nothing was \
                 changed. Run the newer version again{way_back}",
                path.display(),
            );
        }
        Ok(Self(path))
    }

    pub fn open(self) -> Result<Store> {
        self.migrate_and_start().map_err(|error| cannot_use(&self.0, error))
    }

    fn migrate_and_start(&self) -> Result<Store> {
        // SQLite gives its side files the mode of the main one.
        OpenOptions::new().create(true).append(true).mode(0o600).open(&self.0)?;
        backup::remove_partial(&self.0);
        let mut writer = connect(&self.0)?;
        let copy = match writer.pragma_query_value(None, "user_version", |row| row.get(0))? {
            schema @ 1..LATEST_SCHEMA => {
                Some(backup::copy(&writer, &self.0, schema).context("cannot copy it before migrating it")?)
            }
            _ => None,
        };
        // `auto_vacuum` gives swept pages back to the disk, and must precede the first table.
        writer.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")?;
        // `secure_delete` takes a secret out of the file with its row, in a migration too.
        writer.execute_batch("PRAGMA secure_delete = ON")?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut writer)?;
        writer.execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 134217728;",
        )?;
        let (skew, swept_at) =
            writer.query_row("SELECT clock_skew, swept_at FROM bridge", [], |row| row.try_into())?;
        clock::resume(skew, swept_at);
        copy.as_deref().map_or(Ok(()), backup::stamp)?;
        let checkpointer = connect(&self.0)?;
        // It holds up the writer while it waits for a reader, such as a backup.
        checkpointer.busy_timeout(Duration::from_millis(200))?;
        Store::start(&self.0, writer, connect(&self.0)?, checkpointer)
    }
}

pub(super) fn cannot_use(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code());
    error.context(match code {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => format!(
            "{} is damaged. Put a backup in its place, or move it and its -wal file away to start afresh",
            path.display()
        ),
        _ => format!("cannot open {}", path.display()),
    })
}

pub(super) fn read_version(path: &Path) -> rusqlite::Result<usize> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // A read-only connection would leave empty side files behind; this one must only not checkpoint a log.
    let has_log = path.with_extension("sqlite-wal").exists();
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

impl Store {
    /// Made with the database, and the same ever after.
    pub async fn bridge_id(&self) -> super::Result<String> {
        self.read(|connection| connection.query_row("SELECT id FROM bridge", [], |row| row.get(0))).await
    }
}

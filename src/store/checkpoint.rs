//! Checkpoints the write-ahead log on a thread of its own, so that the writer seldom waits for it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use rusqlite::Connection;

const PERIOD: Duration = Duration::from_millis(500);
/// The period while the log grows by more than a page a millisecond. A synced commit waits for all of the log that is
/// not on disk yet.
const BUSY_PERIOD: Duration = Duration::from_millis(50);
/// Under constant writing SQLite never gets to restart the log. Past this size the checkpoint blocks the writer to
/// restart it. `journal_size_limit` is much larger, because truncating the file would block the writer far longer.
const LONG_LOG_PAGES: u64 = 16_384;

/// Checkpoints after each signal on `log_growth`. Returns when the store is dropped.
pub fn keep_checkpointing(connection: &Connection, log_growth: &Receiver<()>, must_truncate: &AtomicBool) {
    let (mut period, mut last_pages) = (PERIOD, 0);
    for () in log_growth {
        thread::sleep(period);
        match checkpoint(connection, must_truncate.swap(false, Ordering::Relaxed)) {
            Ok(pages) => {
                let growth = pages.checked_sub(last_pages).unwrap_or(pages);
                (period, last_pages) =
                    (if u128::from(growth) > period.as_millis() { BUSY_PERIOD } else { PERIOD }, pages);
            }
            Err(error) => tracing::warn!("cannot checkpoint the database: {error}"),
        }
    }
}

/// Returns how many pages the log had.
fn checkpoint(connection: &Connection, must_truncate: bool) -> rusqlite::Result<u64> {
    let run = |mode| {
        connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get::<_, i64>(1))
    };
    let pages = run("PASSIVE")?.max(0).cast_unsigned();
    if must_truncate || pages > LONG_LOG_PAGES {
        // The blocking checkpoint then only has to copy what was written after this one.
        run("PASSIVE")?;
        run(if must_truncate { "TRUNCATE" } else { "RESTART" })?;
    }
    Ok(pages)
}

//! Moving the log into the database, with as little as possible for the writer to wait for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use rusqlite::Connection;

const PERIOD: Duration = Duration::from_millis(500);
/// While the log grows by over a page a millisecond. A synced commit waits for all of it that is not on disk yet.
const BUSY_PERIOD: Duration = Duration::from_millis(50);
/// Under constant writing the log never gets to start over, so past this many pages the writer is held up.
/// `journal_size_limit` is well above it, since shortening the file would hold the writer up far longer.
const LONG_LOG_PAGES: u64 = 16_384;

/// Returns when the store is gone.
pub fn keep_checkpointing(connection: &Connection, log_growth: &Receiver<()>, must_empty: &AtomicBool) {
    let (mut period, mut last_pages) = (PERIOD, 0);
    for () in log_growth {
        thread::sleep(period);
        match checkpoint(connection, must_empty.swap(false, Ordering::Relaxed)) {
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
fn checkpoint(connection: &Connection, must_empty: bool) -> rusqlite::Result<u64> {
    let run = |mode| {
        connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get::<_, i64>(1))
    };
    let pages = run("PASSIVE")?.max(0).cast_unsigned();
    if must_empty || pages > LONG_LOG_PAGES {
        // The writer waits only for what it has added since this.
        run("PASSIVE")?;
        run(if must_empty { "TRUNCATE" } else { "RESTART" })?;
    }
    Ok(pages)
}

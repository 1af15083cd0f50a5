//! Deleting what has expired. Times are steady ones.

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::json::Json;
use super::threads::Durability::Committed;
use super::{Conversation, Result, RunNum, Store, events, responses};
use crate::turn::Timestamp;

/// Small enough that a sweep does not hold up the writer.
const SWEEP_ROWS: usize = 100;

type Expire = fn(&Connection, RunNum) -> rusqlite::Result<()>;

/// A session of a CLI's own, that no conversation will return to.
#[derive(Clone)]
pub struct Transcript {
    pub harness: String,
    pub cli_session: String,
    /// The last one that had it open.
    pub worker: String,
}

impl Store {
    /// Deletes some of what has expired, sparing the runs in `in_use`. `true` if there may be more.
    pub async fn sweep(&self, now: Timestamp, in_use: Vec<RunNum>) -> Result<bool> {
        self.write(Committed, move |connection| {
            let steps: [(_, Expire); 3] = [
                ("identity_expires_at", delete_run),
                ("NOT result_swept AND result_expires_at", delete_result),
                ("NOT output_swept AND replay_expires_at", fold_events),
            ];
            let mut has_more = false;
            for (condition, expire) in steps {
                let runs: Vec<RunNum> = connection
                    .prepare_cached(&format!(
                        "SELECT num FROM runs WHERE {condition} <= ? AND num NOT IN (SELECT value FROM json_each(?)) LIMIT ?"
                    ))?
                    .query_map(params![now, Json(&in_use), SWEEP_ROWS], |row| row.get(0))?
                    .collect::<rusqlite::Result<_>>()?;
                has_more |= runs.len() == SWEEP_ROWS;
                runs.into_iter().try_for_each(|run| expire(connection, run))?;
            }
            // Only hourly, so that an idle daemon leaves the disk alone.
            connection.execute("UPDATE bridge SET swept_at = ?1 WHERE swept_at < ?1 - 3600000", [now])?;
            // It frees one page for each row that is read.
            connection.prepare("PRAGMA incremental_vacuum(4096)")?.query_map([], |_| Ok(()))?.try_for_each(|page| page)?;
            Ok(has_more)
        })
        .await
    }

    /// Those of `workspaces` that belong to no session and to no run that still needs one.
    pub async fn unused_workspaces(&self, workspaces: Vec<String>) -> Result<Vec<String>> {
        let sql = "SELECT value FROM json_each(?)
                   WHERE NOT EXISTS (SELECT 1 FROM runs WHERE workspace = value AND (session IS NULL OR ended_at IS NULL))
                     AND NOT EXISTS (SELECT 1 FROM sessions WHERE workspace = value)
                     AND value NOT IN (SELECT workspace FROM terminals)
                     AND value NOT IN (SELECT name FROM stray_workspaces)";
        self.read(move |connection| {
            connection.prepare(sql)?.query_map([Json(workspaces)], |row| row.get(0))?.collect()
        })
        .await
    }

    /// They then count as used until they expire.
    pub async fn note_strays(&self, workspaces: Vec<String>, now: Timestamp) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO stray_workspaces SELECT value, ? FROM json_each(?)";
        self.write(Committed, move |connection| {
            connection.execute(sql, params![now, Json(workspaces)]).map(drop)
        })
        .await
    }

    /// Deletes some of the named sessions, and all the reaped terminals and strays, from before `expiry`.
    pub async fn expire_sessions(&self, expiry: Timestamp) -> Result<Vec<Conversation>> {
        let sql = "DELETE FROM sessions WHERE num IN (
                     SELECT num FROM sessions WHERE NOT is_implicit AND idle_since < ?
                       AND name NOT IN (SELECT session_name FROM requests JOIN runs ON num = run WHERE session_name NOT NULL)
                     LIMIT ?)
                   RETURNING harness, name";
        self.write(Committed, move |connection| {
            connection.execute(
                "DELETE FROM terminals WHERE is_reaped AND pane IS NULL AND active_at < ?",
                [expiry],
            )?;
            connection.execute("DELETE FROM stray_workspaces WHERE found_at < ?", [expiry])?;
            let conversation = |row: &Row<'_>| Ok(Conversation { harness: row.get(0)?, name: row.get(1)? });
            connection.prepare_cached(sql)?.query_map(params![expiry, SWEEP_ROWS], conversation)?.collect()
        })
        .await
    }

    /// Some of those whose session is gone, or that never had one.
    pub async fn orphaned_transcripts(&self, harness: String) -> Result<Vec<Transcript>> {
        let sql = "SELECT harness, cli_session, worker FROM transcripts WHERE session IS NULL AND harness = ? LIMIT ?";
        self.read(move |connection| {
            let transcript = |row: &Row<'_>| {
                Ok(Transcript { harness: row.get(0)?, cli_session: row.get(1)?, worker: row.get(2)? })
            };
            connection.prepare_cached(sql)?.query_map(params![harness, SWEEP_ROWS], transcript)?.collect()
        })
        .await
    }

    pub async fn forget_transcripts(&self, transcripts: Vec<Transcript>) -> Result<()> {
        let sql = "DELETE FROM transcripts WHERE harness = ? AND cli_session = ?";
        self.write(Committed, move |connection| {
            let mut delete = connection.prepare_cached(sql)?;
            transcripts.iter().try_for_each(|it| delete.execute([&it.harness, &it.cli_session]).map(drop))
        })
        .await
    }
}

pub(super) fn delete_run(connection: &Connection, run: RunNum) -> rusqlite::Result<()> {
    responses::delete(connection, run)?;
    release_session(connection, run)?;
    connection.prepare_cached("DELETE FROM runs WHERE num = ?")?.execute([run]).map(drop)
}

fn delete_result(connection: &Connection, run: RunNum) -> rusqlite::Result<()> {
    let sql = "UPDATE runs SET output_swept = 1, result_swept = 1, folded_seq = events + 1 WHERE num = ?";
    connection.prepare_cached(sql)?.execute([run])?;
    connection.prepare_cached("DELETE FROM events WHERE run = ?")?.execute([run])?;
    responses::delete(connection, run)?;
    release_session(connection, run).map(drop)
}

/// Only the answer stays, and the session if a stored response can still lead into it.
fn fold_events(connection: &Connection, run: RunNum) -> rusqlite::Result<()> {
    match events::fold(connection, run, events::LAST_SEQ) {
        // One row that cannot be read must not keep everything else from expiring. It goes with its result.
        Ok(()) | Err(rusqlite::Error::FromSqlConversionFailure(..)) => {}
        Err(error) => return Err(error),
    }
    connection
        .prepare_cached("UPDATE runs SET output_swept = 1, folded_seq = events + 1 WHERE num = ?")?
        .execute([run])?;
    if !connection.prepare_cached("SELECT 1 FROM responses WHERE run = ?")?.exists([run])? {
        release_session(connection, run)?;
    }
    Ok(())
}

/// Gives up a run's hold on its scratch directory and implicit session. Returns the session if it cannot go on.
///
/// The directory stays until every run of the session has let go. The CLI's transcript goes with the latest of
/// them, because it holds that run's text and no request could resume it from an earlier one.
pub(super) fn release_session(
    connection: &Connection,
    run: RunNum,
) -> rusqlite::Result<Option<Conversation>> {
    let left = connection
        .prepare_cached(
            "SELECT sessions.num, harness, name FROM runs JOIN sessions USING (harness)
             WHERE runs.num = ?1 AND name = implicit_session AND is_implicit
               AND NOT EXISTS (SELECT 1 FROM runs WHERE implicit_session = name AND num > ?1)",
        )?
        .query_row([run], |row| <(i64, String, String)>::try_from(row))
        .optional()?;
    connection
        .prepare_cached("UPDATE runs SET workspace = NULL, implicit_session = NULL WHERE num = ?")?
        .execute([run])?;
    let Some((session, harness, name)) = left else { return Ok(None) };
    for sql in [
        "UPDATE transcripts SET session = NULL WHERE session = ?",
        "UPDATE sessions SET cli_session = NULL, tip = NULL, system = NULL WHERE num = ?",
        "DELETE FROM sessions WHERE num = ? AND NOT EXISTS (SELECT 1 FROM runs WHERE implicit_session = name)",
    ] {
        connection.prepare_cached(sql)?.execute([session])?;
    }
    Ok(Some(Conversation { harness, name }))
}

/// Does nothing for a session that a client named, whose transcript is the client's too, unless it is a plain chat.
/// That may have run outside its scratch directory, and so would not go with it.
pub(super) fn note_transcript(
    connection: &Connection,
    run: RunNum,
    cli_session: &str,
) -> rusqlite::Result<()> {
    connection
        .prepare_cached(
            "INSERT OR REPLACE INTO transcripts
             SELECT harness, ?, worker, (SELECT num FROM sessions WHERE num = runs.session) FROM runs
             WHERE num = ? AND worker NOT NULL
               AND (session_name IS NULL OR (SELECT is_plain_chat FROM sessions WHERE num = runs.session))",
        )?
        .execute(params![cli_session, run])
        .map(drop)
}

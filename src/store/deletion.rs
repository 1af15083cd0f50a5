//! Deletes runs and sessions at their owner's request.

use super::query::Query;
use super::threads::Durability::Synced;
use super::{Conversation, Result, RunNum, Store, responses, retention, shared_sessions};
use crate::model::{KeyId, Timestamp};

/// How many sessions one commit deletes, so that it does not block the writer for long.
const BATCH_ROWS: usize = 100;

impl Store {
    /// Hides a run that has ended, deletes its response, and makes the rest of its content expire `at` that steady time.
    /// Returns the implicit session that ended with it, if any.
    pub async fn delete_run(&self, run: RunNum, at: Timestamp) -> Result<Option<Conversation>> {
        let sql =
            "UPDATE runs SET is_deleted = 1, replay_expires_at = ?1, result_expires_at = ?1 WHERE num = ?2";
        self.write(Synced, move |connection| {
            connection.run(sql, (at, run))?;
            responses::delete(connection, run)?;
            retention::release_session(connection, run)
        })
        .await
    }

    /// Deletes one batch of the named sessions that were last used `before` that time, and returns each with its
    /// workspace. A session stays while a person has it open, and while a run of its name is unfinished on any harness,
    /// since that run may fall back to it.
    pub async fn delete_old_sessions(
        &self,
        api_key: KeyId,
        harness: Option<String>,
        before: Timestamp,
    ) -> Result<Vec<(Conversation, String)>> {
        let sql = "DELETE FROM sessions WHERE num IN (
                     SELECT num FROM sessions
                     WHERE NOT is_implicit AND api_key = ? AND harness = coalesce(?, harness) AND last_used_at < ?
                       AND (name, api_key) NOT IN (
                         SELECT session_name, api_key FROM requests JOIN runs ON num = run WHERE session_name NOT NULL)
                       AND num NOT IN (SELECT session FROM session_holds)
                     LIMIT ?)
                   RETURNING api_key, harness, name, workspace";
        self.write(Synced, move |connection| {
            let deleted = connection.all(sql, (api_key, harness, before, BATCH_ROWS), |row| {
                Ok((Conversation::of_row(row)?, row.get("workspace")?))
            })?;
            deleted.iter().try_for_each(|(session, _)| shared_sessions::separate(connection, session))?;
            Ok(deleted)
        })
        .await
    }
}

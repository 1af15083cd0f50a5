//! Finds an implicit session by the hash of the history that a client sends.
//!
//! The table `session_links` has the hash of a session's history after each of its turns. The column `sessions.tip` has
//! the latest hash, which is the only one that the session can continue from.

use rusqlite::Connection;

use super::query::Query;
use super::{Conversation, Result, RunNum, Store};
use crate::model::{HistoryHash, KeyId};

/// The client's view of a conversation after a run has ended.
#[derive(Clone)]
pub struct HistoryPosition {
    pub hash: HistoryHash,
    /// Whether the session's history matches the client's, so that a request can continue it.
    pub can_continue: bool,
    /// The CLI's own tools ran, so the session has output and files that the client has not seen.
    pub used_tools: bool,
    /// The model called a function. Only this session's client can know the call's id.
    pub called: bool,
    /// The hash of all that the request told the model besides its messages.
    pub instructions: String,
    /// Whether the model can still see any of those instructions in later turns.
    pub keeps_instructions: bool,
}

impl Store {
    /// The name of the session that can continue from `hash`. It stops matching once a run is accepted in it.
    ///
    /// `known` is the only session allowed, if the request proves that it follows that one. Otherwise only the text
    /// matches, which may be chance. Then the session must hold nothing that the request lacks, unless its history has
    /// a function call, whose id only its client knows. And no other session may ever have reached the same hash.
    pub async fn session_by_history(
        &self,
        api_key: KeyId,
        hash: HistoryHash,
        instructions: String,
        known: Option<String>,
    ) -> Result<Option<String>> {
        let sql = "SELECT name FROM sessions
                   WHERE tip = ?1 AND api_key = ?4 AND num IN (SELECT session FROM session_links WHERE link = ?1)
                     AND coalesce(
                         name = ?2,
                         (has_called OR NOT holds_more AND coalesce(instructions = ?3, TRUE))
                           AND NOT EXISTS (SELECT 1 FROM session_links WHERE link = ?1 AND session != num))";
        self.read_first(sql, (hash, known, instructions, api_key), |row| row.get(0)).await
    }

    /// Whether the session has ever reached `hash`.
    pub async fn has_history_hash(&self, of: Conversation, hash: HistoryHash) -> Result<bool> {
        let sql = "SELECT 1 FROM session_links JOIN sessions ON num = session
                   WHERE link = ? AND name = ? AND harness = ? AND api_key = ?";
        Ok(self.read_first(sql, (hash, of.name, of.harness, of.api_key), |_| Ok(())).await?.is_some())
    }
}

/// Stops any request from continuing the session until its new run has ended.
pub(super) fn clear_latest_hash(connection: &Connection, of: Conversation) -> rusqlite::Result<()> {
    connection.run(
        "UPDATE sessions SET tip = NULL WHERE name = ? AND harness = ? AND api_key = ?",
        of.into_params(),
    )
}

pub(super) fn record(connection: &Connection, run: RunNum, at: &HistoryPosition) -> rusqlite::Result<()> {
    let sql = "INSERT OR IGNORE INTO session_links
               SELECT ?, num FROM sessions WHERE num = (SELECT session FROM runs WHERE num = ?)";
    connection.run(sql, (&at.hash, run))?;
    // `holds_more`: the session has context that its client's history lacks.
    let sql = "UPDATE sessions SET tip = ?1, has_called = has_called OR ?3,
                   holds_more = holds_more OR ?4 OR coalesce(instructions != ?5, FALSE),
                   instructions = coalesce(instructions, iif(?6, ?5, NULL))
               WHERE num = (SELECT session FROM runs WHERE num = ?2)";
    let tip = at.can_continue.then_some(&at.hash);
    connection.run(sql, (tip, run, at.called, at.used_tools, &at.instructions, at.keeps_instructions))
}

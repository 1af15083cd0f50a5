//! A named session that an alias has taken to several harnesses. Each has a row, and the one that answered last has the
//! whole history.

use rusqlite::Connection;

use super::query::{Json, Query};
use super::{Conversation, Result, Store};

impl Store {
    /// The harnesses on which an alias has made this session's namesakes one conversation with it.
    pub async fn harnesses_sharing(&self, session: Conversation) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT shared.value FROM sessions, json_each(shared_with) AS shared
                   WHERE name = ?1 AND api_key = ?3 AND ?2 IN (SELECT value FROM json_each(shared_with))";
        self.read_all(sql, session.into_params(), |row| row.get(0)).await
    }

    /// Of the sessions that have this one's name on `harnesses`, the one that answered last. On a tie, this one.
    pub async fn leading_session(
        &self,
        of: Conversation,
        harnesses: Vec<String>,
    ) -> Result<Option<Conversation>> {
        let sql = "SELECT api_key, harness, name FROM sessions
                   WHERE name = ?1 AND api_key = ?3 AND harness IN (SELECT value FROM json_each(?4))
                   ORDER BY answered_run DESC, turns DESC, harness = ?2 DESC";
        self.read_first(sql, (of.name, of.harness, of.api_key, Json(harnesses)), Conversation::of_row).await
    }
}

/// Joins a session to its namesakes on `harnesses`, and gives it the messages of the one that answered last.
pub(super) fn join(connection: &Connection, session: i64, harnesses: &[String]) -> rusqlite::Result<()> {
    connection.run("UPDATE sessions SET shared_with = ? WHERE num = ?", (Json(harnesses), session))?;
    let sql = "SELECT other.num FROM sessions AS own JOIN sessions AS other USING (name, api_key)
               WHERE own.num = ? AND other.harness IN (SELECT value FROM json_each(?))
                 AND (other.answered_run, other.turns) > (own.answered_run, own.turns)
               ORDER BY other.answered_run DESC, other.turns DESC";
    let Some(leader): Option<i64> = connection.first(sql, (session, Json(harnesses)), |row| row.get(0))?
    else {
        return Ok(());
    };
    connection.run("DELETE FROM session_messages WHERE session = ?", [session])?;
    for sql in [
        "INSERT INTO session_messages (session, message, by_hand_at)
         SELECT ?1, message, by_hand_at FROM session_messages WHERE session = ?2 ORDER BY num",
        "UPDATE sessions SET unanswered_prompt = NULL, (answered_run, turns) = (SELECT answered_run, turns FROM sessions WHERE num = ?2)
         WHERE num = ?1",
    ] {
        connection.run(sql, [session, leader])?;
    }
    Ok(())
}

/// Ends the sharing of a deleted session, whose next turn would otherwise get its history back from another harness.
pub(super) fn separate(connection: &Connection, deleted: &Conversation) -> rusqlite::Result<()> {
    let sql = "UPDATE sessions SET shared_with = NULL
               WHERE name = ?1 AND api_key = ?3 AND ?2 IN (SELECT value FROM json_each(shared_with))";
    connection.run(sql, deleted.clone().into_params())
}

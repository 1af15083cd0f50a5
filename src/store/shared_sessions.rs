//! A named session that an alias has taken to several harnesses. Each has a row, and the one that answered last has the
//! whole history.

use rusqlite::Connection;

use super::query::{Json, Query};
use super::{Conversation, Result, Store};

impl Store {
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

/// Gives a session the messages of its namesake on `harnesses` that answered last, unless it has them.
pub(super) fn catch_up(connection: &Connection, session: i64, harnesses: &[String]) -> rusqlite::Result<()> {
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
        "INSERT INTO session_messages (session, message) SELECT ?1, message FROM session_messages WHERE session = ?2 ORDER BY num",
        "UPDATE sessions SET unanswered_prompt = NULL, (answered_run, turns) = (SELECT answered_run, turns FROM sessions WHERE num = ?2)
         WHERE num = ?1",
    ] {
        connection.run(sql, [session, leader])?;
    }
    Ok(())
}

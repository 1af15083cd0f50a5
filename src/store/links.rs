//! Finding an implicit session by the history that a client sends.

use rusqlite::{Connection, OptionalExtension, params};

use super::{Result, RunNum, Store};
use crate::turn::Link;

/// Where a run has left its conversation, as the client has it.
#[derive(Clone)]
pub struct Reached {
    pub link: Link,
    /// Otherwise the session holds something else than the client does.
    pub can_go_on: bool,
}

impl Store {
    /// The name of the session that stands at `link`, until a run is claimed in it.
    ///
    /// If another conversation has ever read the same, the request may be from either. Then only `known` will do.
    pub async fn session_at(&self, link: Link, known: Option<String>) -> Result<Option<String>> {
        let sql = "SELECT name FROM sessions
                   WHERE tip = ?1 AND num IN (SELECT session FROM session_links WHERE link = ?1)
                     AND coalesce(name = ?2, NOT EXISTS (SELECT 1 FROM session_links WHERE link = ?1 AND session != num))";
        self.read(move |connection| {
            connection.prepare_cached(sql)?.query_row(params![link, known], |row| row.get(0)).optional()
        })
        .await
    }
}

/// No history leads to the session until its new run has ended.
pub(super) fn take_tip(connection: &Connection, name: &str, harness: &str) -> rusqlite::Result<()> {
    connection
        .prepare_cached("UPDATE sessions SET tip = NULL WHERE name = ? AND harness = ?")?
        .execute([name, harness])
        .map(drop)
}

pub(super) fn record(connection: &Connection, run: RunNum, reached: &Reached) -> rusqlite::Result<()> {
    const OF_RUN: &str = "WHERE num = (SELECT session FROM runs WHERE num = ?2)";
    connection
        .prepare_cached(&format!(
            "INSERT OR IGNORE INTO session_links SELECT ?1, num FROM sessions {OF_RUN}"
        ))?
        .execute(params![reached.link, run])?;
    connection
        .prepare_cached(&format!("UPDATE sessions SET tip = ?1 {OF_RUN}"))?
        .execute(params![reached.can_go_on.then_some(&reached.link), run])
        .map(drop)
}

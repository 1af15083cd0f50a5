//! Finding an implicit session by the history that a client sends.

use rusqlite::{Connection, OptionalExtension, params};

use super::{Conversation, Result, RunNum, Store};
use crate::turn::Link;

/// Where a run has left its conversation, as the client has it.
#[derive(Clone)]
pub struct Reached {
    pub link: Link,
    /// Otherwise the session holds something else than the client does.
    pub can_go_on: bool,
    /// The CLI's own tools ran, so the session has their output and their files.
    pub used_tools: bool,
    /// The model called a function. Only this session's client can know the call's id.
    pub called: bool,
    /// The hash of all that the request told the model besides its messages.
    pub instructions: String,
    /// Whether the session shows something of those to its later turns.
    pub keeps_instructions: bool,
}

impl Store {
    /// The name of the session that stands at `link`, until a run is claimed in it.
    ///
    /// `known` is the one session that will do, if the request proves that it follows it. Otherwise only its text
    /// matches, which may be chance. So the session must hold nothing that the request does not bring, and no other
    /// conversation may ever have read the same.
    pub async fn session_at(
        &self,
        link: Link,
        instructions: String,
        known: Option<String>,
    ) -> Result<Option<String>> {
        let sql = "SELECT name FROM sessions
                   WHERE tip = ?1 AND num IN (SELECT session FROM session_links WHERE link = ?1)
                     AND coalesce(
                         name = ?2,
                         (has_called OR NOT holds_more AND coalesce(instructions = ?3, TRUE))
                           AND NOT EXISTS (SELECT 1 FROM session_links WHERE link = ?1 AND session != num))";
        self.read(move |connection| {
            connection
                .prepare_cached(sql)?
                .query_row(params![link, known, instructions], |row| row.get(0))
                .optional()
        })
        .await
    }

    /// Whether the session has ever stood at `link`.
    pub async fn has_reached(
        &self,
        Conversation { harness, name }: Conversation,
        link: Link,
    ) -> Result<bool> {
        let sql = "SELECT 1 FROM session_links JOIN sessions ON num = session WHERE link = ? AND name = ? AND harness = ?";
        self.read(move |connection| connection.prepare_cached(sql)?.exists([link, name, harness])).await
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
    let Reached { link, can_go_on, used_tools, called, instructions, keeps_instructions } = reached;
    connection
        .prepare_cached(&format!(
            "UPDATE sessions SET tip = ?1, has_called = has_called OR ?3,
                 holds_more = holds_more OR ?4 OR coalesce(instructions != ?5, FALSE),
                 instructions = coalesce(instructions, iif(?6, ?5, NULL))
             {OF_RUN}"
        ))?
        .execute(params![
            can_go_on.then_some(link),
            run,
            called,
            used_tools,
            instructions,
            keeps_instructions
        ])
        .map(drop)
}

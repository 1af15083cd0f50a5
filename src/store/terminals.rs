//! The rows of terminals, and the log of their events. The caller chooses the types of the JSON columns.

use std::sync::Arc;

use rusqlite::{Connection, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::query::{Json, Query, json, page};
use super::threads::Durability::{Committed, Synced};
use super::{Result, Store};
use crate::model::Timestamp;
use crate::model::clock::steady_now;

/// A value that the store keeps as JSON, without looking inside.
pub trait JsonColumn: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> JsonColumn for T {}

/// `migrations/0002_terminals.sql` describes the columns.
#[derive(Clone, Default)]
pub struct TerminalRow<State, OpenSend, Questions> {
    pub key: String,
    pub channel_id: Option<String>,
    pub team: Option<String>,
    pub parser: String,
    pub working_dir: Option<String>,
    pub workspace: String,
    pub cli_session: Option<String>,
    pub version: Option<String>,
    pub is_reaped: bool,
    pub pane: Option<String>,
    pub reported: u64,
    pub state: State,
    pub open_sends: Vec<OpenSend>,
    pub message_count: u64,
    pub last_error: Option<String>,
    /// In steady time.
    pub active_at: Timestamp,
    pub questions: Questions,
}

/// Stored together or not at all.
#[derive(Default)]
pub struct TerminalUpdate<Terminal, Event> {
    pub save: Option<Terminal>,
    pub delete: Option<String>,
    /// The row of a send that no longer waits in the daemon, to be deleted.
    pub taken_send: Option<i64>,
    pub events: Vec<Event>,
    pub must_sync: bool,
}

pub struct EventPage<Event> {
    /// The events up to this one have been deleted.
    pub swept: u64,
    pub events: Vec<(u64, Event)>,
}

impl Store {
    /// The terminals that have not been reaped.
    pub async fn terminals<S: JsonColumn, O: JsonColumn, Q: JsonColumn>(
        &self,
    ) -> Result<Vec<TerminalRow<S, O, Q>>> {
        self.read_all("SELECT * FROM terminals WHERE NOT is_reaped", (), terminal).await
    }

    pub async fn terminal<S: JsonColumn, O: JsonColumn, Q: JsonColumn>(
        &self,
        key: String,
    ) -> Result<Option<TerminalRow<S, O, Q>>> {
        self.read_first("SELECT * FROM terminals WHERE key = ?", [key], terminal).await
    }

    /// An event for which `turn_of` names a turn replaces that turn's last such event. Returns the number of the
    /// update's last event, if it has any.
    pub async fn update_terminal<S: JsonColumn, O: JsonColumn, Q: JsonColumn, E: JsonColumn>(
        &self,
        update: Arc<TerminalUpdate<TerminalRow<S, O, Q>, E>>,
        turn_of: fn(&E) -> Option<&str>,
    ) -> Result<Option<u64>> {
        self.write(if update.must_sync { Synced } else { Committed }, move |connection| {
            update.save.iter().try_for_each(|terminal| save(connection, terminal))?;
            if let Some(key) = &update.delete {
                connection.execute("DELETE FROM terminals WHERE key = ?", [key])?;
            }
            connection.run("DELETE FROM waiting_sends WHERE num = ?", [update.taken_send])?;
            let sql =
                "INSERT OR REPLACE INTO terminal_events (at, turn, notice) VALUES (?, ?, ?) RETURNING seq";
            update.events.iter().try_fold(None, |_, event| {
                connection.one(sql, (steady_now(), turn_of(event), Json(event)), |row| row.get(0))
            })
        })
        .await
    }

    /// Records a send that waits in the daemon's memory. `if_lost` becomes an event at the next start, unless an
    /// update has taken the send.
    pub async fn add_waiting_send(&self, if_lost: impl JsonColumn) -> Result<i64> {
        let sql = "INSERT INTO waiting_sends (notice) VALUES (?) RETURNING num";
        self.write(Committed, move |connection| connection.one(sql, [Json(if_lost)], |row| row.get(0))).await
    }

    pub async fn report_lost_sends(&self) -> Result<()> {
        self.write(Committed, |connection| {
            let sql =
                "INSERT INTO terminal_events (at, notice) SELECT ?, notice FROM waiting_sends ORDER BY num";
            connection.execute(sql, [steady_now()])?;
            connection.run("DELETE FROM waiting_sends", [])
        })
        .await
    }

    /// The numbers of the last event, and of the last that a client has been sent.
    pub async fn event_cursors(&self) -> Result<(u64, u64)> {
        let sql = "SELECT max(swept, coalesce((SELECT max(seq) FROM terminal_events), 0)), delivered FROM terminal_cursors";
        self.read(move |connection| connection.query_row(sql, [], |row| row.try_into())).await
    }

    /// One page of the events past `after`, up to `last`.
    pub async fn terminal_events<E: JsonColumn>(&self, after: u64, last: u64) -> Result<EventPage<E>> {
        let sql = "SELECT seq, notice FROM terminal_events WHERE seq > ? AND seq <= ? ORDER BY seq";
        self.read(move |connection| {
            let swept = connection.one("SELECT swept FROM terminal_cursors", [], |row| row.get(0))?;
            Ok(EventPage { swept, events: page(connection, sql, [after, last])? })
        })
        .await
    }

    pub async fn count_terminal_events(&self, after: u64) -> Result<u64> {
        let sql = "SELECT count(*) FROM terminal_events WHERE seq > ?";
        self.read(move |connection| connection.query_row(sql, [after], |row| row.get(0))).await
    }

    pub async fn mark_delivered(&self, seq: u64) -> Result<()> {
        let sql = "UPDATE terminal_cursors SET delivered = max(delivered, ?)";
        self.write(Committed, move |connection| connection.run(sql, [seq])).await
    }

    /// Deletes the delivered events from before `expiry`, and all but the newest `most`.
    pub async fn sweep_terminal_events(&self, expiry: Timestamp, most: u64) -> Result<()> {
        self.write(Committed, move |connection| {
            connection.execute(
                "UPDATE terminal_cursors SET swept = max(swept,
                   coalesce((SELECT seq FROM terminal_events ORDER BY seq DESC LIMIT 1 OFFSET ?2), 0),
                   coalesce((SELECT max(seq) FROM terminal_events WHERE seq <= delivered AND at < ?1), 0))",
                params![expiry, most],
            )?;
            connection
                .run("DELETE FROM terminal_events WHERE seq <= (SELECT swept FROM terminal_cursors)", [])
        })
        .await
    }
}

fn save(
    connection: &Connection,
    terminal: &TerminalRow<impl Serialize, impl Serialize, impl Serialize>,
) -> rusqlite::Result<()> {
    let sql = "INSERT OR REPLACE INTO terminals (key, channel_id, team, parser, working_dir, workspace, cli_session, version,
                 is_reaped, pane, reported, state, open_sends, message_count, last_error, active_at, questions)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let values = params![
        terminal.key,
        terminal.channel_id,
        terminal.team,
        terminal.parser,
        terminal.working_dir,
        terminal.workspace,
        terminal.cli_session,
        terminal.version,
        terminal.is_reaped,
        terminal.pane,
        terminal.reported,
        Json(&terminal.state),
        Json(&terminal.open_sends),
        terminal.message_count,
        terminal.last_error,
        terminal.active_at,
        Json(&terminal.questions),
    ];
    connection.run(sql, values)
}

fn terminal<S: JsonColumn, O: JsonColumn, Q: JsonColumn>(
    row: &Row<'_>,
) -> rusqlite::Result<TerminalRow<S, O, Q>> {
    Ok(TerminalRow {
        key: row.get("key")?,
        channel_id: row.get("channel_id")?,
        team: row.get("team")?,
        parser: row.get("parser")?,
        working_dir: row.get("working_dir")?,
        workspace: row.get("workspace")?,
        cli_session: row.get("cli_session")?,
        version: row.get("version")?,
        is_reaped: row.get("is_reaped")?,
        pane: row.get("pane")?,
        reported: row.get("reported")?,
        state: json(row, "state")?,
        open_sends: json(row, "open_sends")?,
        message_count: row.get("message_count")?,
        last_error: row.get("last_error")?,
        active_at: row.get("active_at")?,
        questions: json(row, "questions")?,
    })
}

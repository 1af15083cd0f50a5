//! Terminals, and the events that their clients are told.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use super::json::Json;
use super::threads::Durability::{Committed, Synced};
use super::{Result, Store};
use crate::turn::Timestamp;
use crate::turn::clock::steady_now;
use crate::turn::terminal::{Body, Notice, RequestId, State};

const READ_BYTES: usize = 256 * 1024;

#[derive(Debug, Clone, Default)]
pub struct StoredTerminal {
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

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Questions {
    pub waiting: Option<WaitingQuestion>,
    pub count: u64,
    /// No client has answered the latest, though it may have ended.
    pub is_unanswered: bool,
    /// How many earlier ones ended with no client's answer, less the answers that have been refused since.
    pub late_answers_due: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitingQuestion {
    pub id: String,
    /// As its host counts.
    pub number: Option<u64>,
    pub text: String,
    /// Its event follows this one.
    pub after_event: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OpenSend {
    /// The number of its request to the host.
    pub request: u64,
    pub id: Option<RequestId>,
}

/// Stored together or not at all.
#[derive(Default)]
pub struct TerminalUpdate {
    pub save: Option<StoredTerminal>,
    pub delete: Option<String>,
    /// A send that no longer waits in the daemon.
    pub taken_send: Option<i64>,
    pub notices: Vec<Notice>,
    pub must_sync: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventCursors {
    pub last: u64,
    pub delivered: u64,
}

pub struct EventPage {
    pub swept: u64,
    pub events: Vec<(u64, Notice)>,
}

impl Store {
    /// Those that have not been reaped.
    pub async fn terminals(&self) -> Result<Vec<StoredTerminal>> {
        let sql = "SELECT * FROM terminals WHERE NOT is_reaped";
        self.read(move |connection| connection.prepare(sql)?.query_map([], terminal)?.collect()).await
    }

    pub async fn terminal(&self, key: String) -> Result<Option<StoredTerminal>> {
        let sql = "SELECT * FROM terminals WHERE key = ?";
        self.read(move |connection| connection.prepare_cached(sql)?.query_row([key], terminal).optional())
            .await
    }

    /// Returns the number of its last event, if it has any.
    pub async fn update_terminal(&self, update: Arc<TerminalUpdate>) -> Result<Option<u64>> {
        self.write(if update.must_sync { Synced } else { Committed }, move |connection| {
            update.save.iter().try_for_each(|terminal| save(connection, terminal))?;
            if let Some(key) = &update.delete {
                connection.execute("DELETE FROM terminals WHERE key = ?", [key])?;
            }
            connection
                .prepare_cached("DELETE FROM waiting_sends WHERE num = ?")?
                .execute([update.taken_send])?;
            let mut insert = connection.prepare_cached(
                "INSERT OR REPLACE INTO terminal_events (at, turn, notice) VALUES (?, ?, ?) RETURNING seq",
            )?;
            update.notices.iter().try_fold(None, |_, notice| {
                let turn = if let Body::Replace { turn, .. } = &notice.body { Some(turn) } else { None };
                insert.query_row(params![steady_now(), turn, Json(notice)], |row| row.get(0))
            })
        })
        .await
    }

    /// `if_lost` becomes an event, unless an update takes the send before the next start.
    pub async fn add_waiting_send(&self, if_lost: Notice) -> Result<i64> {
        let sql = "INSERT INTO waiting_sends (notice) VALUES (?) RETURNING num";
        self.write(Committed, move |connection| {
            connection.prepare_cached(sql)?.query_row([Json(if_lost)], |row| row.get(0))
        })
        .await
    }

    pub async fn tell_of_lost_sends(&self) -> Result<()> {
        self.write(Committed, |connection| {
            let sql =
                "INSERT INTO terminal_events (at, notice) SELECT ?, notice FROM waiting_sends ORDER BY num";
            connection.execute(sql, [steady_now()])?;
            connection.execute("DELETE FROM waiting_sends", []).map(drop)
        })
        .await
    }

    pub async fn event_cursors(&self) -> Result<EventCursors> {
        let sql = "SELECT max(swept, coalesce((SELECT max(seq) FROM terminal_events), 0)), delivered FROM terminal_cursors";
        let cursors = |row: &Row<'_>| Ok(EventCursors { last: row.get(0)?, delivered: row.get(1)? });
        self.read(move |connection| connection.query_row(sql, [], cursors)).await
    }

    /// The first few past `after`, up to `last`.
    pub async fn terminal_events(&self, after: u64, last: u64) -> Result<EventPage> {
        self.read(move |connection| {
            let swept = connection
                .prepare_cached("SELECT swept FROM terminal_cursors")?
                .query_row([], |row| row.get(0))?;
            let mut statement = connection.prepare_cached(
                "SELECT seq, notice FROM terminal_events WHERE seq > ? AND seq <= ? ORDER BY seq",
            )?;
            let (mut rows, mut events, mut bytes) = (statement.query([after, last])?, Vec::new(), 0);
            while bytes < READ_BYTES
                && let Some(row) = rows.next()?
            {
                bytes += row.get_ref(1)?.as_bytes()?.len();
                events.push((row.get(0)?, row.get::<_, Json<_>>(1)?.0));
            }
            Ok(EventPage { swept, events })
        })
        .await
    }

    pub async fn count_terminal_events(&self, after: u64) -> Result<u64> {
        let sql = "SELECT count(*) FROM terminal_events WHERE seq > ?";
        self.read(move |connection| connection.query_row(sql, [after], |row| row.get(0))).await
    }

    pub async fn mark_delivered(&self, seq: u64) -> Result<()> {
        let sql = "UPDATE terminal_cursors SET delivered = max(delivered, ?)";
        self.write(Committed, move |connection| connection.prepare_cached(sql)?.execute([seq]).map(drop))
            .await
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
                .execute("DELETE FROM terminal_events WHERE seq <= (SELECT swept FROM terminal_cursors)", [])
                .map(drop)
        })
        .await
    }
}

fn save(connection: &Connection, terminal: &StoredTerminal) -> rusqlite::Result<()> {
    let mut statement = connection.prepare_cached(
        "INSERT OR REPLACE INTO terminals (key, channel_id, team, parser, working_dir, workspace, cli_session, version,
           is_reaped, pane, reported, state, open_sends, message_count, last_error, active_at, questions)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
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
        Json(terminal.state),
        Json(&terminal.open_sends),
        terminal.message_count,
        terminal.last_error,
        terminal.active_at,
        Json(&terminal.questions),
    ];
    statement.execute(values).map(drop)
}

fn terminal(row: &Row<'_>) -> rusqlite::Result<StoredTerminal> {
    Ok(StoredTerminal {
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
        state: row.get::<_, Json<_>>("state")?.0,
        open_sends: row.get::<_, Json<_>>("open_sends")?.0,
        message_count: row.get("message_count")?,
        last_error: row.get("last_error")?,
        active_at: row.get("active_at")?,
        questions: row.get::<_, Json<_>>("questions")?.0,
    })
}

//! Conversations and their latest messages.

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::json::Json;
use super::threads::Durability::Synced;
use super::{Dispatch, Result, RunNum, Store};
use crate::turn::{Message, SessionOptions, Timestamp, clock, new_key};

/// What a session keeps for a rebuild. It has to fit a model's context as one prompt.
const KEPT_MESSAGES: usize = 200;
const KEPT_BYTES: usize = 256 * 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Conversation {
    pub harness: String,
    pub name: String,
}

#[derive(Debug, Clone)]
pub struct Session {
    pub conversation: Conversation,
    pub is_implicit: bool,
    pub cli_session: Option<String>,
    /// The CLI's id for a prompt that must be taken out of `cli_session` before the next.
    pub unanswered_prompt: Option<String>,
    pub worker: String,
    pub slot: Option<usize>,
    pub workspace: String,
    pub options: SessionOptions,
    pub system: Option<String>,
    pub is_plain_chat: bool,
    pub system_seen: bool,
    pub model: String,
    pub turns: u64,
    pub created_at: Timestamp,
    pub last_used_at: Timestamp,
}

/// A place in the list of sessions. A session that is used moves ahead of every place, so no page repeats it.
#[derive(Clone, Copy)]
pub struct SessionCursor {
    pub idle_since: Timestamp,
    pub num: i64,
}

/// A session's settings as of the turn being dispatched.
#[derive(Clone)]
pub struct SessionUse {
    pub conversation: Conversation,
    pub is_implicit: bool,
    /// `None` gives up the CLI's session, if there was one.
    pub cli_session: Option<String>,
    pub system: Option<String>,
    pub is_plain_chat: bool,
    pub system_seen: bool,
    pub model: String,
    pub at: Timestamp,
}

/// A session that another bridge began.
pub struct Imported {
    pub conversation: Conversation,
    pub cli_session: String,
    pub cwd: Option<String>,
    pub model: String,
    pub turns: u32,
    pub created_at: Timestamp,
    pub last_used_at: Timestamp,
}

/// What a finished turn leaves in its session.
pub enum Exchange {
    Nothing,
    /// The model never answered in the CLI's new session, which may therefore lack the history.
    FalseStart,
    /// The model never answered a prompt that the CLI's session now holds. With no id for it, the session is rebuilt.
    Unanswered(Option<String>),
    Messages {
        /// Kept only by a session that has no messages yet.
        earlier: Vec<Message>,
        new: Vec<Message>,
        /// The CLI remembers the turn otherwise, so the next one starts from these messages.
        spoils_cli_session: bool,
    },
}

impl Store {
    /// A session and its messages, oldest first.
    pub async fn session(&self, conversation: Conversation) -> Result<Option<(Session, Vec<Message>)>> {
        self.read(move |connection| {
            let mut find =
                connection.prepare_cached("SELECT * FROM sessions WHERE name = ? AND harness = ?")?;
            let with_num = |row: &Row<'_>| Ok((row.get::<_, i64>("num")?, session(row)?));
            let Some((num, session)) =
                find.query_row([conversation.name, conversation.harness], with_num).optional()?
            else {
                return Ok(None);
            };
            let messages = connection
                .prepare_cached("SELECT message FROM session_messages WHERE session = ? ORDER BY num")?
                .query_map([num], |row| Ok(row.get::<_, Json<_>>(0)?.0))?
                .collect::<rusqlite::Result<_>>()?;
            Ok(Some((session, messages)))
        })
        .await
    }

    /// Those of a session's last accepted turn, if that had to wait.
    pub async fn queued_options(
        &self,
        Conversation { harness, name }: Conversation,
    ) -> Result<Option<SessionOptions>> {
        let sql =
            "SELECT queued_options FROM sessions WHERE name = ? AND harness = ? AND queued_options NOT NULL";
        self.read(move |connection| {
            connection
                .prepare_cached(sql)?
                .query_row([name, harness], |row| Ok(row.get::<_, Json<_>>(0)?.0))
                .optional()
        })
        .await
    }

    /// The slot of its harness's pool that a session last ran in.
    pub async fn slot_of(&self, Conversation { harness, name }: Conversation) -> Result<Option<usize>> {
        let sql = "SELECT slot FROM sessions WHERE name = ? AND harness = ?";
        self.read(move |connection| {
            Ok(connection
                .prepare_cached(sql)?
                .query_row([name, harness], |row| row.get(0))
                .optional()?
                .flatten())
        })
        .await
    }

    /// Those that clients named, latest used first.
    pub async fn sessions(
        &self,
        after: Option<SessionCursor>,
        limit: usize,
    ) -> Result<Vec<(SessionCursor, Session)>> {
        let sql = "SELECT * FROM sessions WHERE NOT is_implicit AND (idle_since, num) < (?, ?)
                   ORDER BY idle_since DESC, num DESC LIMIT ?";
        let after = after.unwrap_or(SessionCursor { idle_since: Timestamp::MAX, num: i64::MAX });
        self.read(move |connection| {
            let with_cursor = |row: &Row<'_>| {
                Ok((
                    SessionCursor { idle_since: row.get("idle_since")?, num: row.get("num")? },
                    session(row)?,
                ))
            };
            connection
                .prepare(sql)?
                .query_map(params![after.idle_since, after.num, limit], with_cursor)?
                .collect()
        })
        .await
    }

    /// The sessions whose last worker is among `workers`.
    pub async fn sessions_of_workers(&self, workers: Vec<String>) -> Result<Vec<Session>> {
        let sql =
            "SELECT * FROM sessions WHERE worker IN (SELECT value FROM json_each(?)) ORDER BY idle_since";
        self.read(move |connection| connection.prepare(sql)?.query_map([Json(workers)], session)?.collect())
            .await
    }

    /// Says of each whether it was new. Their retention counts from now.
    pub async fn import_sessions(&self, sessions: Vec<Imported>) -> Result<Vec<bool>> {
        let sql = "INSERT INTO sessions (name, harness, cli_session, cwd, model, turns, created_at, last_used_at, workspace, idle_since, worker, system_seen)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, '', 0) ON CONFLICT DO NOTHING";
        self.write(Synced, move |connection| {
            let (mut insert, now) = (connection.prepare(sql)?, clock::steady_now());
            let add = |it: &Imported| {
                let Conversation { harness, name } = &it.conversation;
                let values = params![
                    name,
                    harness,
                    it.cli_session,
                    it.cwd,
                    it.model,
                    it.turns,
                    it.created_at,
                    it.last_used_at,
                    new_key(),
                    now,
                ];
                Ok(insert.execute(values)? > 0)
            };
            sessions.iter().map(add).collect()
        })
        .await
    }

    /// On every harness, unless one is named.
    pub async fn delete_sessions(&self, name: String, harness: Option<String>) -> Result<Vec<Session>> {
        let sql = "DELETE FROM sessions WHERE name = ? AND harness = coalesce(?, harness) RETURNING *";
        self.write(Synced, move |connection| {
            connection.prepare(sql)?.query_map(params![name, harness], session)?.collect()
        })
        .await
    }
}

/// Creates or updates the session, and returns its number.
pub(super) fn record_use(
    connection: &Connection,
    used: &SessionUse,
    dispatch: &Dispatch,
) -> rusqlite::Result<i64> {
    let Conversation { harness, name } = &used.conversation;
    let SessionOptions { access, cwd, profile } = &dispatch.options;
    let profile = profile.as_ref().map(Json);
    connection
        .prepare_cached(
            "INSERT INTO sessions (name, harness, worker, workspace, cwd, system, system_seen, model, created_at, last_used_at, profile, slot, is_implicit, idle_since, access, is_plain_chat)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9, ?10, ?12, ?13, ?14, ?15, ?16)
             ON CONFLICT DO UPDATE
             SET worker = ?3, cwd = ?5, system = ?6, system_seen = ?7, model = ?8, last_used_at = ?9, profile = ?10,
                 cli_session = ?11, slot = ?12, idle_since = ?14, access = ?15, is_plain_chat = ?16
             RETURNING num",
        )?
        .query_row(
            params![
                name, harness, dispatch.worker, dispatch.workspace, cwd, used.system, used.system_seen, used.model,
                used.at, profile, used.cli_session, dispatch.slot, used.is_implicit, clock::steady(used.at),
                Json(access), used.is_plain_chat,
            ],
            |row| row.get(0),
        )
}

pub(super) fn set_queued_options(
    connection: &Connection,
    Conversation { harness, name }: &Conversation,
    options: Option<SessionOptions>,
) -> rusqlite::Result<()> {
    connection
        .prepare_cached("UPDATE sessions SET queued_options = ?1 WHERE name = ? AND harness = ? AND queued_options IS NOT ?1")?
        .execute(params![options.map(Json), name, harness])
        .map(drop)
}

pub(super) fn set_cli_session(
    connection: &Connection,
    run: RunNum,
    id: Option<&str>,
) -> rusqlite::Result<()> {
    connection
        .prepare_cached(
            "UPDATE sessions SET cli_session = ?, unanswered_prompt = NULL WHERE num = (SELECT session FROM runs WHERE num = ?)",
        )?
        .execute(params![id, run])
        .map(drop)
}

pub(super) fn record_exchange(
    connection: &Connection,
    run: RunNum,
    exchange: &Exchange,
    at: Timestamp,
) -> rusqlite::Result<()> {
    let (earlier, new) = match exchange {
        Exchange::Nothing => return Ok(()),
        Exchange::FalseStart => return set_cli_session(connection, run, None),
        Exchange::Unanswered(prompt) => return note_unanswered(connection, run, prompt.as_deref()),
        Exchange::Messages { earlier, new, spoils_cli_session } => {
            if *spoils_cli_session {
                set_cli_session(connection, run, None)?;
            }
            (earlier, new)
        }
    };
    let updated: Option<(i64, u64)> = connection
        .prepare_cached(
            "UPDATE sessions SET turns = turns + 1, system_seen = 1, last_used_at = ?, idle_since = ?
             WHERE num = (SELECT session FROM runs WHERE num = ?) RETURNING num, turns",
        )?
        .query_row(params![at, clock::steady(at), run], |row| row.try_into())
        .optional()?;
    // Deleted while the turn ran.
    let Some((session, turns)) = updated else { return Ok(()) };

    let messages: Vec<&Message> = earlier.iter().filter(|_| turns == 1).chain(new).collect();
    let mut insert =
        connection.prepare_cached("INSERT INTO session_messages (session, message) VALUES (?, ?)")?;
    for message in &messages[messages.len().saturating_sub(KEPT_MESSAGES)..] {
        insert.execute(params![session, Json(message)])?;
    }
    forget_oldest(connection, session)
}

fn note_unanswered(connection: &Connection, run: RunNum, prompt: Option<&str>) -> rusqlite::Result<()> {
    // An imported session may have no messages to be rebuilt from, so it stays as it is.
    let sql = "UPDATE sessions SET unanswered_prompt = ?1,
                   cli_session = iif(?1 IS NULL AND (is_implicit OR EXISTS (
                       SELECT 1 FROM session_messages WHERE session = sessions.num)), NULL, cli_session)
               WHERE num = (SELECT session FROM runs WHERE num = ?2)";
    connection.prepare_cached(sql)?.execute(params![prompt, run]).map(drop)
}

/// Not with a window function, which is slow enough to show in every turn.
fn forget_oldest(connection: &Connection, session: i64) -> rusqlite::Result<()> {
    let mut newest_first = connection.prepare_cached(
        "SELECT num, octet_length(message) FROM session_messages WHERE session = ? ORDER BY num DESC",
    )?;
    let (mut bytes, mut too_old) = (0, None);
    for (count, row) in newest_first.query_map([session], |row| <(i64, usize)>::try_from(row))?.enumerate() {
        let (num, length) = row?;
        bytes += length;
        if count == KEPT_MESSAGES || bytes > KEPT_BYTES {
            too_old = Some(num);
            break;
        }
    }
    connection
        .prepare_cached("DELETE FROM session_messages WHERE session = ? AND num <= ?")?
        .execute(params![session, too_old])
        .map(drop)
}

fn session(row: &Row<'_>) -> rusqlite::Result<Session> {
    Ok(Session {
        conversation: Conversation { harness: row.get("harness")?, name: row.get("name")? },
        is_implicit: row.get("is_implicit")?,
        cli_session: row.get("cli_session")?,
        unanswered_prompt: row.get("unanswered_prompt")?,
        worker: row.get("worker")?,
        slot: row.get("slot")?,
        workspace: row.get("workspace")?,
        options: SessionOptions {
            access: row.get::<_, Json<_>>("access")?.0,
            cwd: row.get("cwd")?,
            profile: row.get::<_, Option<Json<_>>>("profile")?.map(|profile| profile.0),
        },
        system: row.get("system")?,
        is_plain_chat: row.get("is_plain_chat")?,
        system_seen: row.get("system_seen")?,
        model: row.get("model")?,
        turns: row.get("turns")?,
        created_at: row.get("created_at")?,
        last_used_at: row.get("last_used_at")?,
    })
}

//! What `/v1/responses` keeps of a request, so that its run can be retrieved and built on.

use rusqlite::{Connection, OptionalExtension, params};
use serde_json::{Map, Value};

use super::json::Json;
use super::threads::Durability::Synced;
use super::{Conversation, Result, RunNum, Store, response_items, retention};
use crate::turn::{Message, SessionOptions, Timestamp};

pub struct KeptResponse {
    /// The fields that a response repeats.
    pub settings: Map<String, Value>,
    pub input: ResponseInput,
}

/// That of the responses before it included.
#[derive(Default)]
pub struct ResponseInput {
    pub system: Vec<String>,
    pub messages: Vec<Message>,
    pub options: SessionOptions,
}

impl Store {
    pub async fn response_settings(&self, run: RunNum) -> Result<Option<Map<String, Value>>> {
        let sql = "SELECT settings FROM responses WHERE run = ?";
        self.read(move |connection| {
            connection.query_row(sql, [run], |row| Ok(row.get::<_, Json<_>>(0)?.0)).optional()
        })
        .await
    }

    pub async fn response_input(&self, run: RunNum) -> Result<Option<ResponseInput>> {
        let sql = "SELECT system, messages, options FROM responses WHERE run = ?";
        self.read(move |connection| {
            let input = |row: &rusqlite::Row<'_>| {
                Ok(ResponseInput {
                    system: response_items::read(connection, row.get(0)?)?,
                    messages: response_items::read(connection, row.get(1)?)?,
                    options: response_items::read(connection, row.get(2)?)?.pop().unwrap_or_default(),
                })
            };
            connection.query_row(sql, [run], input).optional()
        })
        .await
    }

    /// The output of its run, which must have ended, expires `at` the same time.
    /// Returns the implicit session that ended with it, if one did.
    pub async fn delete_response(&self, run: RunNum, at: Timestamp) -> Result<Option<Conversation>> {
        let sql = "UPDATE runs SET replay_expires_at = ?1, result_expires_at = ?1 WHERE num = ?2";
        self.write(Synced, move |connection| {
            connection.execute(sql, params![at, run])?;
            delete(connection, run)?;
            retention::release_session(connection, run)
        })
        .await
    }
}

pub(super) fn keep(connection: &Connection, run: RunNum, kept: &KeptResponse) -> rusqlite::Result<()> {
    let system = response_items::insert(connection, &kept.input.system)?;
    let messages = response_items::insert(connection, &kept.input.messages)?;
    let options = response_items::insert(connection, &[&kept.input.options])?;
    connection
        .prepare_cached(
            "INSERT INTO responses (run, settings, system, messages, options) VALUES (?, ?, ?, ?, ?)",
        )?
        .execute(params![run, Json(&kept.settings), system, messages, options])
        .map(drop)
}

/// Its messages stay for as long as a later response has them too.
pub(super) fn delete(connection: &Connection, run: RunNum) -> rusqlite::Result<()> {
    let lists = connection
        .prepare_cached("DELETE FROM responses WHERE run = ? RETURNING system, messages, options")?
        .query_row([run], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))
        .optional()?;
    lists.into_iter().flatten().try_for_each(|list| response_items::delete_unused(connection, list))
}

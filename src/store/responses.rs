//! What `/v1/responses` keeps of a request, so that its run can be retrieved and built on.

use rusqlite::Connection;
use serde_json::{Map, Value};

use super::query::{Json, Query, json};
use super::{Result, RunNum, Store, response_items};
use crate::model::{Message, SessionOptions};

pub struct StoredResponse {
    /// The fields that a response repeats.
    pub settings: Map<String, Value>,
    pub input: ResponseInput,
}

/// A response's input, including that of the responses before it.
#[derive(Default)]
pub struct ResponseInput {
    pub system: Vec<String>,
    pub messages: Vec<Message>,
    pub options: SessionOptions,
}

impl Store {
    pub async fn response_settings(&self, run: RunNum) -> Result<Option<Map<String, Value>>> {
        self.read_first("SELECT settings FROM responses WHERE run = ?", [run], |row| json(row, 0)).await
    }

    pub async fn response_input(&self, run: RunNum) -> Result<Option<ResponseInput>> {
        let sql = "SELECT system, messages, options FROM responses WHERE run = ?";
        self.read(move |connection| {
            let lists = connection.first(sql, [run], |row| row.try_into())?;
            let Some((system, messages, options)) = lists else { return Ok(None) };
            Ok(Some(ResponseInput {
                system: response_items::read(connection, system)?,
                messages: response_items::read(connection, messages)?,
                options: response_items::read(connection, options)?.pop().unwrap_or_default(),
            }))
        })
        .await
    }
}

pub(super) fn insert(
    connection: &Connection,
    run: RunNum,
    response: &StoredResponse,
) -> rusqlite::Result<()> {
    let system = response_items::insert(connection, &response.input.system)?;
    let messages = response_items::insert(connection, &response.input.messages)?;
    let options = response_items::insert(connection, &[&response.input.options])?;
    let sql = "INSERT INTO responses (run, settings, system, messages, options) VALUES (?, ?, ?, ?, ?)";
    connection.run(sql, (run, Json(&response.settings), system, messages, options))
}

/// Deletes a response. Its messages stay for as long as a later response shares them.
pub(super) fn delete(connection: &Connection, run: RunNum) -> rusqlite::Result<()> {
    let sql = "DELETE FROM responses WHERE run = ? RETURNING system, messages, options";
    let lists = connection.first(sql, [run], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?;
    lists.into_iter().flatten().try_for_each(|list| response_items::delete_unused(connection, list))
}

//! What `/v1/responses` keeps of a request, so that its run can be retrieved and built on.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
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
    pub tools: Vec<InputTools>,
    pub options: SessionOptions,
}

/// The list of tools in one item of the input, as the client wrote it.
#[derive(Serialize, Deserialize)]
pub struct InputTools {
    pub list: String,
    /// Whether they are the result of a search for tools.
    pub are_found: bool,
}

impl Store {
    pub async fn response_settings(&self, run: RunNum) -> Result<Option<Map<String, Value>>> {
        self.read_first("SELECT settings FROM responses WHERE run = ?", [run], |row| json(row, 0)).await
    }

    pub async fn response_input(&self, run: RunNum) -> Result<Option<ResponseInput>> {
        let sql = "SELECT system, messages, tools, options FROM responses WHERE run = ?";
        self.read(move |connection| {
            let lists = connection.first(sql, [run], |row| row.try_into())?;
            let Some((system, messages, tools, options)) = lists else { return Ok(None) };
            Ok(Some(ResponseInput {
                system: response_items::read(connection, system)?,
                messages: response_items::read(connection, messages)?,
                tools: response_items::read(connection, tools)?,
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
    let tools = response_items::insert(connection, &response.input.tools)?;
    let options = response_items::insert(connection, &[&response.input.options])?;
    let sql =
        "INSERT INTO responses (run, settings, system, messages, tools, options) VALUES (?, ?, ?, ?, ?, ?)";
    connection.run(sql, (run, Json(&response.settings), system, messages, tools, options))
}

/// Deletes a response. Its messages stay for as long as a later response shares them.
pub(super) fn delete(connection: &Connection, run: RunNum) -> rusqlite::Result<()> {
    let sql = "DELETE FROM responses WHERE run = ? RETURNING system, messages, tools, options";
    let lists =
        connection.first(sql, [run], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?]))?;
    lists.into_iter().flatten().try_for_each(|list| response_items::delete_unused(connection, list))
}

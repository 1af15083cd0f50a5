//! What `/v1/responses` keeps of a request, so that its run can be retrieved and built on.

use rusqlite::{Connection, OptionalExtension, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::json::Json;
use super::threads::Durability::Synced;
use super::{Result, RunNum, Store};
use crate::turn::{Message, Timestamp};

pub struct KeptResponse {
    /// The fields that a response repeats.
    pub settings: Map<String, Value>,
    pub input: ResponseInput,
}

/// That of the responses before it included.
#[derive(Default, Serialize, Deserialize)]
pub struct ResponseInput {
    pub system: Option<String>,
    pub messages: Vec<Message>,
}

impl Store {
    pub async fn response_settings(&self, run: RunNum) -> Result<Option<Map<String, Value>>> {
        self.of_response("SELECT settings FROM responses WHERE run = ?", run).await
    }

    pub async fn response_input(&self, run: RunNum) -> Result<Option<ResponseInput>> {
        self.of_response("SELECT input FROM responses WHERE run = ?", run).await
    }

    /// The output of its run, which must have ended, expires `at` the same time.
    pub async fn delete_response(&self, run: RunNum, at: Timestamp) -> Result<()> {
        self.write(Synced, move |connection| {
            connection.execute("DELETE FROM responses WHERE run = ?", [run])?;
            connection
                .execute("UPDATE runs SET replay_expires_at = ? WHERE num = ?", params![at, run])
                .map(drop)
        })
        .await
    }

    async fn of_response<T: DeserializeOwned + Send + 'static>(
        &self,
        sql: &'static str,
        run: RunNum,
    ) -> Result<Option<T>> {
        self.read(move |connection| {
            connection.query_row(sql, [run], |row| Ok(row.get::<_, Json<_>>(0)?.0)).optional()
        })
        .await
    }
}

pub(super) fn keep(connection: &Connection, run: RunNum, kept: &KeptResponse) -> rusqlite::Result<()> {
    connection
        .prepare_cached("INSERT INTO responses VALUES (?, ?, ?)")?
        .execute(params![run, Json(&kept.settings), Json(&kept.input)])
        .map(drop)
}

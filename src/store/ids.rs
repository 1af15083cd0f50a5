//! The keys that runs and sessions are stored under.

use rusqlite::types::{FromSql, FromSqlResult, ToSql, ToSqlOutput, ValueRef};

use crate::model::KeyId;

/// A run's row number. Numbers rise in the order that runs are accepted.
pub type RunNum = i64;

/// Identifies a run. The same id from two API keys is two runs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RunId {
    pub api_key: KeyId,
    pub id: String,
}

/// Identifies a session. The same name on two harnesses, or from two API keys, is two sessions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Conversation {
    pub api_key: KeyId,
    pub harness: String,
    pub name: String,
}

impl RunId {
    pub fn new(api_key: KeyId, id: &str) -> Self {
        Self { api_key, id: id.to_owned() }
    }
}

impl Conversation {
    /// The parameters for `name = ? AND harness = ? AND api_key = ?`.
    pub(super) fn into_params(self) -> (String, String, KeyId) {
        (self.name, self.harness, self.api_key)
    }

    pub(super) fn of_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self { api_key: row.get("api_key")?, harness: row.get("harness")?, name: row.get("name")? })
    }
}

impl ToSql for KeyId {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        self.0.to_sql()
    }
}

impl FromSql for KeyId {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

//! The limits that harnesses have met.

use super::query::Query;
use super::threads::Durability::Committed;
use super::{Result, Store};
use crate::model::{ModelId, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RateLimit {
    /// The model whose turn met the limit.
    pub id: ModelId,
    pub resets_at: Timestamp,
}

impl Store {
    pub async fn rate_limits(&self) -> Result<Vec<RateLimit>> {
        self.read_all("SELECT harness, model, resets_at FROM rate_limits", (), |row| {
            Ok(RateLimit { id: ModelId { backend: row.get(0)?, model: row.get(1)? }, resets_at: row.get(2)? })
        })
        .await
    }

    pub async fn set_rate_limits(&self, limits: Vec<RateLimit>) -> Result<()> {
        self.write(Committed, move |connection| {
            connection.run("DELETE FROM rate_limits", ())?;
            limits.iter().try_for_each(|RateLimit { id, resets_at }| {
                connection
                    .run("INSERT INTO rate_limits VALUES (?, ?, ?)", (&id.backend, &id.model, resets_at))
            })
        })
        .await
    }
}

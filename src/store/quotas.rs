//! What each harness's CLI last reported of its subscription.

use std::collections::BTreeMap;

use super::query::{Json, Query, json};
use super::threads::Durability::Committed;
use super::{Result, Store};
use crate::model::Quota;

impl Store {
    /// By harness.
    pub async fn quotas(&self) -> Result<BTreeMap<String, Quota>> {
        let rows =
            self.read_all("SELECT harness, quota FROM quotas", (), |row| Ok((row.get(0)?, json(row, 1)?)));
        Ok(rows.await?.into_iter().collect())
    }

    pub async fn delete_quota(&self, harness: String) -> Result<()> {
        self.write(Committed, move |connection| {
            connection.run("DELETE FROM quotas WHERE harness = ?", [harness])
        })
        .await
    }

    pub async fn set_quota(&self, harness: String, quota: Quota) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO quotas VALUES (?, ?)";
        self.write(Committed, move |connection| connection.run(sql, (harness, Json(quota)))).await
    }
}

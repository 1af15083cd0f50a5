//! The ids that a provider gave to a run's response and to its items, which show whose they are.
//!
//! A provider's response repeats no settings of ours, so its row in `responses` has the ids in that column.

use std::collections::{BTreeSet, HashMap};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::query::{Json, Query, json};
use super::{Result, RunId, RunNum, Store};
use crate::model::{BackendKind, Event, KeyId, Timestamp};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ProviderIds {
    response: Option<String>,
    items: BTreeSet<String>,
}

/// The ids in a response, in an item, or in an event that holds either.
#[derive(Deserialize)]
struct Mentions {
    id: Option<String>,
    output: Option<Vec<Item>>,
    item: Option<Item>,
    response: Option<Box<Mentions>>,
}

#[derive(Deserialize)]
struct Item {
    id: Option<String>,
}

pub struct ProviderIdQuery {
    pub api_key: KeyId,
    /// `None` is any provider.
    pub provider: Option<String>,
    pub responses: BTreeSet<String>,
    pub items: BTreeSet<String>,
}

/// The run of each id that was found.
#[derive(Default)]
pub struct ProviderIdRuns {
    pub responses: HashMap<String, RunId>,
    pub items: HashMap<String, RunId>,
}

impl Store {
    /// Looks among the key's own responses, from the newest, until it has found every id.
    pub async fn find_provider_ids(
        &self,
        mut wanted: ProviderIdQuery,
        now: Timestamp,
    ) -> Result<ProviderIdRuns> {
        let sql = "SELECT id, settings FROM responses CROSS JOIN runs ON num = run
                   WHERE api_key = ? AND route = ? AND harness = coalesce(?, harness)
                     AND (result_expires_at IS NULL OR result_expires_at > ?)
                   ORDER BY run DESC";
        self.read(move |connection| {
            let (mut statement, mut found) = (connection.prepare_cached(sql)?, ProviderIdRuns::default());
            let mut rows =
                statement.query((wanted.api_key, Json(BackendKind::Provider), &wanted.provider, now))?;
            while !(wanted.responses.is_empty() && wanted.items.is_empty())
                && let Some(row) = rows.next()?
            {
                let (run, ids): (String, ProviderIds) = (row.get(0)?, json(row, 1)?);
                let with_run = |id| (id, RunId::new(wanted.api_key, &run));
                found.responses.extend(ids.response.filter(|id| wanted.responses.remove(id)).map(with_run));
                found.items.extend(ids.items.into_iter().filter(|id| wanted.items.remove(id)).map(with_run));
            }
            Ok(found)
        })
        .await
    }
}

/// Call this in the commit that stores the events, so that a client never has an id that is not yet known as its own.
pub(super) fn record(connection: &Connection, run: RunNum, events: &[Event]) -> rusqlite::Result<()> {
    if !events.iter().any(|event| matches!(event, Event::Chunk(_) | Event::Completion(_))) {
        return Ok(());
    }
    let sql = "SELECT settings FROM responses WHERE run = ?";
    let Some(mut ids) = connection.first(sql, [run], |row| json::<ProviderIds>(row, 0))? else {
        return Ok(());
    };
    let count = |ids: &ProviderIds| (ids.response.is_some(), ids.items.len());
    let before = count(&ids);
    for event in events {
        let (Event::Chunk(raw) | Event::Completion(raw)) = event else { continue };
        let Ok(mut mentions) = serde_json::from_str::<Mentions>(raw.get()) else { continue };
        ids.items.extend(mentions.item.take().and_then(|item| item.id));
        let response =
            if let Event::Chunk(_) = event { mentions.response.map(|it| *it) } else { Some(mentions) };
        let Some(Mentions { id, output, .. }) = response else { continue };
        ids.response = ids.response.or(id);
        ids.items.extend(output.into_iter().flatten().filter_map(|item| item.id));
    }
    if count(&ids) == before {
        return Ok(());
    }
    connection.run("UPDATE responses SET settings = ? WHERE run = ?", (Json(ids), run))
}

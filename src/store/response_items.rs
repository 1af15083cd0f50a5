//! Linked lists that share common prefixes, so that a conversation is stored once however many responses include it.
//!
//! An item's key is a hash of the list up to that item, and a list is identified by its last key.

use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::query::{Json, Query};

/// `None` is the empty list.
pub type List = Option<Vec<u8>>;

/// Adds the items that no other list has stored.
pub fn insert(connection: &Connection, items: &[impl Serialize]) -> rusqlite::Result<List> {
    items.iter().try_fold(None, |previous: List, item| {
        let item = serde_json::to_string(item)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        let start = previous.as_deref().unwrap_or(&[0; 32]);
        let key = Sha256::new().chain_update(start).chain_update(&item).finalize().to_vec();
        connection.run(
            "INSERT INTO response_items VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (&key, previous, item),
        )?;
        Ok(Some(key))
    })
}

pub fn read<T: DeserializeOwned>(connection: &Connection, mut list: List) -> rusqlite::Result<Vec<T>> {
    let sql = "SELECT previous, item FROM response_items WHERE key = ?";
    let mut items = Vec::new();
    while let Some(key) = list {
        let (previous, Json(item)) = connection.one(sql, [key], |row| row.try_into())?;
        items.push(item);
        list = previous;
    }
    items.reverse();
    Ok(items)
}

/// Deletes items from the end of a list, until it reaches one that a response or another list still uses.
pub fn delete_unused(connection: &Connection, mut list: List) -> rusqlite::Result<()> {
    let sql = "DELETE FROM response_items
               WHERE key = ?1 AND NOT EXISTS (SELECT 1 FROM response_items WHERE previous = ?1)
                 AND NOT EXISTS (SELECT 1 FROM responses WHERE system = ?1 OR messages = ?1 OR tools = ?1 OR options = ?1)
               RETURNING previous";
    while let Some(key) = list {
        list = connection.first(sql, [key], |row| row.get(0))?.flatten();
    }
    Ok(())
}

//! Lists that share their beginnings, so that a conversation is stored once however many responses hold it.
//!
//! An item's key is a hash of the list up to it, and a list is named by its last key.

use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::json::Json;

/// `None` is the empty list.
pub type List = Option<Vec<u8>>;

/// Adds the items that no other list has stored.
pub fn insert(connection: &Connection, items: &[impl Serialize]) -> rusqlite::Result<List> {
    let mut insert =
        connection.prepare_cached("INSERT INTO response_items VALUES (?, ?, ?) ON CONFLICT DO NOTHING")?;
    items.iter().try_fold(None, |previous: List, item| {
        let item = serde_json::to_string(item)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        let start = previous.as_deref().unwrap_or(&[0; 32]);
        let key = Sha256::new().chain_update(start).chain_update(&item).finalize().to_vec();
        insert.execute(params![key, previous, item])?;
        Ok(Some(key))
    })
}

pub fn read<T: DeserializeOwned>(connection: &Connection, mut list: List) -> rusqlite::Result<Vec<T>> {
    let mut select = connection.prepare_cached("SELECT previous, item FROM response_items WHERE key = ?")?;
    let mut items = Vec::new();
    while let Some(key) = list {
        let (previous, Json(item)) = select.query_row([key], |row| row.try_into())?;
        items.push(item);
        list = previous;
    }
    items.reverse();
    Ok(items)
}

/// Deletes the end of a list, back to the last item that a response or another list still has.
pub fn delete_unused(connection: &Connection, mut list: List) -> rusqlite::Result<()> {
    let mut delete = connection.prepare_cached(
        "DELETE FROM response_items
         WHERE key = ?1 AND NOT EXISTS (SELECT 1 FROM response_items WHERE previous = ?1)
           AND NOT EXISTS (SELECT 1 FROM responses WHERE system = ?1 OR messages = ?1 OR options = ?1)
         RETURNING previous",
    )?;
    while let Some(key) = list {
        list = delete.query_row([key], |row| row.get(0)).optional()?.flatten();
    }
    Ok(())
}

//! Hashes of the settings' values, for finding which of them have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use serde_json::Value;

use super::{Kind, env_file, text_file};

const MAX_NAMES: usize = 8;

/// A hash of each value, under the name that messages use for it. Comments, order and layout do not affect it.
#[derive(Default)]
pub struct Fingerprints(BTreeMap<String, u64>);

impl Fingerprints {
    /// Lists the names whose values differ, for a message. Empty if there are none.
    pub fn differences(&self, other: &Self) -> String {
        let names =
            self.0.keys().chain(other.0.keys()).filter(|name| self.0.get(*name) != other.0.get(*name));
        let names = BTreeSet::from_iter(names.map(String::as_str));
        let more = (names.len() > MAX_NAMES).then_some("and more");
        Vec::from_iter(names.into_iter().take(MAX_NAMES).chain(more)).join(", ")
    }

    pub fn add_table(&mut self, path: &str, value: &Value) {
        match value {
            Value::Object(table) => {
                table.iter().for_each(|(key, inner)| self.add_table(&format!("{path}{key}."), inner));
            }
            leaf => self.add(path.trim_end_matches('.').into(), leaf.to_string()),
        }
    }

    /// Hashes the file behind a systemd credential. The copy that systemd passed does not change while the service
    /// runs.
    pub fn add_credential(&mut self, original: PathBuf, kinds: &[Kind]) {
        let Ok(metadata) = original.metadata() else { return };
        let content = match original.ends_with("env") {
            true => env_file::read(&original, kinds).map(|env| format!("{env:?}")),
            false => text_file::read(&original).map(|text| text.trim().to_owned()),
        };
        // If only root can read the file, its modification time is used instead.
        self.add(original.display().to_string(), content.map_err(|_| metadata.modified().ok()));
    }

    pub fn add(&mut self, name: String, value: impl Hash) {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        self.0.insert(name, hasher.finish());
    }
}

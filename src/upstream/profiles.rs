//! The agent profiles that the model `sandbox/<id>` names.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::model::{Timestamp, now};

const MAX_PROFILE_BYTES: u64 = 4 << 20;

/// A directory of `<id>.json` files. They are read at each use, so an edit needs no restart.
#[derive(Clone)]
pub struct Profiles(pub PathBuf);

pub struct Profile {
    pub id: String,
    pub document: Map<String, Value>,
    pub loaded_at: Timestamp,
}

impl Profiles {
    /// Reads one profile's file. Blocks.
    pub fn get(&self, id: &str) -> io::Result<Profile> {
        let is_plain = |letter: char| letter.is_alphanumeric() || "._- ".contains(letter);
        if id.starts_with('.') || !id.chars().all(is_plain) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let text =
            io::read_to_string(File::open(self.0.join(format!("{id}.json")))?.take(MAX_PROFILE_BYTES + 1))?;
        if text.len() as u64 > MAX_PROFILE_BYTES {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_PROFILE_BYTES >> 20)));
        }
        let document = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(io::Error::other)?;
        Ok(Profile { id: id.into(), document, loaded_at: now() })
    }

    /// The profiles that can be read, sorted by id.
    pub async fn list(&self) -> Vec<Profile> {
        let profiles = self.clone();
        let list = move || {
            let names =
                fs::read_dir(&profiles.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
            let mut ids = Vec::from_iter(
                names.filter_map(|name| Some(name.to_str()?.strip_suffix(".json")?.to_owned())),
            );
            ids.sort();
            let warn =
                |id: &str, error: &io::Error| tracing::warn!("the profile {id}.json is left out: {error}");
            ids.iter().flat_map(|id| profiles.get(id).inspect_err(|error| warn(id, error))).collect()
        };
        tokio::task::spawn_blocking(list).await.unwrap_or_default()
    }
}

//! The agent profiles that the model `sandbox/<id>` names.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry, File};
use std::io::{self, Read};
use std::path::PathBuf;

use serde_json::{Map, Value};

const MAX_PROFILE_BYTES: u64 = 4 << 20;

/// A directory of `<id>.json` files. They are read at each use, so an edit needs no restart.
#[derive(Clone)]
pub struct Profiles(pub PathBuf);

impl Profiles {
    /// Reads one profile's file. Blocks.
    pub fn get(&self, id: &str) -> io::Result<Map<String, Value>> {
        let is_plain = |letter: char| letter.is_alphanumeric() || "._- ".contains(letter);
        if id.starts_with('.') || !id.chars().all(is_plain) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let text =
            io::read_to_string(File::open(self.0.join(format!("{id}.json")))?.take(MAX_PROFILE_BYTES + 1))?;
        if text.len() as u64 > MAX_PROFILE_BYTES {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_PROFILE_BYTES >> 20)));
        }
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(io::Error::other)
    }

    /// The profiles that can be read, by id.
    pub async fn list(&self) -> BTreeMap<String, Map<String, Value>> {
        let profiles = self.clone();
        let list = move || {
            let read = |entry: DirEntry| {
                let id = entry.file_name().to_str()?.strip_suffix(".json")?.to_owned();
                let warn = |error: &io::Error| tracing::warn!("the profile {id}.json is left out: {error}");
                let document = profiles.get(&id).inspect_err(warn).ok()?;
                Some((id, document))
            };
            fs::read_dir(&profiles.0).into_iter().flatten().flatten().filter_map(read).collect()
        };
        tokio::task::spawn_blocking(list).await.unwrap_or_default()
    }
}

//! Tells whether a restart would give the daemon other settings than it has.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::{Inputs, Secrets, Settings, env_file, text_file};
use crate::platform::Platform;

/// Beside the settings file, `cli-bridge install` makes credentials of these.
const CREDENTIALS: [&str; 2] = ["bearer", "env"];
const MOST_NAMES: usize = 8;

/// A hash of each value, by the name that a message gives it. Comments, order and layout leave no trace.
#[derive(Clone, Default)]
pub(super) struct Fingerprints(BTreeMap<String, u64>);

/// What the settings were read from, and what that held.
#[derive(Clone)]
pub struct Origin {
    pub(super) inputs: Arc<Inputs>,
    pub(super) fingerprints: Arc<Fingerprints>,
    pub(super) is_service: bool,
}

impl Origin {
    /// Reads the sources again, and says what has changed and what to do. Blocks.
    pub fn changes(&self) -> Option<String> {
        const CHANGED: &str = "the settings have changed since the start";
        let now = match Settings::from_sources(Arc::clone(&self.inputs), Secrets::Read) {
            Ok(settings) => settings.origin.fingerprints,
            Err(error) => return Some(format!("{CHANGED}, and a restart would refuse them: {error:#}")),
        };
        let (then, now) = (&self.fingerprints.0, &now.0);
        let changed = then.keys().chain(now.keys()).filter(|name| then.get(*name) != now.get(*name));
        let changed = BTreeSet::from_iter(changed.map(String::as_str));
        let more = (changed.len() > MOST_NAMES).then_some("and more");
        let names = Vec::from_iter(changed.into_iter().take(MOST_NAMES).chain(more)).join(", ");
        let fix = match self.is_service {
            false => "restart `cli-bridge serve`",
            true if Platform::current().is_declarative() => "restart cli-bridge.service",
            true => "run `cli-bridge install` again",
        };
        (!names.is_empty()).then(|| format!("{CHANGED} ({names}), and the old ones still hold; {fix}"))
    }
}

impl Fingerprints {
    /// `written` is the settings file with the variables and flags laid over it.
    pub fn of(written: &Value, settings: &Settings) -> Self {
        let mut all = Self::default();
        all.add_table("", written);
        for harness in &settings.harnesses {
            let own = harness.env.iter().filter(|(name, value)| settings.cli_env.get(*name) != Some(value));
            own.for_each(|(name, value)| all.add(format!("harnesses.{}.env.{name}", harness.name), value));
        }
        settings.cli_env.iter().for_each(|(name, value)| all.add(name.clone(), value));
        if let Some(bearer) = &settings.http.bearer {
            all.add("http.bearer".into(), &bearer.0);
        }
        let upstreams = &settings.upstreams;
        for upstream in upstreams.providers.iter().chain(&upstreams.sandbox).chain(&upstreams.images) {
            let key = upstream.key.as_ref().map(|key| &key.0);
            all.add(format!("the key or address of {}", upstream.name), (&upstream.base_url, key));
        }
        if let Some(file) = settings.file.as_ref().filter(|_| settings.units.are_in_use()) {
            CREDENTIALS.into_iter().for_each(|name| all.add_credential(file.with_file_name(name)));
        }
        all
    }

    fn add_table(&mut self, path: &str, value: &Value) {
        match value {
            Value::Object(table) => {
                table.iter().for_each(|(key, inner)| self.add_table(&format!("{path}{key}."), inner));
            }
            leaf => self.add(path.trim_end_matches('.').into(), leaf.to_string()),
        }
    }

    /// systemd's copy stays as it was at the start, so this looks at the original.
    fn add_credential(&mut self, original: PathBuf) {
        let Ok(metadata) = original.metadata() else { return };
        let content = match original.file_name() == Some(Path::new("env").as_os_str()) {
            true => env_file::read(&original).map(|env| format!("{env:?}")),
            false => text_file::read(&original).map(|text| text.trim().to_owned()),
        };
        // Of a file that only root can read, the time of its last write is all that can be seen.
        self.add(original.display().to_string(), content.map_err(|_| metadata.modified().ok()));
    }

    fn add(&mut self, name: String, value: impl Hash) {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        self.0.insert(name, hasher.finish());
    }
}

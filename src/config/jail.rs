//! The `jail` setting, at the top of the file and in each harness.

use std::path::PathBuf;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::paths::Paths;
use super::values::one_of;
use crate::model::JailMode;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Jail {
    /// For the owner's turns. If unset, it depends on whether a turn has a `cwd`.
    #[serde(deserialize_with = "one_of")]
    pub mode: Option<JailMode>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub ssh_agent: Option<bool>,
}

impl Jail {
    /// Adds these settings to the more general ones of `base`.
    pub(super) fn over(self, base: &Self) -> Self {
        Self {
            mode: self.mode.or(base.mode),
            read: [base.read.clone(), self.read].concat(),
            write: [base.write.clone(), self.write].concat(),
            ssh_agent: self.ssh_agent.or(base.ssh_agent),
        }
    }

    pub(super) fn with_full_paths(mut self, paths: &Paths) -> Self {
        self.read.iter_mut().chain(&mut self.write).for_each(|path| *path = paths.of_setting(path));
        self
    }
}

/// Deserialises the table, or `jail = "off"`, which is short for `jail.mode = "off"`.
pub(super) fn mode_or_table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Jail, D::Error> {
    let table = match Value::deserialize(deserializer)? {
        table if table.get("network").is_some() => {
            return Err(D::Error::custom(
                "the jail cannot limit the network; use a pool with a `pool.network`",
            ));
        }
        table @ Value::Object(_) => table,
        Value::String(mode) => json!({ "mode": mode }),
        other => json!({ "mode": other.to_string() }),
    };
    serde_path_to_error::deserialize(table).map_err(D::Error::custom)
}

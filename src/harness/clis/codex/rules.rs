//! Finds out whether Codex has command rules. Before [`FIRM_SANDBOX`](super::since::FIRM_SANDBOX), a command that a
//! rule allows leaves any sandbox. In every version it runs unasked, and nothing turns the rules off.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::harness::json::field_of_each;

/// One source of Codex's settings.
#[derive(Deserialize)]
pub struct Layer {
    name: Source,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    file: Option<PathBuf>,
    dot_codex_folder: Option<PathBuf>,
}

impl Layer {
    pub fn rules_dir(&self) -> Option<PathBuf> {
        let dir = self.name.dot_codex_folder.as_deref().or_else(|| self.name.file.as_deref()?.parent());
        Some(dir?.join("rules"))
    }
}

/// Where the user and a project keep their rules.
pub fn usual_dirs(homes: &[PathBuf], cwd: &Path) -> Vec<PathBuf> {
    let of_projects = cwd.ancestors().map(|dir| dir.join(".codex"));
    homes.iter().cloned().chain(of_projects).map(|dir| dir.join("rules")).collect()
}

/// Whether the answer to `fs/readDirectory` lists a file of rules. `None` if the answer cannot be read.
pub fn has_rules(listing: Option<&RawValue>) -> Option<bool> {
    let names = field_of_each::<String>(listing, "entries", "fileName")?;
    Some(names.iter().any(|name| name.ends_with(".rules")))
}

/// Whether the error says that the directory is missing, unreadable, or a file.
pub fn is_unlistable(error: &str) -> bool {
    ["(os error 2)", "(os error 13)", "(os error 20)"].iter().any(|cause| error.contains(cause))
}

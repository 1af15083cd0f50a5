//! Before [`since::FIRM_SANDBOX`](super::since::FIRM_SANDBOX), a command that a rule allows leaves any sandbox, and
//! nothing turns the rules off. So Codex is asked whether it has any.

use std::path::PathBuf;

use serde::Deserialize;

/// One source of its settings.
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

#[derive(Deserialize)]
pub struct Listing {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    file_name: String,
}

impl Layer {
    pub fn rules_dir(&self) -> Option<PathBuf> {
        let dir = self.name.dot_codex_folder.as_deref().or_else(|| self.name.file.as_deref()?.parent());
        Some(dir?.join("rules"))
    }
}

impl Listing {
    pub fn has_rules(&self) -> bool {
        self.entries.iter().any(|entry| entry.file_name.ends_with(".rules"))
    }
}

/// The directory is missing, closed to it, or a file.
pub fn is_unlistable(error: &str) -> bool {
    ["(os error 2)", "(os error 13)", "(os error 20)"].iter().any(|cause| error.contains(cause))
}

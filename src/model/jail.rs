//! How tightly a CLI is confined, and what a request can say about that.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// From the loosest to the tightest.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum JailMode {
    /// Variables are often switched off with these other words.
    #[serde(alias = "0", alias = "false", alias = "no")]
    Off,
    /// Reads what the account can, except secrets, and writes only to its directory.
    WriteJail,
    /// Reads only installed software and its directory.
    FsJail,
}

/// The least confinement that a conversation asks for. The settings may give it more.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JailRequest {
    pub mode: JailMode,
    /// The only part of `cwd` that may be written. A relative path starts at `cwd`.
    pub root: Option<PathBuf>,
}

impl JailRequest {
    /// A later turn cannot lower the mode that an `earlier` one asked for, or drop its root. It may name another.
    pub(super) fn after(self, earlier: Self) -> Self {
        Self { mode: self.mode.max(earlier.mode), root: self.root.or(earlier.root) }
    }
}

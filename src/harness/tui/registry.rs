//! Which parser serves which CLI, at which version.

use std::path::Path;

use super::{Invocation, Start, claude, codex, gemini, generic};
use crate::harness::Version;

type Starter = fn(&Start<'_>) -> Result<Invocation, String>;

/// The parsers of one CLI.
pub struct Family {
    pub name: &'static str,
    program: &'static str,
    /// Newest first, each with the oldest version that it serves.
    parsers: &'static [(Version, Starter)],
}

const ANY: Version = Version(0, 0, 0);

const FAMILIES: &[Family] = &[
    Family {
        name: "claude-code",
        program: "claude",
        parsers: &[(Version(2, 1, 152), claude::start), (ANY, claude::start_without_display_hook)],
    },
    Family { name: "codex", program: "codex", parsers: &[(ANY, codex::start)] },
    Family { name: "gemini", program: "gemini", parsers: &[(ANY, gemini::start)] },
    GENERIC,
];

const GENERIC: Family = Family { name: "generic", program: "", parsers: &[(ANY, generic::start)] };

impl Family {
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let is_meant = |family: &&Self| [family.name, family.program].contains(&name.to_lowercase().as_str());
        FAMILIES.iter().find(is_meant).ok_or_else(|| format!("unknown parser: {name}"))
    }

    pub fn for_program(program: &str) -> &'static Self {
        let name = Path::new(program).file_name().unwrap_or_default();
        FAMILIES.iter().find(|family| name == family.program || name == family.name).unwrap_or(&GENERIC)
    }

    /// Asking a CLI for its version can take seconds, so it is done only where there is a choice.
    pub fn needs_version(&self) -> bool {
        self.parsers.len() > 1
    }

    /// A version that is not known counts as the newest.
    pub fn start(&self, version: Option<Version>, start: &Start<'_>) -> Result<Invocation, String> {
        let serving =
            self.parsers.iter().find(|(oldest, _)| version.is_none_or(|version| version >= *oldest));
        serving.ok_or_else(|| format!("no {} parser serves this version", self.name))?.1(start)
    }
}

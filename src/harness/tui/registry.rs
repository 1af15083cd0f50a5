//! Which parser serves which CLI, and from which version.

use std::path::Path;

use super::{Invocation, Start, claude, codex, gemini, generic};
use crate::harness::{self, Version};

type Starter = fn(&Start<'_>) -> Result<Invocation, String>;

/// The parser of one CLI.
pub struct Family {
    pub name: &'static str,
    program: &'static str,
    /// With none, the CLI is not asked for its version.
    oldest: Option<Version>,
    start: Starter,
}

const FAMILIES: &[Family] = &[
    Family {
        name: "claude-code",
        program: "claude",
        oldest: harness::claude::DESCRIPTION.oldest,
        start: claude::start,
    },
    Family {
        name: "codex",
        program: "codex",
        oldest: harness::codex::DESCRIPTION.oldest,
        start: codex::start,
    },
    // It takes seconds to tell its version, and all that are served start alike.
    Family { name: "gemini", program: "gemini", oldest: None, start: gemini::start },
    GENERIC,
];

const GENERIC: Family = Family { name: "generic", program: "", oldest: None, start: generic::start };

impl Family {
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let is_meant = |family: &&Self| [family.name, family.program].contains(&name.to_lowercase().as_str());
        FAMILIES.iter().find(is_meant).ok_or_else(|| format!("unknown parser: {name}"))
    }

    pub fn for_program(program: &str) -> &'static Self {
        let name = Path::new(program).file_name().unwrap_or_default();
        FAMILIES.iter().find(|family| name == family.program || name == family.name).unwrap_or(&GENERIC)
    }

    pub fn needs_version(&self) -> bool {
        self.oldest.is_some()
    }

    pub fn start(&self, start: &Start<'_>) -> Result<Invocation, String> {
        match start.version.zip(self.oldest) {
            Some((version, oldest)) if version < oldest => Err(format!(
                "`{}` is version {version}, and the bridge needs {oldest} or later; upgrade it",
                self.program
            )),
            _ => (self.start)(start),
        }
    }
}

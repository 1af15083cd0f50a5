//! Which parser serves which CLI, and from which version.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::invocation::{Invocation, StartContext};
use super::{claude, codex, gemini, generic};
use crate::harness::{self, Version};

pub struct ParserKind {
    pub name: &'static str,
    program: &'static str,
    /// The oldest supported version. With `None`, the CLI is not asked for its version.
    pub oldest: Option<Version>,
    start: fn(&StartContext<'_>) -> Result<Invocation>,
}

const KINDS: &[ParserKind] = &[
    ParserKind {
        name: "claude-code",
        program: "claude",
        oldest: harness::claude::DESCRIPTION.oldest,
        start: claude::start,
    },
    ParserKind {
        name: "codex",
        program: "codex",
        oldest: harness::codex::DESCRIPTION.oldest,
        start: codex::start,
    },
    // Gemini takes seconds to print its version, and all supported versions start alike.
    ParserKind { name: "gemini", program: "gemini", oldest: None, start: gemini::start },
    GENERIC,
];

const GENERIC: ParserKind = ParserKind { name: "generic", program: "", oldest: None, start: generic::start };

impl ParserKind {
    pub fn named(name: &str) -> Result<&'static Self> {
        let matches = |kind: &&Self| [kind.name, kind.program].contains(&name.to_lowercase().as_str());
        KINDS.iter().find(matches).with_context(|| format!("unknown parser: {name}"))
    }

    pub fn for_program(program: &str) -> &'static Self {
        let name = Path::new(program).file_name().unwrap_or_default();
        KINDS.iter().find(|kind| name == kind.program || name == kind.name).unwrap_or(&GENERIC)
    }

    /// The key that stops a turn, for a host that is too old to choose one.
    pub fn interrupt_key(&self) -> &'static str {
        if self.name == GENERIC.name { "C-c" } else { "Escape" }
    }

    pub fn start(&self, context: &StartContext<'_>) -> Result<Invocation> {
        let program = self.program;
        match context.version.zip(self.oldest) {
            Some((version, oldest)) if version < oldest => {
                bail!("`{program}` is version {version}, and the bridge needs {oldest} or later; upgrade it")
            }
            _ => (self.start)(context),
        }
    }
}

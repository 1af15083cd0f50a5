//! One short description for each kind of harness.

use super::{Protocol, claude, tui};
use crate::config::{Env, Kind};

pub struct Description {
    pub protocol: Protocol,
    /// What runs unless the settings give a `command`.
    pub program: Program,
    pub models: &'static [&'static str],
    /// How to install it, in a form that follows "run".
    pub install: Option<&'static str>,
    /// Arguments that print its version. Without them, being installed counts as ready.
    pub version_args: Option<&'static [&'static str]>,
    pub login: Option<Login>,
    /// Whether tools can be taken away, so that lower permissions hold whatever the CLI's own settings say.
    pub removes_tools: bool,
    pub images: Images,
    pub needs_tmux: bool,
    /// Set for a diagnostic, which does not count towards the bridge's health.
    pub diagnostic_note: Option<&'static str>,
}

pub enum Program {
    OnPath(&'static str),
    /// A subcommand of the bridge itself.
    BuiltIn(&'static str),
    /// The settings must give one.
    Configured,
}

/// Which images a CLI can be given.
#[derive(Clone, Copy)]
pub enum Images {
    None,
    Inline,
    InlineAndByUrl,
}

pub struct Login {
    pub status_args: &'static [&'static str],
    /// Reads the output of `status_args`: the method in use, `None` if logged out, or `Err` if unreadable.
    pub read_status: fn(&str) -> Result<Option<String>, serde_json::Error>,
    /// The shell command that logs in the CLI that `program` and this environment start.
    pub command: fn(program: &str, env: &Env) -> String,
}

const ACP: Description = Description {
    protocol: Protocol::Acp,
    program: Program::Configured,
    models: &[],
    install: None,
    version_args: None,
    login: None,
    removes_tools: false,
    images: Images::Inline,
    needs_tmux: false,
    diagnostic_note: None,
};

const ECHO: Description = Description {
    protocol: Protocol::Echo,
    program: Program::BuiltIn("echo-agent"),
    models: &["fast", "slow"],
    removes_tools: true,
    images: Images::InlineAndByUrl,
    diagnostic_note: Some("a diagnostic that repeats the last user message; it needs no account"),
    ..ACP
};

pub fn of(kind: Kind) -> &'static Description {
    match kind {
        Kind::Claude => &claude::DESCRIPTION,
        Kind::ClaudeTui => &tui::DESCRIPTION,
        Kind::Acp => &ACP,
        Kind::Echo => &ECHO,
    }
}

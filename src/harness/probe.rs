//! Questions that a CLI answers about itself, with no call of a model.

use serde_json::Value;

use super::Version;
use super::launch::StartupFn;

/// One run of a CLI.
pub struct Probe {
    /// Starts it as for a turn, with `args` added. A CLI that fails such a probe is not ready.
    pub as_for_a_turn: Option<StartupFn>,
    pub args: &'static [&'static str],
    /// An older CLI is not asked.
    pub since: Option<Version>,
    /// The first lines of its input, which stays open if there are any.
    pub input: fn() -> Vec<Value>,
    /// In place of its standard output.
    pub reads_stderr: bool,
    /// Takes each line of its output.
    pub read: fn(&str, &mut Findings) -> Next,
}

pub enum Next {
    More,
    Send(Value),
    /// A probe with input must come to this. Any other may end by itself, and succeed.
    Enough,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Findings {
    /// The empty directory that the probes run in.
    pub dir: String,
    /// As the CLI prints it.
    pub version: Option<String>,
    pub login: Login,
    pub models: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Login {
    #[default]
    Unknown,
    Missing,
    /// With its method, if the CLI says. Only a turn shows whether it works.
    Present(Option<String>),
}

impl Findings {
    pub fn version_number(&self) -> Option<Version> {
        Version::find_in(self.version.as_deref()?)
    }
}

impl Probe {
    /// A launcher may print lines of its own first.
    pub const VERSION: Self = Self::command(&["--version"], |line, findings| {
        if findings.version.is_none() || Version::find_in(line).is_some() {
            findings.version = Some(line.trim().to_owned());
        }
        Next::More
    });

    pub const fn command(args: &'static [&'static str], read: fn(&str, &mut Findings) -> Next) -> Self {
        Self { as_for_a_turn: None, args, since: None, input: Vec::new, reads_stderr: false, read }
    }

    pub const fn turn(
        startup: StartupFn,
        input: fn() -> Vec<Value>,
        read: fn(&str, &mut Findings) -> Next,
    ) -> Self {
        Self { as_for_a_turn: Some(startup), input, ..Self::command(&[], read) }
    }
}

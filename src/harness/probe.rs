//! Probes: short runs of a CLI that find its version, login and models without calling a model.

use serde_json::Value;

use super::Version;
use super::launch::StartupFn;

pub struct Probe {
    /// If set, the CLI starts as for a turn, with `args` added. A CLI that fails such a probe is not ready.
    pub as_for_a_turn: Option<StartupFn>,
    pub args: &'static [&'static str],
    /// The probe is skipped on older versions.
    pub since: Option<Version>,
    /// The first lines of standard input, which stays open if there are any.
    pub input: fn() -> Vec<Value>,
    /// Whether `read` gets standard error instead of standard output.
    pub reads_stderr: bool,
    /// Takes each line of the CLI's output.
    pub read: fn(&str, &mut ProbeResult) -> ProbeStep,
}

pub enum ProbeStep {
    Continue,
    Send(Value),
    /// A probe with input succeeds only by reaching this. Any other also succeeds if the CLI exits cleanly.
    Done,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProbeResult {
    /// The empty directory that the probes run in.
    pub dir: String,
    /// The line in which the CLI printed its version.
    pub version: Option<String>,
    pub login: Login,
    pub models: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Login {
    #[default]
    Unknown,
    Missing,
    /// Holds the login method, if the CLI names one. Only a turn shows whether the login works.
    Present(Option<String>),
}

impl ProbeResult {
    pub fn version_number(&self) -> Option<Version> {
        Version::find_in(self.version.as_deref()?)
    }
}

impl Probe {
    /// A launcher may print lines of its own first.
    pub const VERSION: Self = Self::command(&["--version"], |line, result| {
        if result.version.is_none() || Version::find_in(line).is_some() {
            result.version = Some(line.trim().to_owned());
        }
        ProbeStep::Continue
    });

    pub const fn command(
        args: &'static [&'static str],
        read: fn(&str, &mut ProbeResult) -> ProbeStep,
    ) -> Self {
        Self { as_for_a_turn: None, args, since: None, input: Vec::new, reads_stderr: false, read }
    }

    pub const fn turn(
        startup: StartupFn,
        input: fn() -> Vec<Value>,
        read: fn(&str, &mut ProbeResult) -> ProbeStep,
    ) -> Self {
        Self { as_for_a_turn: Some(startup), input, ..Self::command(&[], read) }
    }
}

//! Questions that a CLI answers about itself, with no call of a model.

use serde_json::Value;

/// One run of a CLI.
pub struct Probe {
    pub args: &'static [&'static str],
    /// Used where the harness's environment is silent.
    pub default_env: &'static [(&'static str, &'static str)],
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
    /// A probe that never says so must end by itself, and succeed.
    Enough,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Findings {
    /// The empty directory that the probes run in.
    pub dir: String,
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

impl Probe {
    pub const VERSION: Self = Self::command(&["--version"], |line, findings| {
        findings.version.get_or_insert(line.trim().to_owned());
        Next::More
    });

    pub const fn command(args: &'static [&'static str], read: fn(&str, &mut Findings) -> Next) -> Self {
        Self { args, default_env: &[], input: Vec::new, reads_stderr: false, read }
    }
}

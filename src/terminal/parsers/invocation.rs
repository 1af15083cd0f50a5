//! How a CLI is started: each parser's `start` turns a [`StartContext`] into an [`Invocation`].

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::parser::{FileSystem, Parser};
use crate::config::Env;
use crate::harness::Version;
use crate::model::Permissions;

/// What to run in a terminal.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spec {
    /// The name that `cli-bridge attach` takes.
    pub name: String,
    pub parser: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Env,
    /// The variables that the client set itself. A dialog that asks whether to use one is accepted.
    pub chosen_variables: Vec<String>,
    pub cwd: PathBuf,
    /// Whether `cwd` is a scratch directory, to be made if it is missing.
    pub make_cwd: bool,
    /// The CLI's session to continue.
    pub resume: Option<String>,
    /// For the generic parser: a regular expression for the program's prompt.
    pub prompt_pattern: Option<String>,
    /// Set when nobody is there to answer a dialog.
    pub unattended: Option<Unattended>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Unattended {
    pub permissions: Permissions,
    pub system: Option<String>,
    /// In a plain chat, `system` is the whole system prompt, and none of the user's own files load.
    #[serde(default)]
    pub is_plain_chat: bool,
}

pub struct StartContext<'a> {
    pub spec: &'a Spec,
    /// The CLI's version, if known.
    pub version: Option<Version>,
    /// The directory for [`Invocation::files`].
    pub dir: &'a Path,
    /// A shell command that hands its input to [`Parser::on_hook`].
    pub hook_command: &'a str,
    pub files: &'a dyn FileSystem,
}

pub struct Invocation {
    pub parser: Box<dyn Parser>,
    /// The arguments that follow [`Spec::command`].
    pub args: Vec<String>,
    /// Whether [`Spec::resume`] is used. The client's own arguments may choose another session.
    pub resumes: bool,
    /// Files to write before the CLI starts.
    pub files: Vec<(PathBuf, String)>,
}

impl Spec {
    /// Whether the client gave one of these options, as `--name` or `--name=value`.
    pub(super) fn has_option(&self, names: &[&str]) -> bool {
        self.args.iter().any(|arg| names.contains(&arg.split('=').next().unwrap_or_default()))
    }
}

//! From what a turn needs to the process that serves it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Driver, ProjectCode, Toolbox, Version, describe};
use crate::config::{Env, Kind};
use crate::platform::{Platform, Software};
use crate::turn::{Failure, Turn};

/// What is fixed when a CLI starts. A turn that needs another launch needs another process.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub kind: Kind,
    pub command: Vec<String>,
    /// Of the CLI that `command` starts, if it says.
    #[serde(default)]
    pub version: Option<Version>,
    pub env: Env,
    pub cwd: PathBuf,
    pub tools: Toolbox,
    /// The session's name, or else the run's id.
    pub name: String,
    /// No later turn will resume its session.
    pub is_one_off: bool,
    /// It has no tools of its own and no chosen directory, so its model is to get only what the client sent.
    #[serde(default)]
    pub is_plain_chat: bool,
}

/// What a process starts from.
pub struct Start<'a> {
    pub launch: &'a Launch,
    /// The CLI's session to continue.
    pub resume: Option<&'a str>,
    /// Its first turn.
    pub turn: &'a Turn,
    /// Private to this process, for [`Startup::files`].
    pub dir: &'a Path,
    /// The command of an MCP server whose lines the driver reads and writes.
    pub relay: &'a [String],
}

pub(super) type StartupFn = fn(&Start<'_>) -> Result<Startup, Failure>;

/// A CLI process to start, and the driver for it.
pub struct Startup {
    /// Added to the launch's command.
    pub args: Vec<String>,
    /// Beats the launch's environment.
    pub env: Env,
    /// Where the process starts, in place of the launch's directory.
    pub cwd: Option<PathBuf>,
    /// Files and directories that it would read, and must not. Where they cannot be hidden, the turn is refused.
    pub hidden_files: Vec<PathBuf>,
    /// The same, for what does not call for a refusal.
    pub hidden_if_possible: Vec<PathBuf>,
    /// With any of these, the turn is refused.
    pub obstacles: Vec<Obstacle>,
    /// To be written first.
    pub files: Vec<(PathBuf, String)>,
    /// Then the process to start is a relay to a terminal, and the driver tells it what to run there.
    pub is_in_terminal: bool,
    pub driver: Box<dyn Driver>,
}

/// Something of the user's that would make a CLI ignore a limit.
pub struct Obstacle {
    pub sign: Sign,
    pub why: String,
}

pub enum Sign {
    /// A directory has a file with this extension.
    Extension(PathBuf, &'static str),
    /// A file has a line of this kind.
    Line(PathBuf, fn(&str) -> bool),
}

impl Launch {
    /// Whether one process can serve for both. Its name is only a label, and a process keeps the version that it has.
    pub fn is_like(&self, other: &Self) -> bool {
        let Self { kind, command, version: _, env, cwd, tools, name: _, is_one_off, is_plain_chat } = self;
        (kind, command, env, cwd, tools)
            == (&other.kind, &other.command, &other.env, &other.cwd, &other.tools)
            && (*is_one_off, *is_plain_chat) == (other.is_one_off, other.is_plain_chat)
    }

    /// Whether its CLI lacks what came in this version.
    pub(super) fn is_before(&self, version: Version) -> bool {
        version.is_after(self.version)
    }

    /// What its CLI would run from a project, although its tools are limited.
    pub fn project_code(&self) -> &'static [ProjectCode] {
        if self.tools.is_limited() { (describe(self.kind).project_code)(self) } else { &[] }
    }
}

impl Start<'_> {
    pub fn startup(&self) -> Result<Startup, Failure> {
        (describe(self.launch.kind).startup)(self)
    }
}

impl Startup {
    pub(super) fn new(args: &[&str], driver: impl Driver + 'static) -> Self {
        Self {
            args: args.iter().map(ToString::to_string).collect(),
            env: Env::new(),
            cwd: None,
            hidden_files: Vec::new(),
            hidden_if_possible: Vec::new(),
            obstacles: Vec::new(),
            files: Vec::new(),
            is_in_terminal: false,
            driver: Box::new(driver),
        }
    }

    /// Why a turn is refused that would load one of [`Self::hidden_files`].
    pub fn cannot_hide(file: &Path) -> String {
        let (file, fix) = (file.display(), Platform::current().install_fix(Software::Bubblewrap));
        format!(
            "it would load {file}, which a plain chat must not. The bridge hides that with bubblewrap, but not in \
             a pool. Without bubblewrap, {fix}. In a pool, set `pool.login = \"per-slot\"`. Or set the harness's \
             `builtin_tools = true`, to get an agent"
        )
    }

    pub fn whole_env(&self, launch: &Launch) -> Env {
        describe(launch.kind)
            .with_default_env(launch.env.clone())
            .into_iter()
            .chain(self.env.clone())
            .collect()
    }

    /// Returns its path. A file keeps a prompt or a secret out of the arguments, which every user can read.
    pub(super) fn add_file(&mut self, start: &Start<'_>, name: &str, text: impl ToString) -> String {
        let path = start.dir.join(name);
        self.files.push((path.clone(), text.to_string()));
        path.display().to_string()
    }

    pub(super) fn set(&mut self, variable: &str, value: impl ToString) {
        self.env.insert(variable.to_owned(), value.to_string());
    }
}

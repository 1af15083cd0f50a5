//! CLIs in their interactive form, with no I/O.
//!
//! A [`Parser`] knows one CLI: how to start it, what its screen shows, and what its hooks and transcript
//! mean. The [`Tracker`] knows what a turn is, and is the same for all of them.

mod claude;
mod codex;
mod dialog;
mod driver;
mod gemini;
mod generic;
mod registry;
mod screen;
#[cfg(test)]
mod tests;
mod text;
mod tracker;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use driver::DESCRIPTION;
pub use generic::prompt_pattern;
pub use registry::Family;
pub use screen::Screen;
pub use tracker::{Action, Pace, Tracker};

use super::Version;
use crate::config::Env;
use crate::turn::terminal::{Ending, Question, Tokens};
use crate::turn::{Event, Permissions};

/// What to run in a terminal.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spec {
    /// What `cli-bridge attach` knows it by.
    pub name: String,
    pub parser: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Env,
    /// The variables that the client itself set, and so need not be asked about.
    pub chosen_variables: Vec<String>,
    pub cwd: PathBuf,
    /// Whether `cwd` is a scratch directory, to be made if it is missing.
    pub make_cwd: bool,
    /// The CLI's session to continue.
    pub resume: Option<String>,
    /// For the generic parser: what the program's prompt looks like.
    pub prompt_pattern: Option<String>,
    /// Set when nobody is there to answer a dialog.
    pub unattended: Option<Unattended>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Unattended {
    pub permissions: Permissions,
    pub system: Option<String>,
    /// Then `system` is its whole system prompt, and nothing of the user's own loads.
    #[serde(default)]
    pub is_plain_chat: bool,
}

/// What a parser starts from.
pub struct Start<'a> {
    pub spec: &'a Spec,
    /// The CLI's, if it was asked and said.
    pub version: Option<Version>,
    /// Where the invocation's files will be.
    pub dir: &'a Path,
    /// A shell command that hands its input to [`Parser::on_hook`].
    pub hook_command: &'a str,
    pub files: &'a dyn Files,
}

pub struct Invocation {
    pub parser: Box<dyn Parser>,
    /// All that follows the spec's command.
    pub args: Vec<String>,
    /// Whether the spec's session is continued. The client's own arguments may say otherwise.
    pub resumes: bool,
    /// To be written first.
    pub files: Vec<(PathBuf, String)>,
}

/// The file system as the CLI sees it. A path may be relative, or start with `~`.
pub trait Files {
    fn read(&self, path: &str) -> std::io::Result<String>;
    fn exists(&self, path: &str) -> bool;
    /// The paths under the working directory, unless there are too many to list.
    fn all(&self) -> Option<Vec<String>>;
}

/// What is particular to one CLI. With only the first three methods, turns are read from the screen.
pub trait Parser {
    /// `still` is how long the screen has been like this.
    fn view(&mut self, screen: &Screen, still: Duration) -> View;

    /// The latest reply as it is drawn. `before` is the screen from before the turn.
    fn reply_on(&self, screen: &Screen, before: &Screen) -> String;

    /// What to put in the input box so that the model gets `text`, and the CLI takes none of it as an order.
    fn prepare(&mut self, text: &str, files: &dyn Files) -> String;

    fn route(&self) -> Route {
        Route::Paste { clear_key: None }
    }

    /// For a start-up dialog that the client has in effect answered: how the right option's label starts.
    fn consent(&self, _: &Question) -> Option<&'static str> {
        None
    }

    /// Whether a dialog that shows now may be one that a hook is about to answer.
    fn may_answer_by_hook(&self) -> bool {
        false
    }

    /// `is_lost` means that a turn is under way and the transcript being read has nothing of it.
    fn transcript(&self, _is_lost: bool) -> Whereabouts {
        Whereabouts::Unknown
    }

    /// Given the first line of a transcript that was searched for: its session, if it can be this CLI's.
    fn session_of(&self, _first_line: &[u8]) -> Option<String> {
        None
    }

    /// Takes each new line of the transcript. What a parser does not understand, it skips.
    fn on_record(&mut self, _line: &[u8], _: &mut Vec<Signal>) {}

    /// Returns what the hook should print.
    fn on_hook(&mut self, _payload: &[u8], _: &mut Vec<Signal>) -> String {
        String::new()
    }

    /// Whether its hooks give [`Signal::Preview`]s, so that none are needed from the screen.
    fn has_previews(&self) -> bool {
        false
    }

    /// A file in which the CLI says what it is doing. It comes back as [`Screen::status`].
    fn status_file(&self, _pid: u32) -> Option<PathBuf> {
        None
    }

    /// What the screen says of a turn that failed, where the transcript does not say why.
    fn error_on(&self, _: &Screen) -> Option<String> {
        None
    }

    fn on_turn_ended(&mut self) {}
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct View {
    pub activity: Activity,
    /// Whether there is text in the input box.
    pub has_draft: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Activity {
    /// Starting, redrawing, or showing something new to the parser.
    #[default]
    Unknown,
    Idle,
    /// Idle, and the screen alone proves that the turn is over.
    AtPrompt,
    Busy,
    Dialog(Question),
}

/// How text gets into the CLI.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Ctrl-G, with the bridge as the editor. This replaces any draft.
    Editor,
    /// Into an input box, which `clear_key` empties.
    Paste { clear_key: Option<ClearKey> },
    /// To a program that reads lines and whose output scrolls.
    Line,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClearKey {
    pub name: &'static str,
    /// Whether one press on an empty box can make the CLI exit.
    pub may_exit: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Whereabouts {
    Unknown,
    At(PathBuf),
    /// A file that the CLI holds open, whose name starts like this.
    HeldOpen(&'static str),
    /// A file in `root/*/subdirectory`: the only one that holds `text`, or else one whose name ends in `suffix`.
    Among {
        root: PathBuf,
        subdirectory: &'static str,
        text: Option<String>,
        suffix: Option<String>,
    },
}

/// What a hook or a transcript says.
#[derive(Debug)]
pub enum Signal {
    Session(String),
    /// The CLI took a prompt, which may have to wait for the turn under way.
    Submitted(String),
    /// The transcript has reached this prompt.
    Prompt(String),
    /// The next block of text as far as it is known.
    Preview(String),
    /// A whole block of text, or a tool's call or result.
    Event(Event),
    /// One call of the model. A repeat of the last id replaces it.
    Call {
        id: String,
        tokens: Tokens,
    },
    ContextLeft(u8),
    /// The turn ends like this, if no event follows and the CLI stays idle for so long.
    Closing(Ending, Duration),
    Ended(Ending),
}

impl Start<'_> {
    /// A version that is not known counts as the newest.
    fn is_before(&self, first: Version) -> bool {
        first.is_after(self.version)
    }
}

impl View {
    fn of(activity: Activity) -> Self {
        Self { activity, has_draft: false }
    }
}

impl Spec {
    /// Whether the client gave one of these options, as `--name` or `--name=value`.
    fn has_option(&self, names: &[&str]) -> bool {
        self.args.iter().any(|arg| names.contains(&arg.split('=').next().unwrap_or_default()))
    }
}

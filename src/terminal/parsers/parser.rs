//! The trait that each CLI's parser implements, and the types in its methods.

use std::path::PathBuf;
use std::time::Duration;

use super::screen::Screen;
use crate::model::Event;
use crate::terminal::protocol::{Ending, Question, Tokens};

/// What is particular to one CLI. With only the first three methods, turns are read from the screen.
pub trait Parser {
    /// `still` is how long the screen has been unchanged.
    fn parse_screen(&mut self, screen: &Screen, still: Duration) -> ParsedScreen;

    /// The latest reply as it is drawn. `before` is the screen from before the turn.
    fn reply_text(&self, screen: &Screen, before: &Screen) -> String;

    /// What to put in the input box so that the model gets `text`, and the CLI takes none of it as a command.
    fn escape_prompt(&mut self, text: &str, files: &dyn FileSystem) -> String;

    fn input_method(&self) -> InputMethod {
        InputMethod::Paste { clear_key: None }
    }

    /// The key that stops a turn, once `tries` earlier presses have not.
    fn interrupt_key(&self, _tries: u32) -> &'static str {
        "Escape"
    }

    /// For a start-up dialog that the client's `create` has in effect answered: how the right option's label starts.
    fn auto_answer(&self, _: &Question) -> Option<&'static str> {
        None
    }

    /// Whether a dialog that shows now may be one that a hook is about to answer.
    fn may_answer_by_hook(&self) -> bool {
        false
    }

    /// `is_lost` means that a turn is under way, and the transcript being read has no record of it.
    fn transcript(&self, _is_lost: bool) -> TranscriptLocation {
        TranscriptLocation::Unknown
    }

    /// The session id in the first line of a file that a search found, if the file can be this CLI's transcript.
    fn session_of(&self, _first_line: &[u8]) -> Option<String> {
        None
    }

    /// Takes each new line of the transcript, and skips any that it does not understand.
    fn on_record(&mut self, _line: &[u8], _: &mut Vec<Update>) {}

    /// Returns what the hook should print.
    fn on_hook(&mut self, _payload: &[u8], _: &mut Vec<Update>) -> &'static str {
        ""
    }

    /// Whether hooks give [`Update::Preview`]s, so that none are needed from the screen.
    fn has_previews(&self) -> bool {
        false
    }

    /// A file in which the CLI says what it is doing. Its text arrives as [`Screen::status`].
    fn status_file(&self, _pid: u32) -> Option<PathBuf> {
        None
    }

    /// The error that the screen shows for a failed turn, for a CLI whose transcript leaves it out.
    fn error_text(&self, _: &Screen) -> Option<String> {
        None
    }

    fn on_turn_ended(&mut self) {}
}

/// The file system as the CLI sees it. A path may be relative, or start with `~`.
pub trait FileSystem {
    fn read(&self, path: &str) -> std::io::Result<String>;
    fn exists(&self, path: &str) -> bool;
    /// The paths under the working directory, unless there are too many to list.
    fn list(&self) -> Option<Vec<String>>;
}

#[derive(Default)]
pub struct ParsedScreen {
    pub activity: Activity,
    /// Whether there is text in the input box.
    pub has_draft: bool,
}

impl From<Activity> for ParsedScreen {
    fn from(activity: Activity) -> Self {
        Self { activity, has_draft: false }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Activity {
    /// Starting, redrawing, or showing something that the parser does not know.
    #[default]
    Unknown,
    Idle,
    /// Idle, and the screen alone proves that the turn is over.
    AtPrompt,
    Busy,
    Dialog(Question),
}

/// How text gets into the CLI.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputMethod {
    /// Ctrl-G, with the bridge as the editor. This replaces any draft.
    Editor,
    /// A paste into an input box, which `clear_key` empties.
    Paste { clear_key: Option<ClearKey> },
    /// A paste and Enter, for a program that reads lines and whose output scrolls.
    Line,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ClearKey {
    pub name: &'static str,
    /// Whether one press on an empty box can make the CLI exit.
    pub may_exit: bool,
}

pub enum TranscriptLocation {
    Unknown,
    At(PathBuf),
    /// A file that the CLI holds open, whose name has this prefix.
    HeldOpen(&'static str),
    /// A file in `root/*/subdirectory`: the only one that holds `text`, or else one whose name ends in `suffix`.
    Search {
        root: PathBuf,
        subdirectory: &'static str,
        text: Option<String>,
        suffix: Option<String>,
    },
}

/// What a parser has learnt from a hook or a line of the transcript.
pub enum Update {
    Session(String),
    /// The CLI took a prompt, which may have to wait for the turn under way.
    Submitted(String),
    /// The transcript has reached this prompt.
    Prompt(String),
    /// The next block of text, as far as it is known.
    Preview(String),
    /// A whole block of text, or a tool's call or result.
    Event(Event),
    /// One call of the model. A call with the same id as the last replaces it.
    ModelCall {
        id: String,
        tokens: Tokens,
    },
    ContextLeft(u8),
    /// The turn ends like this, if no event follows and the CLI stays idle for this long.
    EndsIfIdle(Ending, Duration),
    Ended(Ending),
}

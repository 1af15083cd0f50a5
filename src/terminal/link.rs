//! The messages between a terminal's host and its owner, which is the daemon or a relay: one JSON object a line.
//!
//! This is a released format: see [`crate::supervise::link`] for the rules. On every link the host sends [`Hello`], and
//! then every [`Numbered`] report that it still has. It drops reports only between turns, once they are acknowledged.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::protocol::{ContextLeft, Ending, Question, State, Tokens};
use super::tmux::TmuxError;
use crate::model::{Event, FailureKind};

pub const VERSION: u32 = 1;

/// What a host lists in its greeting. `AnswerTo` has no entry: [`NumberedQuestion::number`] shows whether it is read.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    /// The host reads [`Request::Cancel`].
    Cancel,
}

/// The host's state when a link opens.
#[derive(Default, Serialize, Deserialize)]
pub struct Hello {
    /// A request with a higher number never arrived.
    pub last_request: u64,
    pub last_report: u64,
    /// The host's process id, which is also the CLI's process group.
    pub host: i32,
    pub tmux_server: i32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Numbered upwards, carried out in order, and each answered by a [`Report::Reply`].
    Request(u64, Request),
    /// The reports up to this number are stored.
    Acknowledge(u64),
    Quit,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// A prompt, which is answered once it is typed or queued. Unless refused, it then gets one [`Report::Ended`].
    Send(String),
    Input(String),
    Keys(Vec<String>),
    /// For an older host, whose questions have no number.
    Answer(u32),
    /// Refused unless the question of this number is the one that waits.
    AnswerTo {
        question: u64,
        digit: u32,
    },
    /// Answered with the screen.
    Dump,
    /// Interrupts the open turn, and ends the sends that are queued behind it. Answered after their ends.
    Cancel,
}

/// The text is the screen for [`Request::Dump`], and is otherwise empty.
pub type RequestResult = Result<String, RequestError>;

/// Why a host or its owner refused a request. Only the message crosses the link, so a host's error arrives as `Other`.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum RequestError {
    #[error("session is in dialog state, use keystroke command")]
    InDialog,
    #[error("send failed: content is blank")]
    BlankContent,
    #[error("send failed: {sends} sends or {mib} MiB are already waiting")]
    QueueFull { sends: usize, mib: usize },
    #[error("no dialog is waiting on this session")]
    NoDialog,
    #[error("the dialog changed before it was answered")]
    DialogChanged,
    #[error("stale answer: its question is no longer the one that waits")]
    Stale,
    #[error(
        "stale answer: it may be for an earlier question; check the one that waits with `dump`, and send its question_id"
    )]
    MaybeStale,
    #[error("invalid answer digit: {0}")]
    InvalidDigit(u32),
    #[error("the CLI did not take it; `dump` shows its screen")]
    NotTaken,
    #[error("the CLI has not stopped its turn; `dump` shows its screen, and `kill` ends it")]
    NotStopped,
    /// Also an error of tmux, or how the CLI ended.
    #[error("{0}")]
    Other(String),
}

impl From<String> for RequestError {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

impl From<TmuxError> for RequestError {
    fn from(error: TmuxError) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<RequestError> for String {
    fn from(error: RequestError) -> Self {
        error.to_string()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Numbered(pub u64, pub Report);

impl Numbered {
    pub fn is_preview(&self) -> bool {
        matches!(self.1, Report::Preview { .. })
    }

    /// What stands in for a newer host's report that this release cannot read. The daemon waits for each report's
    /// number, each request's reply and each turn's end, so those are kept.
    pub fn substitute(line: &str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum PartialReport {
            Reply(u64, IgnoredAny),
            Ended { send: Option<u64> },
        }

        let (number, IgnoredAny) = serde_json::from_str(line).ok()?;
        let why = "the terminal's host is from a newer cli-bridge, and this release cannot read its answer";
        let report = match serde_json::from_str(line) {
            Ok((IgnoredAny, PartialReport::Reply(request, _))) => {
                Report::Reply(request, Err(why.to_owned().into()))
            }
            Ok((IgnoredAny, PartialReport::Ended { send })) => {
                Report::ended(send, Ending::failed(FailureKind::Internal, why))
            }
            Err(_) => Report::Unreadable,
        };
        Some(Self(number, report))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// The CLI's own id for the conversation.
    Session(String),
    /// Start-up is over, or has stopped at a dialog.
    Ready {
        resumed: bool,
        version: Option<String>,
    },
    State(State),
    Question(NumberedQuestion),
    Reply(u64, RequestResult),
    /// A turn began. With no `send`, it was typed into the pane, and `prompt` is what was typed.
    Began {
        send: Option<u64>,
        prompt: String,
    },
    /// What is known so far of the next block of text: the first `keep` bytes of the last preview, then `add`.
    Preview {
        keep: usize,
        add: String,
        is_exact: bool,
    },
    /// A tool's call or result, or a whole block of text, which replaces the preview.
    Event(Event),
    Ended {
        send: Option<u64>,
        ending: Ending,
        tokens: Tokens,
        /// The whole input of the turn's last model call, or 0 if that is not known.
        #[serde(default)]
        context_tokens: u64,
        context_left: ContextLeft,
    },
    /// How the CLI ended, or why it never started. Always last.
    Exited(String),
    /// No host sends this: see [`Numbered::substitute`].
    Unreadable,
}

impl Report {
    /// The end of a turn whose usage is not known.
    pub fn ended(send: Option<u64>, ending: Ending) -> Self {
        Self::Ended {
            send,
            ending,
            tokens: Tokens::default(),
            context_tokens: 0,
            context_left: ContextLeft::default(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NumberedQuestion {
    #[serde(flatten)]
    pub question: Question,
    /// Counts the host's questions. A host that gives none cannot read [`Request::AnswerTo`].
    #[serde(default)]
    pub number: Option<u64>,
}

/// Applies a [`Report::Preview`].
pub fn splice(preview: &mut String, keep: usize, add: &str) {
    preview.truncate(preview.floor_char_boundary(keep));
    preview.push_str(add);
}

/// In bytes, and on a character boundary.
pub fn common_prefix_len(one: &str, other: &str) -> usize {
    one.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(|(same, _)| same.len_utf8()).sum()
}

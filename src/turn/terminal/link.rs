//! What a pane's host and its owner, the daemon or a worker, say to each other: one JSON object a line.
//!
//! After an upgrade an old host meets a new daemon, so this is a released format, under the same rules as
//! the worker link. On every link the host says [`Hello`], then every [`Numbered`] report that it still
//! has. It drops reports only between turns, and only once they are acknowledged.

use serde::{Deserialize, Serialize};

use super::{ContextLeft, Ending, Question, State, Tokens};
use crate::turn::Event;

pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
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

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered once it is typed or queued. Unless refused, it then gets one [`Report::Ended`].
    Send(String),
    Input(String),
    Keys(Vec<String>),
    /// For a host whose questions have no number.
    Answer(u32),
    /// Refused unless the question of this number is the one that waits.
    AnswerTo {
        question: u64,
        digit: u32,
    },
    /// Answered with the screen.
    Dump,
}

#[derive(Serialize, Deserialize)]
pub struct Numbered(pub u64, pub Report);

impl Numbered {
    pub fn is_preview(&self) -> bool {
        matches!(self.1, Report::Preview { .. })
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
    Question(Asked),
    Reply(u64, Result<String, String>),
    /// With no `send`, it was typed into the pane, and `prompt` is what was typed.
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
        context_left: ContextLeft,
    },
    /// How the CLI ended, or why it never started. Always last.
    Exited(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Asked {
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

/// The length in bytes of what two texts start with.
pub fn common_start(one: &str, other: &str) -> usize {
    one.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(|(same, _)| same.len_utf8()).sum()
}

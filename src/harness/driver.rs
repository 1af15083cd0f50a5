use std::path::PathBuf;

use crate::turn::{Event, Failure, FailureKind, Finish, Format, FunctionCall, Message, Turn, Usage};

/// One side of a conversation with one CLI process.
///
/// The caller owns the process and the clock. It calls [`begin`](Self::begin), then feeds every line
/// of the CLI's output to [`read`](Self::read), and carries out the steps in order. Each turn ends in
/// one of the last five steps, unless the CLI dies or hangs; only then may the next begin. Lines that
/// arrive between turns are still fed in, since they may need an answer.
pub trait Driver {
    /// Whether this process can take `turn`, or has to be replaced for it.
    fn can_take(&self, turn: &Turn) -> bool;

    /// For a process that starts ahead of its first turn: gets done what needs no turn. That turn may begin at any time.
    fn warm_up(&mut self, _: &mut Vec<Step>) {}

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>);

    /// Asks the CLI to end the current turn early.
    fn interrupt(&mut self, steps: &mut Vec<Step>);

    /// Takes any bytes at all: what a driver does not understand, it skips.
    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>);

    /// Takes the result of one of [`Step::Calls`].
    fn reply(&mut self, _result: Message, _: &mut Vec<Step>) {}

    /// Takes each line that the CLI sends to the server that [`Start::relay`](super::Start::relay) starts.
    fn on_relayed(&mut self, _line: &[u8], _: &mut Vec<Step>) {}

    /// Takes the start of each line of its standard error, in no fixed order with its output.
    fn on_log(&mut self, _line: &str, _: &mut Vec<Step>) {}

    /// The end of the file that [`Step::ReadFile`] or [`Step::ReadLog`] asked for; empty if it cannot be read.
    fn on_file(&mut self, _tail: &[u8], _: &mut Vec<Step>) {}

    /// With no step, the turn fails as a crash.
    fn on_exit(&mut self, _: &Exit, _: &mut Vec<Step>) {}
}

pub struct Exit {
    pub succeeded: bool,
    /// The end of its standard error.
    pub last_words: String,
}

/// A file of the CLI's own state: `<root>/*/<session>/<name>`.
#[derive(Debug)]
pub struct SessionFile {
    pub root: PathBuf,
    pub session: String,
    pub name: &'static str,
}

#[derive(Debug)]
pub enum Step {
    /// A line for the CLI's input, without its newline.
    Write(String),
    CloseInput,
    /// A line for the relay's output.
    Relay(String),
    /// Runs the CLI again, with these arguments in place of the first ones. The driver stays.
    Run(Vec<String>),
    /// A moment's wait, before asking again for something that was not ready.
    Pause,
    ReadFile(SessionFile),
    /// The same for the log of the session that the turn continues.
    ReadLog,
    /// If there is no such session, it is lost.
    WriteFile(SessionFile, String),
    /// These process groups are part of the CLI too.
    ProcessGroups(Vec<i32>),
    /// So is all that it has started up to now, such as MCP servers in groups of their own.
    Started,
    /// The CLI is at work or has failed between turns, where nobody can see or cancel it, so it must go.
    Unasked,
    /// A person has begun or ended a turn in the CLI's own terminal.
    PersonsTurn {
        is_over: bool,
    },
    /// The turn runs in the CLI's session of this id.
    Session(String),
    /// The session now holds the turn's prompt. Given this id as [`Turn::unanswered_prompt`], the driver takes it out.
    Prompted(String),
    /// What the whole turn has used so far, which counts if it fails.
    Spent(Usage),
    /// The model took the request, so a login or rate-limit error is now unlikely.
    Accepted,
    /// A call of the model failed like this, and the CLI will try again.
    Retrying(Failure),
    Event(Event),
    /// Any further text is of another message of the model. A tool's event says so too.
    MessageEnded,
    /// The answer in the turn's format, in place of its last message.
    Structured(String),
    /// The turn cannot go on until these have their results. The usage is that of the whole turn so far.
    Calls {
        calls: Vec<FunctionCall>,
        usage: Option<Usage>,
    },
    Done {
        finish: Finish,
        usage: Option<Usage>,
    },
    Failed(Failure),
    Interrupted,
    /// The CLI cannot resume the session. The model has not been asked, and the process is spent.
    SessionLost,
    /// The model has not been asked. The turn needs a new process, which resumes the session at this message.
    ResumeAt(String),
}

impl Step {
    pub(super) fn write(message: &impl ToString) -> Self {
        Self::Write(message.to_string())
    }

    pub(super) fn with_schema(self, format: Option<&Format>) -> Self {
        self.with_text(format.map(|format| format.schema.as_str()))
    }

    /// Gives a message that is to be written this JSON, wherever it has [`schema_slot`].
    pub(super) fn with_text(self, json: Option<&str>) -> Self {
        match (self, json) {
            (Self::Write(line), Some(json)) => Self::Write(line.replace(&schema_slot().to_string(), json)),
            (step, _) => step,
        }
    }

    pub(super) fn failed(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(kind, message))
    }

    pub(super) fn mcp_failed(name: &str, why: &str) -> Self {
        Self::failed(FailureKind::McpServer, format!("the mcp server `{name}` did not start: {why}"))
    }
}

/// A JSON value would sort a schema's keys. No string can hold this, as its quotes would be escaped.
pub(super) fn schema_slot() -> serde_json::Value {
    serde_json::json!({ "cli-bridge": "schema" })
}

/// What a provider's HTTP status means.
pub(super) fn kind_of_status(status: Option<u16>) -> FailureKind {
    match status {
        Some(401) => FailureKind::NotLoggedIn,
        Some(429) => FailureKind::RateLimited,
        _ => FailureKind::Provider,
    }
}

/// The status at the start of a message such as `429: slow down`.
pub(super) fn leading_status(message: &str) -> Option<u16> {
    message.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// Whether `status` stands as a word anywhere in a message.
pub(super) fn mentions_status(message: &str, status: u16) -> bool {
    message.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == status.to_string())
}

use crate::turn::{Event, Failure, FailureKind, Finish, Turn, Usage};

/// One side of a conversation with one CLI process.
///
/// The caller owns the process and the clock. It calls [`begin`](Self::begin), then feeds every line
/// of the CLI's output to [`read`](Self::read), and carries out the steps in order. Each turn ends in
/// one of the last four steps, unless the CLI dies or hangs; only then may the next begin. Lines that
/// arrive between turns are still fed in, since they may need an answer.
pub trait Driver {
    /// Whether this process can take `turn`, or has to be replaced for it.
    fn can_take(&self, turn: &Turn) -> bool;

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>);

    /// Asks the CLI to end the current turn early.
    fn interrupt(&mut self, steps: &mut Vec<Step>);

    /// Takes any bytes at all: what a driver does not understand, it skips.
    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>);
}

#[derive(Debug)]
pub enum Step {
    /// A line for the CLI's input, without its newline.
    Write(String),
    /// These process groups are part of the CLI too.
    ProcessGroups(Vec<i32>),
    /// The turn runs in the CLI's session of this id.
    Session(String),
    /// The model took the request, so a login or rate-limit error is now unlikely.
    Accepted,
    Event(Event),
    Done {
        finish: Finish,
        usage: Option<Usage>,
    },
    Failed(Failure),
    Interrupted,
    /// The CLI cannot resume the session. The model has not been asked, and the process is spent.
    SessionLost,
}

impl Step {
    pub(super) fn write(message: &impl ToString) -> Self {
        Self::Write(message.to_string())
    }

    pub(super) fn failed(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(kind, message))
    }
}

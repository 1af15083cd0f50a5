//! A client's command on its way to a terminal, and the way back for its reply.

use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::questions::QuestionRef;
use crate::terminal::protocol::{Notice, RequestId, TerminalCommand};

pub struct QueuedCommand {
    pub command: TerminalCommand,
    /// The command is refused unless this is the question that waits.
    pub question: Option<QuestionRef>,
    pub id: Option<RequestId>,
    pub reply: ReplySlot,
    /// The command's share of the memory that queued commands may take.
    pub memory: Option<OwnedSemaphorePermit>,
    /// A send's row in the store's waiting sends, which `dispatch` adds.
    pub waiting_send: Option<i64>,
}

/// A slot in the client's outbox. It is reserved beforehand, so a client that does not read holds up no terminal.
/// A client whose input has ended stays connected until all its slots are used or dropped.
pub struct ReplySlot(pub mpsc::OwnedPermit<Reply>);

pub enum Reply {
    /// To be sent once the client has had the events up to this one.
    After(u64, Box<Notice>),
    /// Moves the client's cursor.
    Replay { after: u64, id: Option<RequestId> },
}

impl ReplySlot {
    pub fn send(self, after: u64, notice: Notice) {
        self.0.send(Reply::After(after, Box::new(notice)));
    }
}

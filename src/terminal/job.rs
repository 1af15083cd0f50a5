//! A client's command, on its way to a terminal.

use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::{Creation, Meant};
use crate::turn::terminal::{Notice, RequestId};

pub struct Job {
    pub order: Order,
    pub id: Option<RequestId>,
    pub asker: Asker,
    /// Its share of the memory that waiting commands may take.
    pub room: Option<OwnedSemaphorePermit>,
}

pub enum Order {
    Create(Box<Creation>),
    Send(String),
    /// These two are refused if they name a question that no longer waits.
    Input(String, Option<Meant>),
    Keys(Vec<String>, Option<Meant>),
    Answer(u32, Meant),
    Dump,
    Status,
    Kill {
        keep_resume: bool,
    },
}

/// A place in the client's outbox. It is reserved beforehand, so a client that does not read holds up no
/// terminal. A client that has nothing more to say is kept until all its askers are gone.
pub struct Asker(pub mpsc::OwnedPermit<Reply>);

pub enum Reply {
    /// To be sent once the client has had the events up to this one.
    After(u64, Box<Notice>),
    /// Moves the client's cursor.
    Replay { after: u64, id: Option<RequestId> },
}

impl Asker {
    pub fn answer(self, after: u64, notice: Notice) {
        self.0.send(Reply::After(after, Box::new(notice)));
    }
}

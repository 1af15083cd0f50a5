//! All SQL. One thread writes, one reads, and one moves the log into the database.

mod backup;
mod checkpoint;
mod events;
mod file;
mod json;
mod links;
mod open;
mod response_items;
mod responses;
mod retention;
mod runs;
mod sessions;
mod terminals;
#[cfg(test)]
mod tests;
mod threads;
mod trouble;
mod usage;

use std::sync::Arc;

use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};

pub use backup::{restore, snapshot};
pub use events::{Answer, Batch};
pub use file::{Size, verify};
pub use links::Reached;
pub use open::Database;
pub use responses::{KeptResponse, ResponseInput};
pub use runs::{Dispatch, Ending, OnDisconnect, Progress, RunFilter, RunHead, RunNum, StoredRun, Update};
pub use sessions::{Conversation, Exchange, Imported, Session, SessionCursor, SessionUse};
pub use terminals::{EventPage, OpenSend, Questions, StoredTerminal, TerminalUpdate, WaitingQuestion};
pub use threads::Store;
pub use usage::Totals;

use crate::turn::{Failure, FailureKind};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Sqlite(Arc<rusqlite::Error>),
    #[error("the database is damaged: {0}. Stop the daemon, and put a backup in its place")]
    Damaged(String),
    #[error("the database's thread has stopped")]
    Stopped,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Sqlite(Arc::new(error)),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        tracing::error!("{error}");
        Self::new(FailureKind::Internal, error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

//! All SQL. One thread writes, one reads, and one moves the log into the database.

mod events;
mod json;
mod open;
mod runs;
mod sessions;
#[cfg(test)]
mod tests;
mod threads;

use std::sync::Arc;

pub use events::{Answer, Batch};
pub use open::Database;
pub use runs::{Dispatch, Ending, Progress, RunFilter, RunHead, RunNum, StoredRun, Update};
pub use sessions::{Conversation, Exchange, Session, SessionUse};
pub use threads::Store;

use crate::turn::{Failure, FailureKind};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Sqlite(Arc<rusqlite::Error>),
    #[error("the database's thread has stopped")]
    Stopped,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(Arc::new(error))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        tracing::error!(%error);
        Self::new(FailureKind::Internal, error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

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
use std::time::Duration;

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
        tracing::error!("{error}");
        Self::new(FailureKind::Internal, error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Accepted work cannot be refused, so it waits out a failing store. Its own process keeps the output.
pub async fn persist<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> T {
    const RETRY_TIME: Duration = Duration::from_millis(500);
    let mut has_complained = false;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if !std::mem::replace(&mut has_complained, true) => {
                tracing::error!("work is waiting for the database: {error}");
            }
            Err(_) => {}
        }
        tokio::time::sleep(RETRY_TIME).await;
    }
}

//! The store's errors, and which of them may pass by themselves.

use std::sync::Arc;

use rusqlite::ErrorCode::{
    CannotOpen, DatabaseBusy, DatabaseCorrupt, DatabaseLocked, DiskFull, FileLockingProtocolFailed,
    NotADatabase, OutOfMemory, PermissionDenied, ReadOnly, SystemIoFailure,
};

use crate::model::{Failure, FailureKind};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Sqlite(Arc<rusqlite::Error>),
    #[error("the database is damaged: {0}. Stop the daemon, and put a backup in its place")]
    Damaged(String),
    #[error("the database's thread has stopped")]
    Stopped,
}

impl Error {
    /// Whether the cause is outside the database, such as a full disk or a lock, so that a retry may succeed.
    pub fn is_temporary(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        error.sqlite_error_code().is_some_and(|code| {
            matches!(code, DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed)
                || matches!(code, CannotOpen | PermissionDenied | ReadOnly)
                || matches!(code, DiskFull | OutOfMemory | SystemIoFailure)
        })
    }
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

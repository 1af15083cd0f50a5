//! Why a session cannot be opened or adopted.

use std::io;

use crate::model::Failure;
use crate::store;

#[derive(Debug)]
pub enum ByHandError {
    NotFound(String),
    /// The session or its harness is of a kind for which this cannot be done.
    Unsupported(String),
    /// The same request may work later.
    Busy(String),
    /// The person must first confirm this.
    NeedsTrust(String),
    /// The name, or the CLI's session, is in use.
    Taken(String),
    Failure(Failure),
    Io(io::Error),
}

impl From<Failure> for ByHandError {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl From<store::Error> for ByHandError {
    fn from(error: store::Error) -> Self {
        Self::Failure(error.into())
    }
}

impl From<io::Error> for ByHandError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

//! Why a request was neither accepted as a new run nor attached to an existing one.

use super::{Overload, RunSnapshot};
use crate::keys::LimitReached;
use crate::model::Failure;
use crate::store;

#[derive(Debug)]
pub enum RunError {
    /// The run id belongs to a different request. `bound` and `received` are the digests of the two requests.
    Conflict {
        run_id: String,
        bound: String,
        received: String,
    },
    /// The cursor is past the run's last event. Holds `None` if there is no such run.
    CursorAhead(Option<Box<RunSnapshot>>),
    /// The events or the answer are no longer kept.
    Expired(Box<RunSnapshot>),
    Overloaded(Overload),
    KeyLimit(LimitReached),
    Failure(Failure),
}

impl From<Failure> for RunError {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl From<store::Error> for RunError {
    fn from(error: store::Error) -> Self {
        Self::Failure(error.into())
    }
}

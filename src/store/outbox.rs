//! Notifications that are still to be delivered.

use rusqlite::Connection;

use super::RunNum;
use crate::model::{Failure, Interaction, Outcome, Timestamp};

/// What has happened to a run.
pub(super) enum Notice<'a> {
    Ended(&'a Outcome),
    Asks(&'a Interaction),
    /// The run has met a limit, and waits until this time.
    Parked(&'a Failure, Timestamp),
}

/// Call this in the commit that stores what has happened, after the run's row has been updated.
pub(super) fn enqueue(_: &Connection, _: RunNum, _: &Notice<'_>) -> rusqlite::Result<()> {
    Ok(())
}

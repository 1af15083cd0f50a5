//! A terminal as it is stored.

use serde::{Deserialize, Serialize};

use super::questions::Questions;
use crate::store::TerminalRow;
use crate::terminal::protocol::{Listing, RequestId, State};

pub type TerminalRecord = TerminalRow<State, OpenSend, Questions>;

/// A send whose turn has yet to end.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenSend {
    /// The number of its request to the host.
    pub request: u64,
    pub id: Option<RequestId>,
}

pub fn listing(record: &TerminalRecord) -> Listing {
    let (key, working_dir) = (record.key.clone(), record.working_dir.clone());
    Listing { key, state: record.state, message_count: record.message_count, working_dir }
}

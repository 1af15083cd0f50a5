//! A run's wait for the end of a rate limit. It is stored with the run, as JSON.

use serde::{Deserialize, Serialize};

use crate::model::{Failure, Timestamp, Usage};

/// The latest wait. It stays once the run has gone on, since later attempts build on it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parking {
    /// How many times the run has been parked.
    pub count: u32,
    /// How many of the latest times in a row the limit's end was not known.
    pub guesses: u32,
    pub until: Timestamp,
    pub limit: Failure,
    /// How many events the earlier attempts have stored. A worker numbers each attempt's from 1.
    pub events: u64,
    /// What the earlier attempts have used.
    pub spent: Option<Usage>,
}

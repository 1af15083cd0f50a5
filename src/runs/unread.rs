//! Runs whose client was cut off before the end. An SDK then repeats its request by itself, with no
//! run id, and that must not run the turn again.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::store::RunHead;

const MAX_RUNS: usize = 1024;
/// Longer than an SDK goes on retrying.
const LIFE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Unread(Mutex<VecDeque<Entry>>);

struct Entry {
    digest: String,
    run_id: String,
    since: Instant,
}

impl Unread {
    pub fn add(&self, run: &RunHead) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| entry.run_id != run.id);
        entries.truncate(MAX_RUNS - 1);
        entries.push_front(Entry {
            digest: run.digest.clone(),
            run_id: run.id.clone(),
            since: Instant::now(),
        });
    }

    pub fn remove(&self, run_id: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).retain(|entry| entry.run_id != run_id);
    }

    /// The id of the latest such run of this very request.
    pub fn take(&self, digest: &str) -> Option<String> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let position =
            entries.iter().position(|entry| entry.digest == digest && entry.since.elapsed() < LIFE)?;
        Some(entries.remove(position)?.run_id)
    }
}

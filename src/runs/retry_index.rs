//! Finds the run that a request is an automatic retry of.
//!
//! When a connection breaks, an SDK sends its request again, with no run id. That must not run the turn twice, so runs
//! that lost their client are indexed by the digest of their request.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::RunSnapshot;
use crate::model::{BackendKind, KeyId, Outcome};
use crate::store::{OnDisconnect, RunId, RunInfo};

const MAX_ENTRIES: usize = 1024;
/// Longer than any SDK goes on retrying.
const ENTRY_LIFETIME: Duration = Duration::from_secs(300);
/// Vercel's AI SDK retries after 2 s, then 4, 8 and so on. A person who repeats a finished run takes longer.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// The newest entry is at the front.
#[derive(Default)]
pub struct RetryIndex(Mutex<VecDeque<Entry>>);

pub struct Entry {
    pub run_id: RunId,
    digest: String,
    disconnected_at: Instant,
}

impl RetryIndex {
    pub fn add(&self, run: &RunInfo) {
        let (mut entries, run_id) = (self.0.lock(), run.run_id());
        entries.retain(|entry| entry.run_id != run_id);
        entries.truncate(MAX_ENTRIES - 1);
        entries.push_front(Entry { run_id, digest: run.digest.clone(), disconnected_at: Instant::now() });
    }

    pub fn remove(&self, run_id: &RunId) {
        self.0.lock().retain(|entry| entry.run_id != *run_id);
    }

    /// Removes and returns the newest entry for this API key's request with this digest.
    pub fn take(&self, api_key: KeyId, digest: &str) -> Option<Entry> {
        let is_match = |entry: &Entry| {
            entry.run_id.api_key == api_key
                && entry.digest == digest
                && entry.disconnected_at.elapsed() < ENTRY_LIFETIME
        };
        let mut entries = self.0.lock();
        let index = entries.iter().position(is_match)?;
        entries.remove(index)
    }
}

impl Entry {
    /// For a client that does not mark its retries: guesses whether the repeated request comes from its SDK, and not
    /// from a person who wants a new answer.
    pub fn looks_like_retry(&self, run: &RunSnapshot) -> bool {
        let RunSnapshot { info, state, .. } = run;
        // In a plain chat, leaving is the Stop button, and the same request again is the Regenerate button.
        let is_agent = info.backend != BackendKind::Provider && info.on_disconnect == OnDisconnect::Continue;
        // A client that gave its run an id would have sent that id again. The bridge's own ids are UUIDs.
        let is_unnamed = uuid::Uuid::try_parse(&info.id).is_ok();
        let is_worth_attaching = match state.end.as_ref().map(|end| &end.outcome) {
            _ if state.cancel_requested_at.is_some() => false,
            None => true,
            Some(Outcome::Failed(_)) if !state.has_acted => false,
            Some(_) => self.disconnected_at.elapsed() < MAX_RETRY_DELAY && !run.replay_expired(),
        };
        is_agent && is_unnamed && is_worth_attaching
    }
}

//! Runs whose client was cut off before the end. An SDK then repeats its request by itself, with no
//! run id, and that must not run the turn again.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Run, Runs, Snapshot, Submission};
use crate::store::{self, OnDisconnect, RunFilter, RunHead};
use crate::turn::clock::steady_now;
use crate::turn::{Outcome, Route};

const MAX_RUNS: usize = 1024;
/// Longer than an SDK goes on retrying.
const LIFE: Duration = Duration::from_secs(300);
/// Vercel's AI SDK retries after 2 s, then 4, 8 and so on. A person who repeats a finished run takes longer.
const RETRY_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Unread(Mutex<VecDeque<Entry>>);

struct Entry {
    digest: String,
    run_id: String,
    since: Instant,
}

impl Runs {
    /// The run that lost its reader, if this request is a retry of it.
    pub(super) async fn repeated_by(&self, submission: &Submission) -> store::Result<Option<Arc<Run>>> {
        let is_new = submission.run_id.is_some() || submission.is_retry == Some(false);
        // The client of a background run always leaves, so that is no sign of a broken connection.
        if is_new || submission.is_background && submission.is_retry.is_none() {
            return Ok(None);
        }
        let Some(entry) = self.unread.take(&submission.digest) else { return Ok(None) };
        let run = self.find(&entry.run_id).await?.filter(|run| run.head.digest == entry.digest);
        let Some(run) = run else { return Ok(None) };
        let is_retry = submission.is_retry.is_some()
            || may_be_retried(&run.snapshot(), entry.since.elapsed()) && self.is_latest_turn(&run).await?;
        Ok(is_retry.then_some(run))
    }

    /// A person may say "go on" many times in one session.
    async fn is_latest_turn(&self, run: &Run) -> store::Result<bool> {
        let Some(name) = run.head.session_name.clone() else { return Ok(true) };
        let harness = Some(run.head.harness.clone());
        let filter = RunFilter { session_name: Some(name), harness, limit: 1, ..RunFilter::default() };
        Ok(self.store.runs(filter, steady_now()).await?.iter().all(|latest| latest.num == run.num))
    }
}

/// For a client that does not mark its retries: whether the same request again is one, and not a person's repeat.
fn may_be_retried(run: &Snapshot, unread_for: Duration) -> bool {
    let Snapshot { head, progress, .. } = run;
    // Where leaving means Stop, the same request again means Regenerate.
    let is_an_agents = head.route != Route::Provider && head.on_disconnect == OnDisconnect::Continue;
    // A client that named its run would have named it again. The bridge's own ids are UUIDs.
    let is_unnamed = uuid::Uuid::try_parse(&head.id).is_ok();
    let is_wanted = match progress.end.as_ref().map(|end| &end.outcome) {
        _ if progress.cancel_requested_at.is_some() => false,
        None => true,
        Some(Outcome::Failed(_)) if !progress.has_acted => false,
        Some(_) => unread_for < RETRY_TIME && !run.replay_expired(),
    };
    is_an_agents && is_unnamed && is_wanted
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

    /// The latest such run of this very request.
    fn take(&self, digest: &str) -> Option<Entry> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let position =
            entries.iter().position(|entry| entry.digest == digest && entry.since.elapsed() < LIFE)?;
        entries.remove(position)
    }
}

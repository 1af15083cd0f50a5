//! A run in memory, which it is while it is unfinished or being read.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;

use crate::store::{Batch, Progress, RunHead, RunNum, StoredRun};
use crate::turn::clock::steady_now;
use crate::turn::{Outcome, Status};

pub struct Run {
    pub num: RunNum,
    pub head: RunHead,
    max_replay: u64,
    /// Changed only after the store has committed the change.
    pub(super) state: watch::Sender<State>,
    readers: Mutex<Readers>,
}

pub(super) struct State {
    pub progress: Progress,
    /// The last commit's events, which spares readers that keep up a trip to the store.
    pub latest: Batch,
    /// Whether the model has taken the request.
    pub accepted: bool,
}

#[derive(Default)]
pub(super) struct Readers {
    /// By reader: the last event it has, or `None` if it wants only the whole answer.
    pub cursors: HashMap<u64, Option<u64>>,
    pub ever_attached: u64,
    /// A restart cut its client off, which has yet to come back. Until then, a look at its answer is no client leaving.
    pub awaits_client: bool,
}

/// A run at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub head: RunHead,
    pub progress: Progress,
    pub readers: usize,
    pub max_replay: u64,
}

impl Run {
    pub(super) fn new(StoredRun { num, head, progress }: StoredRun, max_replay: u64) -> Self {
        let state = watch::Sender::new(State { progress, latest: Batch::default(), accepted: false });
        Self { num, head, max_replay, state, readers: Mutex::default() }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_with(&self.readers())
    }

    pub(super) fn snapshot_with(&self, readers: &Readers) -> Snapshot {
        let progress = self.state.borrow().progress.clone();
        Snapshot {
            head: self.head.clone(),
            progress,
            readers: readers.cursors.len(),
            max_replay: self.max_replay,
        }
    }

    pub async fn ended(&self) -> Outcome {
        let mut changes = self.state.subscribe();
        loop {
            if let Some(end) = &changes.borrow_and_update().progress.end {
                return end.outcome.clone();
            }
            let _ = changes.changed().await;
        }
    }

    pub async fn ended_within(&self, limit: Duration) -> bool {
        tokio::time::timeout(limit, self.ended()).await.is_ok()
    }

    /// Returns once the run can no longer be turned away by its CLI, has ended, or is waiting its turn.
    pub async fn under_way(&self) {
        self.until(|State { progress, accepted, .. }| {
            *accepted || progress.events > 0 || progress.end.is_some() || self.head.is_waiting(progress)
        })
        .await;
    }

    pub(super) async fn cancel_requested(&self) {
        self.until(|state| state.progress.cancel_requested_at.is_some()).await;
    }

    /// The last event that neither a reader nor a replay can still want.
    pub(super) fn last_unwanted(&self) -> u64 {
        let readers = self.readers();
        let outside_replay = self.state.borrow().progress.events.saturating_sub(self.max_replay);
        readers.cursors.values().flatten().fold(outside_replay, |last, cursor| last.min(*cursor))
    }

    pub(super) fn readers(&self) -> MutexGuard<'_, Readers> {
        self.readers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}

impl Snapshot {
    pub fn status(&self) -> Status {
        self.progress.end.as_ref().map_or(Status::Running, |end| end.outcome.status())
    }

    /// The end counts as the last event.
    pub fn last_seq(&self) -> u64 {
        self.progress.events + u64::from(self.progress.end.is_some())
    }

    pub fn replay_expired(&self) -> bool {
        // Swept events stay expired even if the clock is set back.
        let is_swept = self.progress.folded > self.progress.events;
        self.progress.end.as_ref().is_some_and(|end| is_swept || end.replay_expires_at <= steady_now())
    }

    pub fn result_expired(&self) -> bool {
        self.progress.end.as_ref().is_some_and(|end| end.result_expires_at <= steady_now())
    }

    /// The first event that a new reader can get.
    pub fn first_available_seq(&self) -> u64 {
        let last_gone = match self.replay_expired() {
            true => self.last_seq(),
            false => self.last_seq().saturating_sub(self.max_replay).max(self.progress.folded),
        };
        last_gone + 1
    }
}

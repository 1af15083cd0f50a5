//! The in-memory state of a run that is unfinished or being read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::model::clock::steady_now;
use crate::model::{Outcome, Status};
use crate::store::{Batch, RunInfo, RunNum, RunState, StoredRun, Update};

pub struct Run {
    pub num: RunNum,
    max_replay: u64,
    /// Changed only after the store has committed the change.
    pub(super) published: watch::Sender<Published>,
    readers: Mutex<Readers>,
}

pub(super) struct Published {
    pub info: Arc<RunInfo>,
    pub state: RunState,
    /// The last commit's events. A reader that keeps up gets them from here, and not from the store.
    pub latest: Batch,
    /// Whether the model's provider has accepted the request.
    pub provider_accepted: bool,
}

#[derive(Default)]
pub(super) struct Readers {
    /// For each reader, the last event that it has, or `None` if it wants only the whole answer.
    pub cursors: HashMap<u64, Option<u64>>,
    /// How many readers the run has had. The count also numbers them.
    pub ever_attached: u64,
    /// Set if a restart disconnected the run's client, until that client is back. Meanwhile, a reader that only looks at
    /// the answer and leaves does not cause a cancel.
    pub awaits_client: bool,
}

/// A run at one moment.
#[derive(Debug, Clone)]
pub struct RunSnapshot {
    pub info: RunInfo,
    pub state: RunState,
    pub readers: usize,
    pub max_replay: u64,
}

impl Run {
    pub(super) fn new(StoredRun { num, info, state }: StoredRun, max_replay: u64) -> Self {
        let published = watch::Sender::new(Published {
            info: Arc::new(info),
            state,
            latest: Batch::default(),
            provider_accepted: false,
        });
        Self { num, max_replay, published, readers: Mutex::default() }
    }

    pub fn info(&self) -> Arc<RunInfo> {
        Arc::clone(&self.published.borrow().info)
    }

    /// Whether another target may yet be the one that answers.
    pub fn may_fall_back(&self) -> bool {
        let Published { info, state, .. } = &*self.published.borrow();
        info.has_next_target() && state.events == 0 && state.end.is_none()
    }

    pub fn snapshot(&self) -> RunSnapshot {
        self.snapshot_with(&self.readers())
    }

    pub(super) fn snapshot_with(&self, readers: &Readers) -> RunSnapshot {
        let Published { info, state, .. } = &*self.published.borrow();
        RunSnapshot {
            info: RunInfo::clone(info),
            state: state.clone(),
            readers: readers.cursors.len(),
            max_replay: self.max_replay,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.published.borrow().state.end.is_some()
    }

    /// Whether the run is past its retention, so that its id can be used again.
    pub(super) fn has_expired(&self) -> bool {
        self.published.borrow().state.end.as_ref().is_some_and(|end| end.identity_expires_at <= steady_now())
    }

    pub(super) fn is_being_cancelled(&self) -> bool {
        self.published.borrow().state.cancel_requested_at.is_some()
    }

    /// Applies an update that the store has committed, and wakes the readers.
    pub(super) fn publish(&self, update: Update, provider_accepted: bool) {
        self.published.send_modify(|published| {
            let state = &mut published.state;
            state.resumed = update.cli_session.map(|(_, resumed)| resumed).or(state.resumed);
            state.has_acted |= update.has_acted;
            state.events = update.batch.last_seq();
            state.compacted = update.compact_up_to.unwrap_or(state.compacted);
            state.end = update.end.map(|(end, _)| end);
            (published.provider_accepted, published.latest) = (provider_accepted, update.batch);
        });
    }

    /// Shows readers a change of target that the store has committed.
    pub(super) fn publish_handover(&self, info: Arc<RunInfo>) {
        self.published.send_modify(|published| {
            let state = &mut published.state;
            (state.worker, state.slot, state.resumed) = (None, None, None);
            (published.info, published.provider_accepted) = (info, false);
        });
    }

    pub async fn ended(&self) -> Outcome {
        let mut changes = self.published.subscribe();
        loop {
            if let Some(end) = &changes.borrow_and_update().state.end {
                return end.outcome.clone();
            }
            let _ = changes.changed().await;
        }
    }

    pub async fn ended_within(&self, limit: Duration) -> bool {
        tokio::time::timeout(limit, self.ended()).await.is_ok()
    }

    /// Waits until the HTTP status of the reply is known: the provider has accepted the request, or the run has output,
    /// has ended, or is queued. The wait for a further target does not count as queued.
    pub async fn status_known(&self) {
        let at_first = self.info();
        self.until(|Published { info, state, provider_accepted, .. }| {
            let is_queued = info.is_waiting(state) && Arc::ptr_eq(info, &at_first);
            *provider_accepted || state.events > 0 || state.end.is_some() || is_queued
        })
        .await;
    }

    pub(super) async fn cancel_requested(&self) {
        self.until(|it| it.state.cancel_requested_at.is_some()).await;
    }

    /// The last event that neither a reader nor a replay can still want.
    pub(super) fn last_unneeded_event(&self) -> u64 {
        let readers = self.readers();
        let outside_replay = self.published.borrow().state.events.saturating_sub(self.max_replay);
        readers.cursors.values().flatten().fold(outside_replay, |last, cursor| last.min(*cursor))
    }

    pub(super) fn readers(&self) -> MutexGuard<'_, Readers> {
        self.readers.lock()
    }

    async fn until(&self, condition: impl FnMut(&Published) -> bool) {
        let _ = self.published.subscribe().wait_for(condition).await;
    }
}

impl RunSnapshot {
    pub fn into_stored(self, num: RunNum) -> StoredRun {
        StoredRun { num, info: self.info, state: self.state }
    }

    pub fn status(&self) -> Status {
        self.state.end.as_ref().map_or(Status::Running, |end| end.outcome.status())
    }

    /// The number of the run's last event. The end counts as an event.
    pub fn last_seq(&self) -> u64 {
        self.state.events + u64::from(self.state.end.is_some())
    }

    pub fn replay_expired(&self) -> bool {
        // Swept events stay expired even if the clock is set back.
        let is_swept = self.state.compacted > self.state.events;
        self.state.end.as_ref().is_some_and(|end| is_swept || end.replay_expires_at <= steady_now())
    }

    pub fn result_expired(&self) -> bool {
        self.state.end.as_ref().is_some_and(|end| end.result_expires_at <= steady_now())
    }

    /// The first event that a new reader can get.
    pub fn first_available_seq(&self) -> u64 {
        let last_gone = match self.replay_expired() {
            true => self.last_seq(),
            false => self.last_seq().saturating_sub(self.max_replay).max(self.state.compacted),
        };
        last_gone + 1
    }
}

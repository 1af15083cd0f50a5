//! The in-memory state of a run that is unfinished or being read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use tokio::sync::{Notify, watch};
use utoipa::ToSchema;

use crate::model::clock::steady_now;
use crate::model::{Event, Input, Outcome, Status};
use crate::store::{Batch, Pending, RunInfo, RunNum, RunState, StoredRun, Update};

/// Bounds the inputs that wait for a worker's answer. Any more become the session's next turns.
const MAX_OFFERED_INPUTS: usize = 64;

pub struct Run {
    pub num: RunNum,
    max_replay: u64,
    /// Changed only after the store has committed the change.
    pub(super) published: watch::Sender<Published>,
    readers: Mutex<Readers>,
    /// Tells the run's attempt that a response has been stored, or an input offered.
    pub(super) wakeup: Notify,
}

pub(super) struct Published {
    pub info: Arc<RunInfo>,
    pub state: RunState,
    /// The last commit's events. A reader that keeps up gets them from here, and not from the store.
    pub latest: Batch,
    /// Whether the model's provider has accepted the request.
    pub provider_accepted: bool,
    /// The inputs that the turn has neither taken nor refused. Their senders still wait, so they need not be stored.
    pub inputs: Vec<OfferedInput>,
}

pub(super) struct OfferedInput {
    pub input: Input,
    is_sent: bool,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum WaitingFor {
    Approval,
    Question,
    Limit,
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
            inputs: Vec::new(),
        });
        Self { num, max_replay, published, readers: Mutex::default(), wakeup: Notify::new() }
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
    pub(super) fn publish(&self, update: Update, pending: Vec<Pending>, provider_accepted: bool) {
        self.published.send_modify(|published| {
            for event in update.batch.events.iter() {
                if let Event::Input(taken) = event {
                    published.inputs.retain(|offered| offered.input.id != taken.id);
                }
            }
            published.inputs.retain(|_| update.end.is_none());
            let state = &mut published.state;
            state.pending = pending;
            state.resumed = update.cli_session.map(|(_, resumed)| resumed).or(state.resumed);
            state.has_acted |= update.has_acted;
            state.events = update.batch.last_seq();
            state.compacted = update.compact_up_to.unwrap_or(state.compacted);
            state.end = update.end.map(|(end, _)| end);
            (published.provider_accepted, published.latest) = (provider_accepted, update.batch);
        });
    }

    /// Returns `false` if the run has no turn that could take the input.
    pub(super) fn offer_input(&self, input: Input) -> bool {
        let is_offered = self.published.send_if_modified(|Published { state, inputs, .. }| {
            let is_running =
                state.worker.is_some() && state.end.is_none() && state.cancel_requested_at.is_none();
            let can_offer = is_running && inputs.len() < MAX_OFFERED_INPUTS;
            inputs.extend(can_offer.then_some(OfferedInput { input, is_sent: false }));
            can_offer
        });
        self.wakeup.notify_one();
        is_offered
    }

    /// Gives `send` each input that is new. It returns `false` for one that it cannot send.
    pub(super) fn send_inputs(&self, mut send: impl FnMut(Input) -> bool) {
        self.published.send_if_modified(|Published { inputs, .. }| {
            let count = inputs.len();
            inputs.retain_mut(|it| std::mem::replace(&mut it.is_sent, true) || send(it.input.clone()));
            inputs.len() < count
        });
    }

    /// Ends the offer of an input that the turn has refused, or took before this daemon began.
    pub(super) fn settle_input(&self, id: &str) {
        self.published.send_modify(|it| it.inputs.retain(|offered| offered.input.id != id));
    }

    /// Shows readers a handover that the store has committed.
    pub(super) fn publish_handover(&self, info: Arc<RunInfo>) {
        self.published.send_modify(|published| {
            let state = &mut published.state;
            (state.worker, state.slot, state.resumed) = (None, None, None);
            (published.info, published.provider_accepted) = (info, false);
            published.inputs.clear();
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

    /// Returns once the run has ended, or waits for a person or a limit.
    pub async fn ended_or_waiting(&self) {
        self.until(|Published { info, state, .. }| state.end.is_some() || waiting_for(info, state).is_some())
            .await;
    }

    /// Waits until the HTTP status of the reply is known: the provider has accepted the request, or the run has output,
    /// has ended, or is queued. The wait for a further target does not count as queued.
    pub async fn status_known(&self) {
        let at_first = self.info();
        self.until(|Published { info, state, provider_accepted, .. }| {
            let is_queued =
                info.is_queued(state) && (Arc::ptr_eq(info, &at_first) || info.parked(state).is_some());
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

    pub(super) async fn until(&self, condition: impl FnMut(&Published) -> bool) {
        let _ = self.published.subscribe().wait_for(condition).await;
    }
}

fn waiting_for(info: &RunInfo, state: &RunState) -> Option<WaitingFor> {
    match state.pending.first() {
        _ if state.end.is_some() || state.cancel_requested_at.is_some() => None,
        Some(Pending { is_question: true, .. }) => Some(WaitingFor::Question),
        Some(_) => Some(WaitingFor::Approval),
        None => info.parked(state).map(|_| WaitingFor::Limit),
    }
}

impl RunSnapshot {
    pub fn waiting_for(&self) -> Option<WaitingFor> {
        waiting_for(&self.info, &self.state)
    }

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

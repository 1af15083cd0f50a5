//! A run as the store gives it: what it is, and how far it has come.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Conversation, Dispatch, Parking, Route, RunId, RunNum};
use crate::model::{BackendKind, KeyId, Mode, Outcome, Timestamp, now};

/// What a run is, and where it goes. Only a [`Handover`](super::Handover) changes that: it sets `harness`, `model`,
/// `implicit_session`, `route` and `parking`.
#[derive(Debug, Clone)]
pub struct RunInfo {
    pub id: String,
    /// Whose run it is.
    pub api_key: KeyId,
    /// The name of that API key, or `owner`.
    pub key_name: String,
    /// The bridge's own id for the run. Unlike `id`, it is never reused.
    pub key: String,
    /// A hash of the request, to tell a retry from another request with the same id.
    pub digest: String,
    pub backend: BackendKind,
    /// The name of the harness, or of the upstream.
    pub harness: String,
    /// As the client wrote it. For an alias, the id of its target.
    pub model: String,
    pub session_name: Option<String>,
    /// The bridge's own name for the session, if the client gave none and the run still needs it.
    pub implicit_session: Option<String>,
    pub on_disconnect: OnDisconnect,
    /// The request's mode, or else its conversation's. A run on an upstream has none.
    pub mode: Option<Mode>,
    /// `false` if the request said `store: false`. The result then expires with the events.
    pub is_stored: bool,
    pub started_at: Timestamp,
    /// Set if an alias led the run to a harness.
    pub route: Option<Route>,
    /// The harnesses on which earlier turns have made the run's named session one conversation.
    pub shared_with: Vec<String>,
    pub parking: Option<Parking>,
}

/// An interaction that has no response yet.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Pending {
    pub id: String,
    pub is_question: bool,
}

/// What becomes of a run when its last reader leaves. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnDisconnect {
    Continue = 0,
    Cancel = 1,
    CancelUnlessReattached = 2,
}

/// What changes about a run as it proceeds.
#[derive(Debug, Clone, Default)]
pub struct RunState {
    /// `None` while the run is queued.
    pub worker: Option<String>,
    /// The run's slot in its harness's pool.
    pub slot: Option<usize>,
    /// Where the CLI works, once the run has been dispatched. It expires with the run's result.
    pub cwd: Option<String>,
    /// Whether the CLI continued its session, once that is known.
    pub resumed: Option<bool>,
    /// Whether the agent has used one of its own tools. Once the run has ended, its turn's earlier runs count too.
    pub has_acted: bool,
    /// How many events are stored.
    pub events: u64,
    /// Events up to this number are compacted, and cannot be replayed.
    pub compacted: u64,
    pub cancel_requested_at: Option<Timestamp>,
    /// The start of the prompt. It expires with the run's result.
    pub prompt_start: Option<String>,
    /// Oldest first.
    pub pending: Vec<Pending>,
    pub end: Option<RunEnd>,
    /// A deleted run is hidden, and keeps only its id and outcome.
    pub is_deleted: bool,
}

#[derive(Debug, Clone)]
pub struct RunEnd {
    pub outcome: Outcome,
    pub at: Timestamp,
    /// The three expiry times are in steady time.
    pub replay_expires_at: Timestamp,
    pub result_expires_at: Timestamp,
    pub identity_expires_at: Timestamp,
}

#[derive(Debug, Clone)]
pub struct StoredRun {
    pub num: RunNum,
    pub info: RunInfo,
    pub state: RunState,
}

impl RunState {
    pub fn set_dispatched(&mut self, dispatch: &Dispatch) {
        (self.worker, self.slot) = (Some(dispatch.worker.clone()), dispatch.slot);
        self.cwd = Some(dispatch.cwd.clone());
    }
}

impl RunInfo {
    /// Whether the owner asked for the run, and not an app with a key.
    pub fn is_owners(&self) -> bool {
        self.api_key == KeyId::OWNER
    }

    /// Tells a name that the run's client chose from the same name of another client.
    pub fn with_key_name(&self, name: &str) -> String {
        if self.is_owners() { name.to_owned() } else { format!("{name}@{}", self.key_name) }
    }

    pub fn run_id(&self) -> RunId {
        RunId::new(self.api_key, &self.id)
    }

    /// The session that the run belongs to. The bridge keeps no sessions for upstreams.
    pub fn conversation(&self) -> Option<Conversation> {
        let name = self.session_name.clone().or(self.implicit_session.clone())?;
        (self.backend == BackendKind::Cli).then(|| Conversation {
            api_key: self.api_key,
            harness: self.harness.clone(),
            name,
        })
    }

    /// The run's session, if its client named it.
    pub fn named_conversation(&self) -> Option<Conversation> {
        self.conversation().filter(|_| self.session_name.is_some())
    }

    /// The harnesses on which the run's named session is one conversation, by this run's alias or an earlier one's.
    pub fn sharing_harnesses(&self) -> Vec<String> {
        let route = self.route.as_ref().filter(|route| route.has_fallback() && self.session_name.is_some());
        let own = route.map(Route::harnesses).unwrap_or_default();
        Vec::from_iter(BTreeSet::from_iter(own.into_iter().chain(self.shared_with.clone())))
    }

    /// Whether a target is left to try, should this one fail.
    pub fn has_next_target(&self) -> bool {
        self.route.as_ref().is_some_and(|route| !route.remaining.is_empty())
    }

    /// Names the run to its worker. Two attempts may share a worker, which ignores a job whose key it has had.
    pub fn attempt_key(&self) -> String {
        let passed = self.route.as_ref().map_or(0, |route| route.passed.len());
        match &self.parking {
            None if passed == 0 => self.key.clone(),
            None => format!("{}-{passed}", self.key),
            Some(Parking { count, .. }) => format!("{}-{passed}-{count}", self.key),
        }
    }

    /// The run's parking, for as long as it waits there.
    pub fn parked(&self, state: &RunState) -> Option<&Parking> {
        self.parking.as_ref().filter(|it| it.until > now() && state.worker.is_none() && state.end.is_none())
    }

    /// Whether the run has not been dispatched yet.
    pub fn is_queued(&self, state: &RunState) -> bool {
        self.backend == BackendKind::Cli && state.worker.is_none()
    }
}

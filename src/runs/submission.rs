//! A request for a run, in the same form for every dialect.

use std::sync::Arc;

use crate::harness::Harness;
use crate::keys::ApiKey;
use crate::model::{BackendKind, HistoryHashes, KeyId, Request};
use crate::store::{OnDisconnect, Route, RunId, StoredResponse};
use crate::upstream::Call;

pub struct Submission {
    /// `None` for the owner.
    pub key: Option<Arc<ApiKey>>,
    /// The client's own id for the run. A repeated request with the same id attaches to the same run.
    pub run_id: Option<String>,
    /// A hash of the request, which shows whether two requests are the same.
    pub digest: String,
    /// Whether the client is repeating a request that got no reply. `None` if the client does not say.
    pub is_retry: Option<bool>,
    /// The model's name as the client wrote it. For an alias, the id of its first target.
    pub model: String,
    pub session_name: Option<String>,
    /// The implicit session of the run that `previous_response_id` names.
    pub previous_session: Option<String>,
    /// Whether the client means to disconnect and read the result later.
    pub is_background: bool,
    /// Whether the run is accepted and queued when the bridge is busy, where another request would wait or be refused.
    pub can_queue: bool,
    /// `false` if the request said `store: false`.
    pub is_stored: bool,
    pub response: Option<StoredResponse>,
    pub work: Work,
    /// For an alias of harnesses. Its remaining targets are those that can serve the request. The one that is
    /// chosen sets the harness, the model and the hashes of `work`.
    pub route: Option<Route>,
}

pub enum Work {
    Cli { harness: Arc<Harness>, request: Box<Request> },
    Upstream(Call),
}

impl Submission {
    pub(super) fn api_key(&self) -> KeyId {
        self.key.as_ref().map_or(KeyId::OWNER, |key| key.id)
    }

    pub(super) fn scoped_id(&self) -> Option<RunId> {
        self.run_id.as_deref().map(|id| RunId::new(self.api_key(), id))
    }

    /// What happens to the run if its client leaves, assuming that the run is a plain chat.
    pub(super) fn on_disconnect(&self) -> OnDisconnect {
        match &self.work {
            _ if self.run_id.is_some() || self.is_background => OnDisconnect::Continue,
            Work::Cli { harness, .. } => match harness.settings.cancel_on_disconnect {
                Some(true) => OnDisconnect::Cancel,
                Some(false) => OnDisconnect::Continue,
                None => OnDisconnect::CancelUnlessReattached,
            },
            Work::Upstream(call) if call.backend == BackendKind::Provider => {
                OnDisconnect::CancelUnlessReattached
            }
            Work::Upstream(_) => OnDisconnect::Continue,
        }
    }
}

impl Work {
    pub fn backend(&self) -> BackendKind {
        if let Self::Upstream(call) = self { call.backend } else { BackendKind::Cli }
    }

    /// The name of the harness or the upstream.
    pub fn name(&self) -> &str {
        match self {
            Self::Cli { harness, .. } => harness.name(),
            Self::Upstream(call) => &call.upstream.name,
        }
    }

    pub(super) fn history_hashes(&self) -> Option<&HistoryHashes> {
        if let Self::Cli { request, .. } = self { request.history_hashes.as_ref() } else { None }
    }
}

//! The way of a run through the targets of an alias. It is stored with the run, as JSON.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::model::{Failure, HistoryHashes, ModelId};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Route {
    pub alias: String,
    /// Every target that the alias had when the run was accepted.
    pub listed: Vec<ModelId>,
    /// The targets that did not answer, in order.
    pub passed: Vec<PassedTarget>,
    /// The targets that are still to be tried, in order.
    pub remaining: VecDeque<RouteTarget>,
    /// For a run that waits out limits: the targets that it had at first, which it tries again afterwards.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    pub usable: VecDeque<RouteTarget>,
    /// The implicit session of the run that `previous_response_id` names.
    pub previous_session: Option<String>,
}

/// The parts of a request that depend on its target.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RouteTarget {
    pub id: ModelId,
    pub history_hashes: Option<HistoryHashes>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PassedTarget {
    pub model: String,
    pub failure: Failure,
}

impl Route {
    pub fn has_fallback(&self) -> bool {
        self.listed.len() > 1
    }

    /// Sorted, and without repeats.
    pub fn harnesses(&self) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(self.listed.iter().map(|id| id.backend.clone())))
    }

    pub fn pass(&mut self, model: impl ToString, failure: Failure) {
        self.passed.push(PassedTarget { model: model.to_string(), failure });
    }
}

//! Whether one harness can take a turn, and if not, why.

use std::sync::Arc;

use crate::harness::{Harness, Login, ProbeResult};
use crate::model::{Timestamp, now};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Installed; the first probe is still running.
    Checking,
    Ready,
    Missing,
    TooOld,
    LoggedOut,
    /// The CLI has a login, but the provider refused it in the last turn.
    LoginRefused,
    /// Installed, but the probe got no answer in time.
    Slow,
    Broken,
}

#[derive(Clone)]
pub struct Readiness {
    pub harness: Arc<Harness>,
    pub state: State,
    pub findings: Arc<ProbeResult>,
    /// What is wrong, and the fix.
    pub detail: Option<String>,
    /// The end of a failed probe's standard error. It can quote the CLI's settings, so only [`summary`](Self::summary) shows it.
    pub(super) stderr_tail: String,
    pub probed_at: Timestamp,
}

#[derive(Clone)]
pub struct NotReady {
    pub state: State,
    pub detail: String,
    pub stderr_tail: String,
}

impl NotReady {
    pub fn new(state: State, detail: impl ToString) -> Self {
        Self { state, detail: detail.to_string(), stderr_tail: String::new() }
    }
}

impl Readiness {
    pub(super) fn new(harness: &Arc<Harness>, state: State) -> Self {
        let (harness, findings) = (Arc::clone(harness), Arc::default());
        Self { harness, state, findings, detail: None, stderr_tail: String::new(), probed_at: now() }
    }

    pub(super) fn missing(harness: &Arc<Harness>, why: impl ToString) -> Self {
        Self { detail: Some(why.to_string()), ..Self::new(harness, State::Missing) }
    }

    pub(super) fn with(self, NotReady { state, detail, stderr_tail }: NotReady) -> Self {
        Self { state, detail: Some(detail), stderr_tail, ..self }
    }

    /// Whether a turn may succeed, as far as anyone can tell without one.
    pub fn is_worth_trying(&self) -> bool {
        matches!(self.state, State::Checking | State::Ready | State::Slow | State::LoginRefused)
    }

    pub fn model_ids(&self) -> Vec<String> {
        self.harness.model_ids(&self.findings.models)
    }

    pub fn login_method(&self) -> Option<&str> {
        match &self.findings.login {
            Login::Present(method) => method.as_deref(),
            Login::Missing | Login::Unknown => None,
        }
    }

    /// One line for the operator.
    pub fn summary(&self) -> String {
        if self.state != State::Ready {
            let stderr = Vec::from_iter(self.stderr_tail.split_whitespace()).join(" ");
            let parts = [self.detail.clone(), Some(stderr).filter(|text| !text.is_empty())];
            return Vec::from_iter(parts.into_iter().flatten()).join(": ");
        }
        let Harness { settings, description } = &*self.harness;
        let login = self.login_method().map(|method| format!("login: {method}"));
        let note = description.diagnostic_note.map(String::from);
        let pool =
            settings.pool.as_ref().map(|pool| format!("in {} containers of {}", pool.size, pool.image));
        let facts =
            [Some("ready".into()), pool, self.findings.version.clone(), login, self.detail.clone(), note];
        Vec::from_iter(facts.into_iter().flatten()).join(", ")
    }
}

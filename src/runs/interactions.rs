//! The interactions of one attempt: passes each stored response to the worker, and ends a wait whose time is up.

use std::time::Duration;

use super::Run;
use crate::model::clock::steady_now;
use crate::model::{Ask, Response, Timestamp};
use crate::store::{self, Pending, Store, StoredInteraction};
use crate::worker::ReportSource;

/// A timer stands still while the machine is suspended, so a long wait is checked this often.
const MAX_SLEEP: Duration = Duration::from_secs(60);
/// For a response that found the worker's queue of commands full.
const RESEND_DELAY: Duration = Duration::from_millis(50);

/// Those that the worker still waits on.
#[derive(Default)]
pub struct OpenInteractions(Vec<Open>);

struct Open {
    id: String,
    is_question: bool,
    expires_at: Option<Timestamp>,
    response: Option<Response>,
    /// Whether this daemon has sent the response. A worker ignores one that it has had.
    is_sent: bool,
}

impl OpenInteractions {
    /// Reads them from the store, which has the say on each response. Expires those that are due.
    pub async fn refresh(&mut self, store: &Store, run: &Run) -> store::Result<()> {
        if self.next_expiry().is_some_and(|at| at <= steady_now()) {
            store.with_retry(|| store.expire_interactions(run.num)).await?;
        }
        let describe = |StoredInteraction { interaction, expires_at, response, .. }| Open {
            is_sent: self.0.iter().any(|known| known.id == interaction.id && known.is_sent),
            is_question: matches!(interaction.ask, Ask::Questions(_)),
            id: interaction.id,
            expires_at,
            response,
        };
        let stored = store.with_retry(|| store.open_interactions(run.num)).await?;
        self.0 = stored.into_iter().map(describe).collect();
        Ok(())
    }

    pub fn pending(&self) -> Vec<Pending> {
        let pending = self.0.iter().filter(|open| open.response.is_none());
        pending.map(|open| Pending { id: open.id.clone(), is_question: open.is_question }).collect()
    }

    /// Whether the CLI can do nothing until a person responds.
    pub fn are_all_pending(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|open| open.response.is_none())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn send_responses(&mut self, source: &impl ReportSource, run_key: &str) {
        for open in self.0.iter_mut().filter(|open| !open.is_sent) {
            open.is_sent = open.response.as_ref().is_some_and(|it| source.respond(run_key, &open.id, it));
        }
    }

    /// How long until [`refresh`](Self::refresh) is due, if nothing else happens. `can_send` is whether responses were sent.
    pub fn next_check(&self, can_send: bool) -> Option<Duration> {
        if can_send && self.0.iter().any(|open| open.response.is_some() && !open.is_sent) {
            return Some(RESEND_DELAY);
        }
        let left = self.next_expiry()?.saturating_sub(steady_now()).max(0);
        Some(Duration::from_millis(left.cast_unsigned()).min(MAX_SLEEP))
    }

    fn next_expiry(&self) -> Option<Timestamp> {
        self.0.iter().filter(|open| open.response.is_none()).filter_map(|open| open.expires_at).min()
    }
}

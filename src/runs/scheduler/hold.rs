//! Puts a person at the front of a session's queues, so that its turns wait as they would behind another turn.

use std::time::Duration;

use tokio::time::timeout;

use super::Scheduler;
use super::session_queue::QueuePosition;
use crate::store::{Conversation, RunNum};

/// Stands in a queue for the person. No run has this number.
const PERSON: RunNum = -1;
/// A request keeps its reservation for longer only while it waits for capacity.
const RESERVE_TIMEOUT: Duration = Duration::from_secs(2);

impl Scheduler {
    /// `None` if the session has a turn or a hold. `sharing` are the harnesses that it can move between.
    pub async fn hold(&self, session: Conversation, sharing: Vec<String>) -> Option<Vec<QueuePosition>> {
        let mut reservations = Vec::new();
        for queue in self.queues_of(session, sharing) {
            let reserved = timeout(RESERVE_TIMEOUT, queue.reserve()).await.ok()?;
            reservations.push(reserved.filter(|it| !it.is_behind_others())?);
        }
        Some(reservations.into_iter().map(|it| it.accept(PERSON)).collect())
    }

    /// For a hold of an earlier daemon. Call this before any run is restored.
    pub fn restore_hold(&self, session: Conversation, sharing: Vec<String>) -> Vec<QueuePosition> {
        self.queues_of(session, sharing).into_iter().map(|queue| queue.push(PERSON)).collect()
    }
}

//! Makes the turns of one session run one at a time, in the order they arrived.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use crate::store::RunNum;

/// Counts the running turn, the queued turns, and the requests that are not yet accepted.
const MAX_TURNS: usize = 64;

#[derive(Default)]
pub struct SessionQueue {
    /// A request holds this from its arrival until it is accepted or refused, so that no request overtakes another.
    admitting: Arc<Mutex<()>>,
    accepted: watch::Sender<VecDeque<RunNum>>,
}

/// Reserves the end of the queue for a request that is not yet accepted.
pub struct Reservation {
    queue: Arc<SessionQueue>,
    _admitting: OwnedMutexGuard<()>,
}

/// An accepted run's position in the queue. Dropping it lets the next run start.
pub struct QueuePosition {
    queue: Arc<SessionQueue>,
    run: RunNum,
}

impl SessionQueue {
    /// Waits until the session's earlier requests are accepted or refused. Returns `None` if the queue is full.
    pub async fn reserve(self: Arc<Self>) -> Option<Reservation> {
        // Each request and run in the queue holds one reference.
        if Arc::strong_count(&self) > MAX_TURNS {
            return None;
        }
        Some(Reservation { _admitting: Arc::clone(&self.admitting).lock_owned().await, queue: self })
    }

    pub fn behind_others(&self) -> Vec<RunNum> {
        self.accepted.borrow().iter().skip(1).copied().collect()
    }

    pub fn push(self: Arc<Self>, run: RunNum) -> QueuePosition {
        self.accepted.send_modify(|accepted| accepted.push_back(run));
        QueuePosition { queue: self, run }
    }
}

impl Reservation {
    pub fn is_behind_others(&self) -> bool {
        !self.queue.accepted.borrow().is_empty()
    }

    pub fn accept(self, run: RunNum) -> QueuePosition {
        self.queue.push(run)
    }
}

impl QueuePosition {
    pub async fn reach_front(&self) {
        let _ =
            self.queue.accepted.subscribe().wait_for(|accepted| accepted.front() == Some(&self.run)).await;
    }
}

impl Drop for QueuePosition {
    fn drop(&mut self) {
        self.queue.accepted.send_modify(|accepted| accepted.retain(|run| *run != self.run));
    }
}

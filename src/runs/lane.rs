//! Makes the turns of one conversation run one at a time, in the order they came.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use crate::store::RunNum;

/// Accepted or not, the one that is running included.
const MAX_TURNS: usize = 64;

#[derive(Default)]
pub struct Lane {
    /// Held from a request's arrival until it is accepted or refused, so that none overtakes another.
    door: Arc<Mutex<()>>,
    accepted: watch::Sender<VecDeque<RunNum>>,
}

/// A request at the front of a lane's door.
pub struct Entrance {
    lane: Arc<Lane>,
    _door: OwnedMutexGuard<()>,
}

/// An accepted run's place in its lane. Dropping it lets the next one go.
pub struct Place {
    lane: Arc<Lane>,
    run: RunNum,
}

impl Lane {
    /// `None` if the lane is full.
    pub async fn enter(self: Arc<Self>) -> Option<Entrance> {
        // Each request in the lane holds one reference.
        if Arc::strong_count(&self) > MAX_TURNS {
            return None;
        }
        Some(Entrance { _door: Arc::clone(&self.door).lock_owned().await, lane: self })
    }

    pub fn join(self: Arc<Self>, run: RunNum) -> Place {
        self.accepted.send_modify(|accepted| accepted.push_back(run));
        Place { lane: self, run }
    }
}

impl Entrance {
    pub fn is_behind_others(&self) -> bool {
        !self.lane.accepted.borrow().is_empty()
    }

    pub fn join(self, run: RunNum) -> Place {
        self.lane.join(run)
    }
}

impl Place {
    pub async fn reach_front(&self) {
        let _ = self.lane.accepted.subscribe().wait_for(|accepted| accepted.front() == Some(&self.run)).await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.lane.accepted.send_modify(|accepted| accepted.retain(|run| *run != self.run));
    }
}

//! How many renders run at once, and how many wait, first come first served.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

const MAX_WAITING: usize = 16;

/// The right to run one render.
pub type Slot = OwnedSemaphorePermit;

#[derive(Debug, Clone, Copy)]
pub enum Busy {
    QueueFull,
    QueueTimeout,
}

pub struct Queue {
    max_running: u32,
    slots: Arc<Semaphore>,
    waiting_room: Semaphore,
}

impl Queue {
    pub fn new(max_running: u32) -> Self {
        let slots = Arc::new(Semaphore::new(max_running as usize));
        Self { max_running, slots, waiting_room: Semaphore::new(MAX_WAITING) }
    }

    /// Takes every slot of an idle queue.
    pub fn pause(&self) -> Option<Slot> {
        Arc::clone(&self.slots).try_acquire_many_owned(self.max_running).ok()
    }

    pub async fn admit(&self, patience: Duration) -> Result<Slot, Busy> {
        if let Ok(slot) = Arc::clone(&self.slots).try_acquire_owned() {
            return Ok(slot);
        }
        let _seat = self.waiting_room.try_acquire().map_err(|_| Busy::QueueFull)?;
        let slot = timeout(patience, Arc::clone(&self.slots).acquire_owned()).await;
        slot.ok().and_then(Result::ok).ok_or(Busy::QueueTimeout)
    }
}

//! How many turns run at once, and how many wait, first come first served.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config;
use crate::executor::pool::Occupancy;

/// The right to run one turn.
pub type Slot = OwnedSemaphorePermit;

pub struct Admission {
    pub settings: config::Admission,
    slots: Arc<Semaphore>,
    waiting: AtomicU32,
}

#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub active: u32,
    pub queued: u32,
    pub max_active: u32,
    pub max_queue: u32,
}

#[derive(Debug, Clone, Copy)]
pub enum Overload {
    QueueFull,
    QueueTimeout,
    Pool(Occupancy),
}

impl Admission {
    pub fn new(settings: config::Admission) -> Self {
        let slots = Arc::new(Semaphore::new(settings.max_active.get() as usize));
        Self { settings, slots, waiting: AtomicU32::new(0) }
    }

    pub fn free_slot(&self) -> Option<Slot> {
        Arc::clone(&self.slots).try_acquire_owned().ok()
    }

    /// For a request that can still be refused.
    pub async fn admit(&self) -> Result<Slot, Overload> {
        self.queue_up(self.settings.max_queue).await.ok_or(Overload::QueueFull)
    }

    /// For a run that has been accepted, and so waits however long the queue is.
    pub async fn wait(&self) -> Option<Slot> {
        self.queue_up(u32::MAX).await
    }

    pub fn load(&self) -> Load {
        let max_active = self.settings.max_active.get();
        let free = u32::try_from(self.slots.available_permits()).unwrap_or(max_active);
        Load {
            active: max_active - free,
            queued: self.waiting.load(Relaxed),
            max_active,
            max_queue: self.settings.max_queue,
        }
    }

    async fn queue_up(&self, max_queue: u32) -> Option<Slot> {
        struct Waiting<'a>(&'a AtomicU32);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        if let Some(slot) = self.free_slot() {
            return Some(slot);
        }
        self.waiting
            .fetch_update(Relaxed, Relaxed, |waiting| (waiting < max_queue).then_some(waiting + 1))
            .ok()?;
        let _waiting = Waiting(&self.waiting);
        Arc::clone(&self.slots).acquire_owned().await.ok()
    }
}

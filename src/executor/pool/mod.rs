//! A harness's pool: slots that each have a container, and run one turn at a time.

mod blueprint;
mod fleet;
mod layout;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::select_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

pub use blueprint::Blueprint;
pub use layout::{SCRATCH_DIR, cli_env, resolve_cwd};

use super::eviction;
use super::idle::Idle;
use crate::config;
use crate::harness::Harness;
use crate::process::container::Container;
use crate::turn::{Failure, FailureKind};
use crate::worker::link::Job;
use fleet::Fleet;

pub struct Pool {
    harness: Arc<Harness>,
    settings: config::Pool,
    idle: Arc<Idle>,
    /// One past the pool's size is here only while it is being wound up.
    slots: Mutex<BTreeMap<usize, Arc<Slot>>>,
    queue: Semaphore,
    fleet: Fleet,
}

struct Slot {
    number: usize,
    turn: Arc<Semaphore>,
    last_used: Mutex<Instant>,
    /// Held while its container is looked at or replaced.
    upkeep: tokio::sync::Mutex<()>,
}

/// The right to run one turn in a slot.
pub struct Seat {
    pool: Arc<Pool>,
    slot: Arc<Slot>,
    turn: Option<OwnedSemaphorePermit>,
    /// As it was a moment ago, or why there is none.
    container: Option<Result<(Container, String), String>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Occupancy {
    pub executor: config::Executor,
    pub size: usize,
    pub busy: usize,
    pub queued: usize,
    pub deadline: Option<Duration>,
}

impl Pool {
    /// `owner` tells this bridge's containers from any other's.
    pub(super) fn new(harness: &Arc<Harness>, owner: &str, idle: &Arc<Idle>) -> Option<Self> {
        let settings = harness.settings.pool.clone()?;
        Some(Self {
            harness: Arc::clone(harness),
            idle: Arc::clone(idle),
            slots: Mutex::default(),
            queue: Semaphore::new(settings.max_queue),
            fleet: Fleet::new(format!("{owner}.{}", harness.name())),
            settings,
        })
    }

    /// For a request that can still be refused. A session waits for its own slot, whichever others are free.
    pub async fn admit(self: &Arc<Self>, own_slot: Option<usize>) -> Result<Seat, Occupancy> {
        if let Some(seat) = self.choices(own_slot).into_iter().find_map(|number| self.free_seat(number)) {
            return Ok(seat);
        }
        let place = self.queue.try_acquire().map_err(|_| self.occupancy())?;
        let seat =
            timeout(self.settings.acquire_deadline.unwrap_or(Duration::MAX), self.wait(own_slot)).await;
        drop(place);
        seat.map_err(|_| self.occupancy())
    }

    /// For a run that has been accepted, and so waits however long it takes.
    pub async fn wait(self: &Arc<Self>, own_slot: Option<usize>) -> Seat {
        let take = async |slot: Arc<Slot>| {
            let turn = Arc::clone(&slot.turn).acquire_owned().await.ok();
            Seat { pool: Arc::clone(self), slot, turn, container: None }
        };
        select_all(self.choices(own_slot).into_iter().map(|number| Box::pin(take(self.slot(number))))).await.0
    }

    /// Also of a slot that the pool no longer has, for a turn that is still running there.
    pub fn free_seat(self: &Arc<Self>, number: usize) -> Option<Seat> {
        let slot = self.slot(number);
        let turn = Arc::clone(&slot.turn).try_acquire_owned().ok()?;
        Some(Seat { pool: Arc::clone(self), slot, turn: Some(turn), container: None })
    }

    pub fn occupancy(&self) -> Occupancy {
        let config::Pool { executor, size, max_queue, acquire_deadline, .. } = self.settings;
        let slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let busy = slots.values().filter(|slot| slot.is_busy()).count();
        Occupancy {
            executor,
            size,
            busy,
            queued: max_queue - self.queue.available_permits(),
            deadline: acquire_deadline,
        }
    }

    /// Best first. Taking a slot ends the idle worker there, and what it has left running.
    fn choices(&self, own_slot: Option<usize>) -> Vec<usize> {
        if let Some(own) = own_slot.filter(|own| *own < self.settings.size) {
            return vec![own];
        }
        let mut numbers = Vec::from_iter(0..self.settings.size);
        numbers.sort_by_cached_key(|number| {
            *self.slot(*number).last_used.lock().unwrap_or_else(PoisonError::into_inner)
        });
        let (mut vacant, mut taken) = (Vec::new(), Vec::new());
        for number in numbers {
            match self.idle.tenant(&self.settings.container_name(number)) {
                Some(stake) => taken.push((number, stake)),
                None => vacant.push(number),
            }
        }
        vacant.extend(eviction::order(taken, self.settings.size));
        vacant
    }

    fn slot(&self, number: usize) -> Arc<Slot> {
        let new = || Slot {
            number,
            turn: Arc::new(Semaphore::new(1)),
            last_used: Mutex::new(Instant::now()),
            upkeep: tokio::sync::Mutex::default(),
        };
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(slots.entry(number).or_insert_with(|| Arc::new(new())))
    }
}

impl Slot {
    fn is_busy(&self) -> bool {
        self.turn.available_permits() == 0
    }
}

impl Seat {
    pub fn number(&self) -> usize {
        self.slot.number
    }

    /// Replaces the slot's container if it is dead or out of date. Returns whether it now has one.
    pub async fn furnish(&mut self) -> bool {
        self.container.insert(self.pool.container_of(&self.slot).await).is_ok()
    }

    /// Call when time has passed since [`furnish`](Self::furnish).
    pub fn doubt_container(&mut self) {
        self.container = None;
    }

    /// Points `job` at the slot's container, and returns the id of its image.
    pub async fn host(&mut self, job: &mut Job) -> Result<String, Failure> {
        let container = match self.container.take() {
            Some(known) => known,
            None => self.pool.container_of(&self.slot).await,
        };
        let (container, image) = container
            .map_err(|why| Failure::new(FailureKind::CliMissing, format!("{}: {why}", job.harness)))?;
        job.container = Some(container);
        job.login_fix = self.pool.harness.login_fix_in(self.number());
        Ok(image)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        *self.slot.last_used.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        self.turn = None;
        self.pool.fleet.note_turn_ended();
    }
}

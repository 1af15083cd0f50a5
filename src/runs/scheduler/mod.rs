//! Decides when each run may start.
//!
//! A run waits for up to three things, in this order: the earlier turns of its session, a slot if its harness has a
//! pool, and one of the `admission.max_active` permits. The slot comes before the permit, so that turns that wait for a
//! full pool or a stuck container engine do not hold up other harnesses.
//!
//! A request that is not yet accepted waits in memory, for a limited time, and can be refused. A run that is accepted
//! is in the store, and waits as long as it must.

mod capacity;
mod hold;
mod session_queue;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

pub use session_queue::{QueuePosition, Reservation};

use super::weak_map::WeakMap;
use crate::config;
use crate::model::BackendKind;
use crate::pool::{Pool, Pools, SlotLease};
use crate::store::{Conversation, RunInfo, RunNum, Store, StoredRun};
use capacity::{Acquired, Capacity, Permit, Resource};
use session_queue::SessionQueue;

pub struct Scheduler {
    capacity: Arc<Capacity>,
    sessions: WeakMap<Conversation, SessionQueue>,
    pools: Pools,
    store: Store,
}

/// What one attempt holds while it runs. Dropping it lets the next run start.
#[derive(Default)]
pub struct Allocation {
    /// The lease is dropped before its permit, so that it has ended when the slot's next turn begins.
    slot: Option<(SlotLease, Permit)>,
    active_permit: Option<Permit>,
    /// Held in place of `active_permit` while the run waits for a person.
    waiting_permit: Option<Permit>,
}

/// One of the `admission.max_active` places.
pub struct Place(Permit);

impl Allocation {
    /// `None` if the run's harness has no pool.
    pub fn slot(&mut self) -> Option<&mut SlotLease> {
        self.slot.as_mut().map(|(lease, _)| lease)
    }

    pub fn has_stepped_aside(&self) -> bool {
        self.waiting_permit.is_some()
    }

    pub fn rejoin(&mut self, Place(permit): Place) {
        (self.active_permit, self.waiting_permit) = (Some(permit), None);
    }
}

/// How many runs are active and waiting, among all CLIs or among all upstreams.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub active: u32,
    pub queued: u32,
    pub max_active: u32,
    pub max_queue: u32,
}

/// How many slots of a pool are in use, and how many turns wait for one.
#[derive(Debug, Clone, Copy)]
pub struct Occupancy {
    pub executor: config::Executor,
    pub size: usize,
    pub busy: usize,
    pub queued: usize,
    pub deadline: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub enum Overload {
    QueueFull(Load),
    QueueTimeout(Load),
    /// The pool's queue is full, or its deadline has passed.
    Pool(Occupancy),
}

/// Bounds how many may wait for a resource, and for how long.
#[derive(Clone, Copy)]
struct WaitLimit {
    max_waiters: usize,
    timeout: Duration,
}

const NO_LIMIT: WaitLimit = WaitLimit { max_waiters: usize::MAX, timeout: Duration::MAX };
const NO_WAIT: WaitLimit = WaitLimit { max_waiters: 0, timeout: Duration::ZERO };
/// Bounds the runs that are accepted only to wait for a place.
const MAX_QUEUED_RUNS: usize = 256;

impl Scheduler {
    pub fn new(settings: config::Admission, max_waiting: usize, pools: Pools, store: Store) -> Self {
        Self {
            capacity: Arc::new(Capacity::new(settings, max_waiting)),
            sessions: WeakMap::default(),
            pools,
            store,
        }
    }

    /// Admits a request that is not yet accepted. A turn that is behind others of its session gets no allocation: it
    /// is accepted at once, and calls [`wait`](Self::wait) later. So does one that `can_queue`, if it has to wait at all.
    pub async fn admit(
        &self,
        run: &RunInfo,
        can_queue: bool,
    ) -> Result<(Vec<Reservation>, Option<Allocation>), Overload> {
        let mut reservations = Vec::new();
        for queue in self.session_queues(run) {
            let reserved = timeout(self.queue_limit().timeout, queue.reserve()).await;
            let reserved = reserved.map_err(|_| Overload::QueueTimeout(self.load(run.backend)))?;
            reservations.push(reserved.ok_or_else(|| Overload::QueueFull(self.load(run.backend)))?);
        }
        if reservations.iter().any(Reservation::is_behind_others) {
            return Ok((reservations, None));
        }
        if !can_queue {
            return Ok((reservations, Some(self.allocate(run, |usual| usual).await?)));
        }
        let allocation = self.allocate(run, |_| NO_WAIT).await;
        let pool_queue = self.pool(run).map_or(0, |pool| self.occupancy(&run.harness, pool).queued);
        let is_full = self.load(run.backend).queued as usize + pool_queue >= MAX_QUEUED_RUNS;
        Ok((reservations, allocation.map(Some).or_else(|full| if is_full { Err(full) } else { Ok(None) })?))
    }

    /// Frees the place of a run that waits for a person, unless `interactions.max_waiting` others have done that.
    pub fn step_aside(&self, allocation: &mut Allocation) {
        if allocation.active_permit.is_some()
            && let Acquired::Now(permit) = self.capacity.acquire(vec![Resource::Waiting], 0)
        {
            (allocation.active_permit, allocation.waiting_permit) = (None, Some(permit));
        }
    }

    /// For a run that has stepped aside. It queues like any other.
    pub async fn wait_for_place(&self) -> Place {
        loop {
            match self.capacity.acquire(vec![Resource::CliTurn], usize::MAX) {
                Acquired::Now(permit) => return Place(permit),
                Acquired::Later(permit) => {
                    if let Ok(permit) = permit.await {
                        return Place(permit);
                    }
                }
                Acquired::QueueFull => {}
            }
        }
    }

    /// Gives a run that has stepped aside its place again, even if that exceeds the limit.
    pub fn rejoin_now(&self, allocation: &mut Allocation) {
        if allocation.has_stepped_aside() {
            allocation.rejoin(Place(self.capacity.force_acquire(Resource::CliTurn)));
        }
    }

    /// How many accepted runs are behind another of their session.
    pub fn count_behind_others(&self) -> usize {
        BTreeSet::from_iter(self.sessions.values().iter().flat_map(|queue| queue.behind_others())).len()
    }

    /// Puts an accepted run at the end of its session's queues.
    pub fn enqueue(&self, run: &RunInfo, num: RunNum) -> Vec<QueuePosition> {
        self.session_queues(run).into_iter().map(|queue| queue.push(num)).collect()
    }

    /// Waits until an accepted run may start, and has all that it needs in `allocation`.
    ///
    /// A recovered run has that already, unless its harness was given a pool during the restart. Its job must not start
    /// on the host then, so it waits for a slot. It releases its permit first, or it could deadlock with the slot's holder.
    pub async fn wait(&self, run: &RunInfo, positions: &[QueuePosition], allocation: &mut Allocation) {
        for position in positions {
            position.reach_front().await;
        }
        while allocation.slot.is_none() && (allocation.active_permit.is_none() || self.pool(run).is_some()) {
            allocation.active_permit = None;
            *allocation = self.allocate(run, |_| NO_LIMIT).await.unwrap_or_default();
        }
    }

    /// Schedules a run that an earlier daemon accepted. A run that has a worker is running already, so it gets its
    /// allocation even if that exceeds a limit.
    pub fn restore(&self, run: &StoredRun) -> (Vec<QueuePosition>, Allocation) {
        let slot = self.pool(&run.info).zip(run.state.slot).map(|(pool, number)| {
            (pool.lease(number), self.capacity.force_acquire(slot(&run.info.harness, number)))
        });
        let active_permit =
            run.state.worker.is_some().then(|| self.capacity.force_acquire(Resource::CliTurn));
        (self.enqueue(&run.info, run.num), Allocation { slot, active_permit, waiting_permit: None })
    }

    pub fn load(&self, backend: BackendKind) -> Load {
        let (active, queued) = self.capacity.count(&resource_for(backend));
        let max_active = self.capacity.limit(&resource_for(backend));
        let [active, queued, max_active] = [active, queued, max_active].map(|count| count as u32);
        Load { active, queued, max_active, max_queue: self.capacity.settings.max_queue }
    }

    pub fn pools(&self) -> impl Iterator<Item = (&str, Occupancy)> {
        self.pools.iter().map(|(harness, pool)| (harness.as_str(), self.occupancy(harness, pool)))
    }

    /// `limit` is given the usual limit on each wait, and returns the one that holds.
    async fn allocate(
        &self,
        run: &RunInfo,
        limit: fn(WaitLimit) -> WaitLimit,
    ) -> Result<Allocation, Overload> {
        let mut slot = None;
        if let Some(pool) = self.pool(run) {
            let config::Pool { max_queue, acquire_deadline, .. } = pool.settings;
            let pool_limit =
                WaitLimit { max_waiters: max_queue, timeout: acquire_deadline.unwrap_or(Duration::MAX) };
            let acquired = self.acquire_slot(run, pool, limit(pool_limit)).await;
            let (lease, _) =
                slot.insert(acquired.ok_or_else(|| Overload::Pool(self.occupancy(&run.harness, pool)))?);
            // With no container the job will be refused, so it needs no permit.
            if !lease.prepare_container().await {
                return Ok(Allocation { slot, ..Allocation::default() });
            }
        }
        let limit = limit(self.queue_limit());
        let active_permit = match self.capacity.acquire(vec![resource_for(run.backend)], limit.max_waiters) {
            Acquired::Now(permit) => permit,
            Acquired::QueueFull => return Err(Overload::QueueFull(self.load(run.backend))),
            Acquired::Later(permit) => {
                // The container may die during the wait.
                slot.iter_mut().for_each(|(lease, _)| lease.forget_container());
                let permit = timeout(limit.timeout, permit).await.ok().and_then(Result::ok);
                permit.ok_or_else(|| Overload::QueueTimeout(self.load(run.backend)))?
            }
        };
        Ok(Allocation { slot, active_permit: Some(active_permit), waiting_permit: None })
    }

    async fn acquire_slot(
        &self,
        run: &RunInfo,
        pool: &Arc<Pool>,
        limit: WaitLimit,
    ) -> Option<(SlotLease, Permit)> {
        let session_slot = match run.conversation() {
            // If this read fails, so does the later read of the session, which reports the error.
            Some(it) => self.store.with_retry(|| self.store.slot_of(it.clone())).await.unwrap_or(None),
            None => None,
        };
        let choices = pool.rank_slots(session_slot).into_iter().map(|number| slot(&run.harness, number));
        let permit = match self.capacity.acquire(choices.collect(), limit.max_waiters) {
            Acquired::Now(permit) => permit,
            Acquired::Later(permit) => timeout(limit.timeout, permit).await.ok()?.ok()?,
            Acquired::QueueFull => return None,
        };
        let Resource::Slot { number, .. } = permit.resource else { return None };
        Some((pool.lease(number), permit))
    }

    fn occupancy(&self, harness: &str, pool: &Pool) -> Occupancy {
        let config::Pool { executor, size, acquire_deadline: deadline, .. } = pool.settings;
        let (busy, queued) = self.capacity.count(&slot(harness, 0));
        Occupancy { executor, size, busy, queued, deadline }
    }

    fn queue_limit(&self) -> WaitLimit {
        let config::Admission { max_queue, queue_timeout, .. } = self.capacity.settings;
        WaitLimit { max_waiters: max_queue as usize, timeout: queue_timeout.limit().unwrap_or(Duration::MAX) }
    }

    /// A named session that can move between harnesses waits on all of them. They are sorted, so that two requests
    /// cannot each hold a reservation that the other waits for.
    fn session_queues(&self, run: &RunInfo) -> Vec<Arc<SessionQueue>> {
        run.conversation().map(|own| self.queues_of(own, run.sharing_harnesses())).unwrap_or_default()
    }

    fn queues_of(&self, own: Conversation, sharing: Vec<String>) -> Vec<Arc<SessionQueue>> {
        let harnesses = BTreeSet::from_iter(sharing.into_iter().chain([own.harness.clone()]));
        let queue = |harness| {
            self.sessions.get_or_insert(
                Conversation { harness, ..own.clone() },
                SessionQueue::default(),
                |_| true,
            )
        };
        harnesses.into_iter().map(queue).collect()
    }

    fn pool(&self, run: &RunInfo) -> Option<&Arc<Pool>> {
        self.pools.get(&run.harness).filter(|_| run.backend == BackendKind::Cli)
    }
}

fn resource_for(backend: BackendKind) -> Resource {
    if backend == BackendKind::Cli { Resource::CliTurn } else { Resource::UpstreamCall }
}

fn slot(harness: &str, number: usize) -> Resource {
    Resource::Slot { harness: harness.to_owned(), number }
}

//! What a turn needs before it can run: a place among all turns, a slot if its harness has a pool, and a worker.

use std::sync::Arc;

use tokio::time::timeout;

use super::Runs;
use super::admission::{Admission, Overload, Slot};
use crate::executor::Worker;
use crate::executor::pool::{Pool, Seat};
use crate::sessions::Plan;
use crate::store::{Dispatch, RunHead, StoredRun};
use crate::turn::{Failure, FailureKind, Route};
use crate::worker::link::Job;

/// Dropping it lets the next turn in. The seat is always taken first, so that turns that wait for a full pool or a
/// stuck engine keep no other harness's out.
#[derive(Default)]
pub struct Room {
    seat: Option<Seat>,
    _slot: Option<Slot>,
}

impl Room {
    /// A seat with no container needs no slot: its job will be refused.
    async fn fill(
        mut seat: Option<Seat>,
        admission: &Admission,
        wait: impl Future<Output = Result<Option<Slot>, Overload>>,
    ) -> Result<Self, Overload> {
        if let Some(unready) = &mut seat
            && !unready.furnish().await
        {
            return Ok(Self { seat, _slot: None });
        }
        let mut slot = admission.free_slot();
        if slot.is_none() {
            slot = wait.await?;
            seat.iter_mut().for_each(Seat::doubt_container);
        }
        Ok(Self { seat, _slot: slot })
    }
}

impl Runs {
    /// For a request that can still be refused.
    pub(super) async fn admit_to_room(&self, head: &RunHead) -> Result<Room, Overload> {
        let seat = match self.pool(head) {
            Some(pool) => Some(pool.admit(self.own_slot(head).await).await.map_err(Overload::Pool)?),
            None => None,
        };
        let admission = self.admission_for(head.route);
        Room::fill(seat, admission, async { self.in_queue_time(admission.admit()).await.map(Some) }).await
    }

    pub(super) async fn wait_for_room(&self, head: &RunHead) -> Room {
        let seat = self.wait_for_seat(head).await;
        Room::fill(seat, &self.admission, async { Ok(self.admission.wait().await) }).await.unwrap_or_default()
    }

    /// For a run that an earlier daemon dispatched, and so runs whether there is room or not.
    pub(super) fn retake_room(&self, run: &StoredRun) -> Room {
        let seat = self.pool(&run.head).zip(run.progress.slot).and_then(|(pool, slot)| pool.free_seat(slot));
        Room { seat, _slot: self.admission.free_slot() }
    }

    /// A call to an upstream costs no process, so those have a limit of their own.
    pub(super) fn admission_for(&self, route: Route) -> &Admission {
        if route == Route::Cli { &self.admission } else { &self.upstream_admission }
    }

    pub(super) async fn in_queue_time<T>(
        &self,
        wait: impl Future<Output = Result<T, Overload>>,
    ) -> Result<T, Overload> {
        match self.admission.settings.queue_timeout.limit() {
            Some(limit) => timeout(limit, wait).await.unwrap_or(Err(Overload::QueueTimeout)),
            None => wait.await,
        }
    }

    /// Every job passes through here, so none that is meant for a container can start on the host.
    pub(super) async fn place(&self, head: &RunHead, room: &mut Room, job: &mut Job) -> Result<(), Failure> {
        if room.seat.is_none() {
            room.seat = self.wait_for_seat(head).await;
        }
        let image = match &mut room.seat {
            Some(seat) => Some(seat.host(job).await?),
            None => None,
        };
        self.readiness.fit(&job.harness, &mut job.launch, job.container.clone().zip(image)).await
    }

    pub(super) async fn lease(
        &self,
        head: &RunHead,
        room: &mut Room,
        plan: &mut Plan,
    ) -> Result<(Worker, Dispatch), Failure> {
        self.place(head, room, &mut plan.job).await?;
        let conversation = head.conversation();
        let worker =
            self.executor.lease(conversation.as_ref(), &plan.job, plan.can_move).await.map_err(|error| {
                tracing::error!("cannot start a worker: {error}");
                Failure::new(FailureKind::Internal, format!("cannot start a worker: {error}"))
            })?;
        plan.settle_with(&worker);
        let dispatch = plan.dispatch_to(&worker, room.seat.as_ref());
        Ok((worker, dispatch))
    }

    async fn wait_for_seat(&self, head: &RunHead) -> Option<Seat> {
        Some(self.pool(head)?.wait(self.own_slot(head).await).await)
    }

    async fn own_slot(&self, head: &RunHead) -> Option<usize> {
        let conversation = head.conversation()?;
        // If this fails, so does reading the session for the plan.
        self.store.persist(|| self.store.slot_of(conversation.clone())).await.ok()?
    }

    fn pool(&self, head: &RunHead) -> Option<&Arc<Pool>> {
        self.executor.pools.get(&head.harness).filter(|_| head.route == Route::Cli)
    }
}

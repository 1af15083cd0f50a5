//! An attempt sends a run to one worker or upstream, and stores the events that come back until there is an outcome.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::sleep;

use super::interactions::OpenInteractions;
use super::job::JobBuilder;
use super::progress::RunProgress;
use super::scheduler::{Allocation, QueuePosition};
use super::{Context, Run, fallback, parking};
use crate::model::{BackendKind, Event, FailureKind, Outcome, Request, clock, now};
use crate::store::{self, RunInfo, Update};
use crate::upstream::{ActiveCall, Call};
use crate::worker::link::{Job, Report};
use crate::worker::{ReportSource, Worker};

/// A worker ends a cancelled turn within seconds. One that takes this long is stuck, and is killed.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(20);

/// The point at which an attempt starts.
pub enum Start {
    /// The run is accepted, and must wait for the scheduler.
    Queued,
    /// The store names the worker, which has not been sent the job yet.
    Dispatched { worker: Worker, job: Box<Job>, request: Arc<Request> },
    /// An earlier daemon chose this worker, and may or may not have sent it the job.
    Recovered { worker_name: String },
    /// The run is a call to an upstream, which has not been made yet.
    Upstream(Call),
    /// An earlier daemon stopped in the middle of a call to an upstream.
    InterruptedUpstream,
}

pub struct Attempt<'a> {
    context: &'a Context,
    run: &'a Run,
    /// The run, with this attempt's target.
    pub info: Arc<RunInfo>,
    /// Names this attempt to its worker.
    key: String,
    pub progress: RunProgress,
    /// The worker that the store names for the run. The run's task must release it.
    pub worker: Option<Worker>,
    /// The run's request, once the run has had a worker.
    pub request: Option<Arc<Request>>,
    pub allocation: Allocation,
    interactions: OpenInteractions,
}

impl<'a> Attempt<'a> {
    pub fn new(context: &'a Context, run: &'a Run, allocation: Allocation) -> Self {
        let info = run.info();
        let key = info.attempt_key();
        let earlier_events = info.parking.as_ref().map_or(0, |parking| parking.events);
        let progress = RunProgress::new(&key, earlier_events, &run.published.borrow().state);
        let interactions = OpenInteractions::default();
        Self { context, run, info, key, progress, worker: None, request: None, allocation, interactions }
    }

    /// Returns the outcome, which the caller must store. An error means that the store will never take the rest of
    /// the run.
    pub async fn run(&mut self, start: Start, positions: &[QueuePosition]) -> store::Result<Outcome> {
        // The sandbox service reports no tools, so its agent counts as having used one unless it never got the task.
        let is_sandbox = self.info.backend == BackendKind::Sandbox;
        match start {
            Start::Queued => self.wait_and_dispatch(positions).await,
            Start::Dispatched { worker, job, request } => self.send(worker, job, request).await,
            Start::Recovered { worker_name } => self.resume(&worker_name).await,
            Start::Upstream(call) => {
                let Context { upstream_client, settings, .. } = self.context;
                let max_bytes = settings.max_output_bytes.get();
                let info = &self.info;
                let mut call =
                    ActiveCall::start(upstream_client, call, &info.key, max_bytes, !info.is_owners());
                let outcome = self.store_reports(&mut call).await;
                self.progress.turn.used_tools = is_sandbox && !call.was_declined();
                Ok(outcome?.unwrap_or_else(|| self.interrupted("its call broke off")))
            }
            Start::InterruptedUpstream => {
                self.progress.turn.used_tools = is_sandbox;
                Ok(self.interrupted(
                    "the bridge stopped during this call to an upstream, which cannot be taken up again",
                ))
            }
        }
    }

    /// Takes what the store does not have yet. The caller must commit it.
    pub fn take_update(&mut self) -> Update {
        let interaction_timeout = self.context.interactions.timeout.limit().map(clock::millis);
        Update { interaction_timeout, ..self.progress.take_update(self.run) }
    }

    /// Shows readers an update that the store has committed.
    pub fn publish(&self, update: Update) {
        if self.run.published.borrow().state.events == 0 && update.batch.last_seq() > 0 {
            let RunInfo { harness, started_at, .. } = &*self.info;
            self.context.workers.refill_spares(harness);
            let seconds = (now() - started_at).max(0) as f64 / 1000.0;
            self.context
                .registry
                .first_token_seconds
                .get_or_create(&[("harness", harness.clone())])
                .observe(seconds);
        }
        self.run.publish(update, self.interactions.pending(), self.progress.provider_accepted);
    }

    async fn resume(&mut self, worker_name: &str) -> store::Result<Outcome> {
        let (info @ RunInfo { id, key_name, .. }, key) = (&*self.info, &self.key);
        tracing::info!(run_id = id, key = key_name, "run taken up: {}", info.with_key_name(id));
        self.worker = Some(self.context.workers.reconnect(worker_name).await);
        self.request = Some(self.load_request().await?);
        self.interactions.refresh(&self.context.store, self.run).await?;
        // A dead worker may have begun the turn, so its job is never sent again.
        if let Some(worker) = self.worker.take_if(|worker| worker.has_run(key) || !worker.is_linked()) {
            worker.follow(key);
            return self.follow(worker).await;
        }
        // The worker never got the job, and ignores its earlier links from here on. So the run cannot execute twice.
        self.wait_and_dispatch(&[]).await
    }

    /// A recovered run keeps its worker, unless that worker lacks a capability that the job needs.
    async fn wait_and_dispatch(&mut self, positions: &[QueuePosition]) -> store::Result<Outcome> {
        let (context, store, run) = (self.context, &self.context.store, self.run);
        tokio::select! {
            biased;
            () = run.cancel_requested() => return Ok(self.cancel_unsent().await),
            () = async {
                parking::wait(&self.info).await;
                context.scheduler.wait(&self.info, positions, &mut self.allocation).await
            } => {}
        }
        let request = self.load_request().await?;
        let built = async {
            fallback::check_target(context, &self.info, &request).await?;
            let builder = JobBuilder::new(context, &self.info, &request).await?.heeding_cancel_of(run);
            builder.lease_worker_and_build(&self.info, &request, &mut self.allocation, &mut self.worker).await
        };
        // This can take minutes, and must not be dropped in the middle of a checkout.
        let (worker, job, dispatch) = match built.await {
            Ok((worker, ..)) if run.is_being_cancelled() => {
                self.worker = Some(worker);
                return Ok(self.cancel_unsent().await);
            }
            Err(_) if run.is_being_cancelled() => return Ok(self.cancel_unsent().await),
            Ok(built) => built,
            Err(failure) => return Ok(Outcome::Failed(failure)),
        };
        if let Err(error) = store.with_retry(|| store.dispatch(run.num, dispatch.clone())).await {
            context.workers.release(worker, self.info.conversation());
            return Err(error);
        }
        run.published.send_modify(|it| it.state.set_dispatched(&dispatch));
        self.send(worker, job, request).await
    }

    async fn cancel_unsent(&mut self) -> Outcome {
        // If the run brings the results of functions, its cancel also ends the turn that waits for them.
        if let Some(worker) = &mut self.worker {
            worker.give_up_waiting().await;
        }
        Outcome::Cancelled
    }

    async fn send(
        &mut self,
        mut worker: Worker,
        job: Box<Job>,
        request: Arc<Request>,
    ) -> store::Result<Outcome> {
        self.request = Some(request);
        if let Err(missing) = worker.start(&self.key, job) {
            self.worker = Some(worker);
            return Ok(Outcome::failed(FailureKind::Internal, missing.to_string()));
        }
        self.follow(worker).await
    }

    async fn follow(&mut self, mut worker: Worker) -> store::Result<Outcome> {
        let mut outcome = self.store_reports(&mut worker).await;
        if let Ok(None) = outcome {
            // The worker is dead or stuck, but its spool file may hold the rest of the run.
            worker.kill_and_read_spool().await;
            outcome = self.store_reports(&mut worker).await;
        }
        self.worker = Some(worker);
        Ok(outcome?.unwrap_or_else(|| {
            self.interrupted("the run's worker went away before the turn ended, as happens in a reboot or when memory runs out")
        }))
    }

    /// Stores reports until one gives the outcome, and passes on a cancel, responses and inputs. Returns `None` if the
    /// reports stop early.
    async fn store_reports(&mut self, source: &mut impl ReportSource) -> store::Result<Option<Outcome>> {
        let outcome = self.relay(source).await;
        self.interactions = OpenInteractions::default();
        outcome.inspect_err(|_| source.cancel(&self.key))
    }

    async fn relay(&mut self, source: &mut impl ReportSource) -> store::Result<Option<Outcome>> {
        let (Context { store, scheduler, .. }, run) = (self.context, self.run);
        let mut cancel_requested = pin!(run.cancel_requested());
        let mut is_cancel_sent = false;
        let mut reports = Vec::new();
        // Kept from one round to the next, so that the run does not lose its position in the queue.
        let mut rejoining = None;
        loop {
            if self.interactions.are_all_pending() {
                scheduler.step_aside(&mut self.allocation);
            } else if self.interactions.is_empty() {
                // The CLI has stopped waiting by itself, and is at work whether or not there is a place.
                rejoining = None;
                scheduler.rejoin_now(&mut self.allocation);
            } else if !self.allocation.has_stepped_aside() {
                self.interactions.send_responses(source, &self.key);
            } else if rejoining.is_none() {
                rejoining = Some(Box::pin(scheduler.wait_for_place()));
            }
            run.send_inputs(|input| source.add_input(&self.key, input));
            let next_check = self.interactions.next_check(!self.allocation.has_stepped_aside());
            tokio::select! {
                biased;
                () = &mut cancel_requested, if !is_cancel_sent => {
                    source.cancel(&self.key);
                    is_cancel_sent = true;
                    continue;
                }
                Some(place) = OptionFuture::from(rejoining.as_mut()) => {
                    rejoining = None;
                    self.allocation.rejoin(place);
                    continue;
                }
                () = run.wakeup.notified() => {}
                Some(()) = OptionFuture::from(next_check.map(sleep)) => {}
                has_more = source.reports(&mut reports) => {
                    if !has_more {
                        return Ok(None);
                    }
                    match self.store_batch(&mut reports).await? {
                        Some(outcome) => return Ok(Some(outcome)),
                        None => continue,
                    }
                }
                () = sleep(CANCEL_TIMEOUT), if is_cancel_sent => return Ok(None),
            }
            self.interactions.refresh(store, run).await?;
            run.published.send_modify(|it| it.state.pending = self.interactions.pending());
        }
    }

    /// Stores what these reports add. If they end the attempt, it leaves that to the caller, and returns the outcome.
    async fn store_batch(&mut self, reports: &mut Vec<Report>) -> store::Result<Option<Outcome>> {
        let (Context { store, quotas, .. }, run) = (self.context, self.run);
        reports.drain(..).for_each(|report| self.progress.add(report));
        for quota in std::mem::take(&mut self.progress.quotas) {
            let slot = run.published.borrow().state.slot;
            quotas.record(&self.info, slot, quota).await;
        }
        if let Some(outcome) = self.progress.outcome.take() {
            return Ok(Some(outcome));
        }
        let update = self.take_update();
        if update.cli_session.is_some() || update.has_acted || !update.batch.events.is_empty() {
            store.with_retry(|| store.update(run.num, update.clone())).await?;
        }
        if update.batch.events.iter().any(|it| matches!(it, Event::Interaction(_) | Event::Response(..))) {
            self.interactions.refresh(store, run).await?;
            // Whoever sees that the run waits can count on its place being free.
            if self.interactions.are_all_pending() {
                self.context.scheduler.step_aside(&mut self.allocation);
            }
        }
        self.publish(update);
        self.progress.settled_inputs.drain(..).for_each(|id| run.settle_input(&id));
        Ok(None)
    }

    fn interrupted(&self, why: &str) -> Outcome {
        if self.run.is_being_cancelled() {
            Outcome::Cancelled
        } else {
            Outcome::failed(FailureKind::Interrupted, why)
        }
    }

    async fn load_request(&self) -> store::Result<Arc<Request>> {
        let store = &self.context.store;
        store.with_retry(|| store.request(self.run.num)).await.map(Arc::new)
    }
}

//! The task that sees one accepted run to its end.

mod end;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::lane::Place;
use super::room::Room;
use super::tally::Tally;
use super::{Run, Runs};
use crate::executor::Worker;
use crate::sessions::Plan;
use crate::store::{self, RunHead, Update};
use crate::turn::{Failure, FailureKind, Outcome, Request, now};
use crate::upstream::{Call, Feed};
use crate::worker::link::{Job, Report};

/// A worker ends a cancelled turn within seconds, unless it is itself stuck.
const CANCEL_PATIENCE: Duration = Duration::from_secs(20);

/// Old events are folded this many at a time.
const FOLD_EVENTS: u64 = 1000;

pub struct Course {
    runs: Arc<Runs>,
    pub run: Arc<Run>,
    place: Option<Place>,
    room: Room,
    tally: Tally,
    /// Why the store will never take the rest of the run.
    store_failure: Option<store::Error>,
}

pub enum Stage {
    Queued,
    /// The store knows the worker, which has yet to be sent the job.
    Dispatched {
        worker: Worker,
        job: Box<Job>,
        request: Arc<Request>,
    },
    /// An earlier daemon dispatched it, and may or may not have sent the job.
    Recovered {
        worker: String,
    },
    Relayed(Call),
    /// An earlier daemon was relaying it.
    Cut,
}

/// Whatever reports on a run.
trait Source {
    fn cancel(&self, run: &str);

    /// Waits for reports and takes all that have come. `false` when there will be no more. Cancel safe.
    fn reports(&mut self, reports: &mut Vec<Report>) -> impl Future<Output = bool> + Send;
}

impl Source for Worker {
    fn cancel(&self, run: &str) {
        Worker::cancel(self, run);
    }

    async fn reports(&mut self, reports: &mut Vec<Report>) -> bool {
        Worker::reports(self, reports).await
    }
}

impl Source for Feed {
    fn cancel(&self, _: &str) {
        Feed::cancel(self);
    }

    async fn reports(&mut self, reports: &mut Vec<Report>) -> bool {
        Feed::reports(self, reports).await
    }
}

impl Course {
    pub fn new(runs: &Arc<Runs>, run: Arc<Run>, place: Option<Place>, room: Room) -> Self {
        let tally = Tally::new(&run.head.key, &run.state.borrow().progress);
        Self { runs: Arc::clone(runs), run, place, room, tally, store_failure: None }
    }

    pub fn spawn(self, stage: Stage) {
        match stage {
            Stage::Relayed(_) => self.runs.relays.clone().spawn(self.run_from(stage)),
            _ => tokio::spawn(self.run_from(stage)),
        };
    }

    async fn run_from(mut self, stage: Stage) {
        let (mut worker, request, started) = match stage {
            Stage::Relayed(call) => {
                let max_bytes = self.runs.settings.max_output_bytes.get();
                let mut feed = Feed::start(&self.runs.client, call, &self.run.head.key, max_bytes);
                let outcome = self
                    .commit_reports(&mut feed)
                    .await
                    .unwrap_or_else(|| self.cut_short("its call broke off"));
                return self.end(outcome, None).await;
            }
            Stage::Cut => {
                let outcome = self.cut_short(
                    "the bridge stopped during this call to an upstream, which cannot be taken up again",
                );
                return self.end(outcome, None).await;
            }
            Stage::Dispatched { mut worker, job, request } => {
                worker.start(&self.run.head.key, job);
                (worker, request, Ok(()))
            }
            Stage::Queued => match self.wait_and_dispatch().await {
                Ok((worker, request)) => (worker, request, Ok(())),
                Err(outcome) => return self.end(outcome, None).await,
            },
            Stage::Recovered { worker } => {
                tracing::info!(run_id = self.run.head.id, "run taken up: {}", self.run.head.id);
                let request = self.load_request().await;
                let mut worker = self.runs.executor.reconnect(&worker).await;
                let started = match &request {
                    Ok(request) => self.resume(&mut worker, request).await,
                    Err(error) => Err(self.give_up(error.clone())),
                };
                (worker, request.unwrap_or_default(), started)
            }
        };
        let outcome = match started {
            Ok(()) => self.follow(&mut worker).await,
            Err(outcome) => outcome,
        };
        self.end(outcome, Some((worker, &request))).await;
    }

    async fn wait_and_dispatch(&mut self) -> Result<(Worker, Arc<Request>), Outcome> {
        let its_turn = async {
            if let Some(place) = &self.place {
                place.reach_front().await;
            }
            self.runs.wait_for_room(&self.run.head).await
        };
        self.room = tokio::select! {
            biased;
            () = self.run.cancel_requested() => return Err(Outcome::Cancelled),
            room = its_turn => room,
        };
        let request = self.load_request().await.map_err(|error| self.give_up(error))?;
        let mut plan = self.plan(&request).await.map_err(Outcome::Failed)?;
        let leased = self.runs.lease(&self.run.head, &mut self.room, &mut plan).await;
        let (mut worker, dispatch) = leased.map_err(Outcome::Failed)?;
        if let Err(error) = self.persist(|| self.runs.store.dispatch(self.run.num, dispatch.clone())).await {
            self.runs.executor.release(worker, self.run.head.conversation());
            return Err(self.give_up(error));
        }
        self.run.state.send_modify(|state| state.progress.note(&dispatch));
        worker.start(&self.run.head.key, plan.job);
        Ok((worker, request))
    }

    /// Only the worker that the store names is ever sent the job, so the run cannot execute twice.
    async fn resume(&mut self, worker: &mut Worker, request: &Request) -> Result<(), Outcome> {
        let key = &self.run.head.key;
        if worker.has_run(key) || !worker.is_linked() {
            worker.follow(key);
        } else if self.is_being_cancelled() {
            worker.give_up_waiting().await;
            return Err(Outcome::Cancelled);
        } else {
            let mut plan = self.plan(request).await.map_err(Outcome::Failed)?;
            plan.settle_with(worker);
            let mut job = plan.job;
            self.runs.place(&self.run.head, &mut self.room, &mut job).await.map_err(Outcome::Failed)?;
            worker.start(key, job);
        }
        Ok(())
    }

    async fn follow(&mut self, worker: &mut Worker) -> Outcome {
        if let Some(outcome) = self.commit_reports(worker).await {
            return outcome;
        }
        worker.salvage().await;
        self.commit_reports(worker).await.unwrap_or_else(|| {
            self.cut_short("the run's worker went away before the turn ended, as happens in a reboot or when memory runs out")
        })
    }

    fn cut_short(&self, why: &str) -> Outcome {
        if self.is_being_cancelled() {
            Outcome::Cancelled
        } else {
            Outcome::failed(FailureKind::Interrupted, why)
        }
    }

    fn give_up(&mut self, error: store::Error) -> Outcome {
        Outcome::Failed(self.store_failure.insert(error).clone().into())
    }

    /// Up to the run's end, which is left for the caller to commit. `None` if the reports stop short of it.
    async fn commit_reports(&mut self, source: &mut impl Source) -> Option<Outcome> {
        let run = Arc::clone(&self.run);
        let mut cancel = pin!(run.cancel_requested());
        let mut cancel_sent = false;
        let mut reports = Vec::new();
        loop {
            tokio::select! {
                biased;
                () = &mut cancel, if !cancel_sent => {
                    source.cancel(&run.head.key);
                    cancel_sent = true;
                    continue;
                }
                more = source.reports(&mut reports) => more.then_some(())?,
                () = sleep(CANCEL_PATIENCE), if cancel_sent => return None,
            }
            reports.drain(..).for_each(|report| self.tally.add(report));
            if let Some(outcome) = self.tally.outcome.take() {
                return Some(outcome);
            }
            let update = self.take_update();
            if (update.cli_session.is_some() || update.has_acted || !update.batch.events.is_empty())
                && let Err(error) = self.persist(|| self.runs.store.update(run.num, update.clone())).await
            {
                source.cancel(&run.head.key);
                return Some(self.give_up(error));
            }
            self.publish(update);
        }
    }

    fn take_update(&mut self) -> Update {
        let has_acted = self.tally.used_tools && !self.run.state.borrow().progress.has_acted;
        let unwanted = self.run.last_unwanted();
        let is_worth_folding = unwanted >= self.run.state.borrow().progress.folded + FOLD_EVENTS;
        Update { fold_up_to: is_worth_folding.then_some(unwanted), has_acted, ..self.tally.take_update() }
    }

    fn publish(&self, update: Update) {
        if self.run.state.borrow().progress.events == 0 && update.batch.last_seq() > 0 {
            let RunHead { harness, started_at, .. } = &self.run.head;
            self.runs.executor.restock(harness);
            let seconds = (now() - started_at).max(0) as f64 / 1000.0;
            self.runs.first_token_seconds.get_or_create(&[("harness", harness.clone())]).observe(seconds);
        }
        self.run.state.send_modify(|state| {
            let progress = &mut state.progress;
            progress.resumed = update.cli_session.map(|(_, resumed)| resumed).or(progress.resumed);
            progress.has_acted |= update.has_acted;
            progress.events = update.batch.last_seq();
            progress.folded = update.fold_up_to.unwrap_or(progress.folded);
            progress.end = update.end.map(|(ending, _)| ending);
            state.accepted = self.tally.accepted;
            state.latest = update.batch;
        });
    }

    async fn load_request(&self) -> store::Result<Arc<Request>> {
        self.persist(|| self.runs.store.request(self.run.num)).await.map(Arc::new)
    }

    async fn persist<T, F: Future<Output = store::Result<T>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> store::Result<T> {
        self.runs.store.persist(attempt).await
    }

    async fn plan(&self, request: &Request) -> Result<Plan, Failure> {
        let head = &self.run.head;
        let gone = || {
            Failure::new(FailureKind::CliMissing, format!("the harness {} is no longer served", head.harness))
        };
        self.runs.sessions.plan(head, self.runs.catalog.get(&head.harness).ok_or_else(gone)?, request).await
    }

    fn is_being_cancelled(&self) -> bool {
        self.run.state.borrow().progress.cancel_requested_at.is_some()
    }
}

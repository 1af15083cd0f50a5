//! The task that sees one accepted run to its end.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::lane::Place;
use super::room::Room;
use super::tally::Tally;
use super::{Run, Runs};
use crate::executor::Worker;
use crate::sessions::{Plan, links};
use crate::store::{Conversation, Ending, Exchange, Reached, RunHead, Update, persist};
use crate::turn::{Failure, FailureKind, Links, Outcome, Request, Status, clock, now};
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
        Self { runs: Arc::clone(runs), run, place, room, tally }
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
                let started = self.resume(&mut worker, &request).await;
                (worker, request, started)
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
        let request = self.load_request().await;
        let mut plan = self.plan(&request).await.map_err(Outcome::Failed)?;
        let leased = self.runs.lease(&self.run.head, &mut self.room, &mut plan).await;
        let (mut worker, dispatch) = leased.map_err(Outcome::Failed)?;
        persist(|| self.runs.store.dispatch(self.run.num, dispatch.clone())).await;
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
            if update.cli_session.is_some() || update.has_acted || !update.batch.events.is_empty() {
                persist(|| self.runs.store.update(run.num, update.clone())).await;
            }
            self.publish(update);
        }
    }

    async fn end(mut self, outcome: Outcome, dispatched: Option<(Worker, &Request)>) {
        self.inherit_action(&outcome).await;
        let mut update = Update { spent: self.tally.spent.take(), ..self.take_update() };
        let exchange = match (&dispatched, self.run.head.conversation()) {
            (Some((_, request)), Some(conversation)) => {
                self.settle_session(&conversation, request, &outcome, &mut update).await
            }
            _ => Exchange::Nothing,
        };
        let head = &self.run.head;
        update.end = Some((self.ending(outcome.clone()), Arc::new(exchange)));
        persist(|| self.runs.store.update(self.run.num, update.clone())).await;

        let (status, failure) =
            (outcome.status().as_str(), outcome.failure_kind().map(tracing::field::debug));
        tracing::info!(
            run_id = head.id,
            harness = head.harness,
            status,
            failure,
            "run ended: {}, {status}",
            head.id
        );
        self.runs.readiness.note(&head.harness, &outcome);
        // All is given back first, so a client that sends its next turn at once finds its worker free.
        if let Some((mut worker, _)) = dispatched {
            worker.left_running = self.tally.left_running.unwrap_or(worker.left_running);
            worker.awaits_results = outcome.awaits_results();
            worker.has_named_session = head.session_name.is_some();
            let can_go_on =
                head.implicit_session.is_none() || update.reached.as_ref().is_some_and(|it| it.can_go_on);
            self.runs.executor.release(worker, head.conversation().filter(|_| can_go_on));
        }
        (self.room, self.place) = (Room::default(), None);
        self.publish(update);
    }

    /// A retry of a run that brings results would rebuild the turn, and so repeat what its earlier runs did.
    async fn inherit_action(&mut self, outcome: &Outcome) {
        let is_unfinished = outcome.status() != Status::Done || outcome.awaits_results();
        if let Some(conversation) =
            self.run.head.conversation().filter(|_| is_unfinished && !self.tally.used_tools)
        {
            self.tally.used_tools =
                persist(|| self.runs.store.follows_action(self.run.num, conversation.clone())).await;
        }
    }

    /// What the run leaves in its session. For an implicit one, it also sets where that now stands.
    async fn settle_session(
        &mut self,
        conversation: &Conversation,
        request: &Request,
        outcome: &Outcome,
        update: &mut Update,
    ) -> Exchange {
        let harness = self.runs.catalog.get(&conversation.harness);
        let forgets = harness.is_some_and(|harness| harness.description.forgets_unfinished_turns);
        let (is_done, has_output) = (outcome.status() == Status::Done, update.batch.last_seq() > 0);
        let resumed = update.cli_session.as_ref().map(|(_, resumed)| *resumed);
        let resumed = resumed.or(self.run.state.borrow().progress.resumed);
        let (answer, is_whole) = self.tally.take_answer();
        let reach = |links: &Links| Reached {
            link: links::next(&links.asked, &answer),
            can_go_on: is_done,
            used_tools: self.tally.used_tools,
            called: !answer.calls.is_empty(),
            instructions: links.instructions.clone(),
            keeps_instructions: harness.is_none_or(|harness| {
                links::keeps_instructions(harness.description, request, self.tally.has_reasoned)
            }),
        };
        update.reached = request.links.as_ref().filter(|_| is_whole).map(reach);
        if is_done || has_output && !forgets {
            // A session that stops at a call is of use only to the process that waits there.
            let is_spoilt = self.tally.was_cut || outcome.awaits_results();
            return persist(|| self.runs.sessions.exchange(conversation, request, &answer, is_spoilt)).await;
        }
        // The session is as it was before the run, so the same history leads to it again.
        if let Some(link) = request.links.as_ref().and_then(|links| links.resent.clone())
            && let Some(reached) = update.reached.as_mut().filter(|_| !has_output)
            && persist(|| self.runs.store.has_reached(conversation.clone(), link.clone())).await
        {
            (reached.link, reached.can_go_on) = (link, true);
        }
        // A rebuild loses the results of tools, so a named session is spared one after a cancel or a prompt that
        // the CLI itself refused. An implicit session must never hold more than its client's history.
        let is_worth_a_rebuild = request.links.is_some()
            || outcome.failure_kind().is_some_and(|kind| kind != FailureKind::InvalidRequest);
        match (resumed, self.tally.prompt.take()) {
            (Some(false), _) => Exchange::FalseStart,
            (Some(true), prompt) if !forgets && (prompt.is_some() || is_worth_a_rebuild) => {
                Exchange::Unanswered(prompt)
            }
            _ => Exchange::Nothing,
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

    fn ending(&self, outcome: Outcome) -> Ending {
        let at = now();
        let after = |wait: Duration| clock::steady(at).saturating_add(clock::millis(wait));
        let kept = self.runs.settings.retention(self.run.head.is_stored);
        Ending {
            outcome,
            at,
            replay_expires_at: after(kept.replay),
            result_expires_at: after(kept.result),
            identity_expires_at: after(kept.identity),
        }
    }

    async fn load_request(&self) -> Arc<Request> {
        Arc::new(persist(|| self.runs.store.request(self.run.num)).await)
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

//! The task that owns an accepted run: it makes the run's attempt, stores the end, and releases what the run held.

use std::sync::Arc;
use std::time::Duration;

use super::attempt::{Attempt, Start};
use super::scheduler::{Allocation, QueuePosition};
use super::{Context, Run};
use crate::keys::Ticket;
use crate::model::{Outcome, Request, Status, Usage, clock, now, prompt_chars};
use crate::sessions::{self, TurnSummary};
use crate::store::{self, Batch, RunEnd, SessionChange, Update};

pub struct RunTask {
    pub context: Arc<Context>,
    pub run: Arc<Run>,
    /// The run's position in its session's queue, if it has a session.
    pub position: Option<QueuePosition>,
    /// Empty while the run is queued. The attempt takes it over.
    pub allocation: Allocation,
    /// Counts the run against its API key's limits. The owner's runs have none.
    pub ticket: Option<Ticket>,
}

impl RunTask {
    pub fn spawn(self, start: Start) {
        if let Ok(Some(key)) = self.context.keys.by_id(self.run.info.api_key) {
            tokio::spawn(Arc::clone(&self.context.registry).cancel_with_key(Arc::clone(&self.run), key));
        }
        match start {
            Start::Upstream(_) => self.context.registry.upstream_tasks.clone().spawn(self.run(start)),
            _ => tokio::spawn(self.run(start)),
        };
    }

    async fn run(mut self, start: Start) {
        let (context, info, position) = (&self.context, &self.run.info, self.position.take());
        let mut attempt = Attempt::new(context, &self.run, std::mem::take(&mut self.allocation));
        let stored = async {
            let outcome = attempt.run(start, position.as_ref()).await?;
            Ok((self.store_end(&mut attempt, &outcome).await?, outcome))
        };
        let (update, outcome) = match stored.await {
            Ok(stored) => stored,
            Err(error) => self.abort(&mut attempt, error).await,
        };

        let (status, failure) =
            (outcome.status().into_str(), outcome.failure_kind().map(tracing::field::debug));
        tracing::info!(
            run_id = info.id,
            key = info.key_name,
            harness = info.harness,
            status,
            failure,
            "run ended: {}, {status}",
            info.with_key_name(&info.id)
        );
        context.readiness.record_outcome(&info.harness, &outcome);
        // Release everything before readers see the end, so that the client's next turn finds its worker free.
        if let Some(mut worker) = attempt.worker.take() {
            worker.left_running = attempt.progress.left_running.unwrap_or(worker.left_running);
            worker.awaits_results = outcome.awaits_results();
            worker.has_named_session = info.session_name.is_some();
            worker.api_key = info.api_key;
            let can_continue = info.implicit_session.is_none()
                || update.history_position.as_ref().is_some_and(|it| it.can_continue);
            context.workers.release(worker, info.conversation().filter(|_| can_continue));
        }
        if let Some(ticket) = self.ticket.take() {
            ticket.finish(if let Outcome::Done { usage, .. } = &outcome {
                Some(usage)
            } else {
                update.spent.as_ref()
            });
        }
        attempt.allocation = Allocation::default();
        drop(position);
        attempt.publish(update);
    }

    /// Stores the last events, the outcome and the session's new state in one commit.
    async fn store_end(&self, attempt: &mut Attempt<'_>, outcome: &Outcome) -> store::Result<Update> {
        let (store, run, progress) = (&self.context.store, &self.run, &mut attempt.progress);
        let conversation = run.info.conversation();
        // A turn with function calls spans several runs. Retrying its last run would rebuild the whole turn, and so
        // repeat what the earlier runs did.
        let is_turn_unfinished = outcome.status() != Status::Done || outcome.awaits_results();
        if let Some(it) = conversation.as_ref().filter(|_| is_turn_unfinished && !progress.turn.used_tools) {
            let acted = store.with_retry(|| store.previous_run_acted(run.num, it.clone()));
            progress.turn.used_tools = acted.await?;
        }
        let update = progress.take_update(run);
        let (change, history_position) = match conversation.zip(attempt.request.as_ref()) {
            Some((conversation, request)) => {
                let description = self.context.catalog.get(&run.info.harness).map(|it| it.description);
                let turn = &progress.turn;
                let change =
                    || sessions::after_turn(store, &conversation, description, request, turn, outcome);
                store.with_retry(change).await?
            }
            None => (SessionChange::Nothing, None),
        };
        let end = Some((self.end(outcome.clone()), Arc::new(change)));
        // Otherwise an API key could get answers for no tokens, by cancelling each turn just before its end.
        let has_begun = progress.turn.has_output || progress.provider_accepted;
        let mut spent = progress.spent.take();
        if !run.info.is_owners() && outcome.status() != Status::Done && has_begun {
            let estimate =
                estimate_usage(attempt.request.as_deref(), &progress.turn, update.batch.last_seq());
            spent = Some(estimate.at_least(spent));
        }
        let update = Update { spent, history_position, end, ..update };
        store.with_retry(|| store.update(run.num, update.clone())).await?;
        Ok(update)
    }

    /// Fails a run whose events the store cannot take. The run ends after its last committed event.
    async fn abort(&self, attempt: &mut Attempt<'_>, error: store::Error) -> (Update, Outcome) {
        let (store, run, outcome) = (&self.context.store, &self.run, Outcome::Failed(error.into()));
        // The turn may still be running, and nothing more that it does could be recorded.
        if let Some(mut worker) = attempt.worker.take() {
            worker.kill_and_read_spool().await;
            self.context.workers.release(worker, None);
        }
        let update = Update {
            batch: Batch { after: run.published.borrow().state.events, events: Arc::default() },
            has_acted: attempt.progress.turn.used_tools,
            end: Some((self.end(outcome.clone()), Arc::new(SessionChange::Nothing))),
            ..Update::default()
        };
        if let Err(error) = store.with_retry(|| store.update(run.num, update.clone())).await {
            store.mark_damaged(&error);
            self.context.registry.unstored.lock().push(Arc::clone(run));
        }
        (update, outcome)
    }

    fn end(&self, outcome: Outcome) -> RunEnd {
        let at = now();
        let after = |wait: Duration| clock::steady(at).saturating_add(clock::millis(wait));
        let retention = self.context.settings.retention(self.run.info.is_stored);
        RunEnd {
            outcome,
            at,
            replay_expires_at: after(retention.replay),
            result_expires_at: after(retention.result),
            identity_expires_at: after(retention.identity),
        }
    }
}

/// The least that a run has used, even if its worker or its call died. Each event counts as at least one token.
fn estimate_usage(request: Option<&Request>, turn: &TurnSummary, events: u64) -> Usage {
    let prompt = request.map_or(0, |it| prompt_chars(it.system.as_deref(), &it.messages, &it.functions));
    let usage = Usage::estimate(prompt, turn.answer.text.len());
    Usage { output_tokens: usage.output_tokens.max(events), ..usage }
}

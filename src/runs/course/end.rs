//! Storing a run's end, and giving back what the run held.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::Course;
use crate::executor::Worker;
use crate::runs::room::Room;
use crate::sessions::links;
use crate::store::{self, Batch, Conversation, Ending, Exchange, Reached, Update};
use crate::turn::{FailureKind, Links, Outcome, Request, Status, clock, now};

impl Course {
    pub(super) async fn end(mut self, mut outcome: Outcome, mut dispatched: Option<(Worker, &Request)>) {
        let committed = match self.store_failure.take() {
            None => self.commit_end(&outcome, dispatched.as_ref().map(|(_, request)| *request)).await,
            Some(error) => Err(error),
        };
        let update = match committed {
            Ok(update) => update,
            Err(error) => {
                // Its turn may still be under way, and nothing more that it does could be recorded.
                if let Some((mut worker, _)) = dispatched.take() {
                    worker.salvage().await;
                    (worker.left_running, worker.awaits_results) = (false, false);
                    self.runs.executor.release(worker, None);
                }
                outcome = Outcome::Failed(error.into());
                self.commit_only(outcome.clone()).await
            }
        };

        let head = &self.run.head;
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

    /// `request` is given if the run was dispatched.
    async fn commit_end(&mut self, outcome: &Outcome, request: Option<&Request>) -> store::Result<Update> {
        self.inherit_action(outcome).await?;
        let mut update = Update { spent: self.tally.spent.take(), ..self.take_update() };
        let exchange = match request.zip(self.run.head.conversation()) {
            Some((request, conversation)) => {
                self.settle_session(&conversation, request, outcome, &mut update).await?
            }
            None => Exchange::Nothing,
        };
        update.end = Some((self.ending(outcome.clone()), Arc::new(exchange)));
        self.persist(|| self.runs.store.update(self.run.num, update.clone())).await?;
        Ok(update)
    }

    /// Ends the run after its last committed event. If even that fails, the end is kept in memory for its readers.
    async fn commit_only(&self, outcome: Outcome) -> Update {
        let update = Update {
            batch: Batch { after: self.run.state.borrow().progress.events, events: Arc::default() },
            has_acted: self.tally.used_tools,
            end: Some((self.ending(outcome), Arc::new(Exchange::Nothing))),
            ..Update::default()
        };
        if let Err(error) = self.persist(|| self.runs.store.update(self.run.num, update.clone())).await {
            self.runs.store.note_damage(&error);
            self.runs.unstored.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::clone(&self.run));
        }
        update
    }

    /// A retry of a run that brings results would rebuild the turn, and so repeat what its earlier runs did.
    async fn inherit_action(&mut self, outcome: &Outcome) -> store::Result<()> {
        let is_unfinished = outcome.status() != Status::Done || outcome.awaits_results();
        if let Some(conversation) =
            self.run.head.conversation().filter(|_| is_unfinished && !self.tally.used_tools)
        {
            self.tally.used_tools =
                self.persist(|| self.runs.store.follows_action(self.run.num, conversation.clone())).await?;
        }
        Ok(())
    }

    /// What the run leaves in its session. For an implicit one, it also sets where that now stands.
    async fn settle_session(
        &mut self,
        conversation: &Conversation,
        request: &Request,
        outcome: &Outcome,
        update: &mut Update,
    ) -> store::Result<Exchange> {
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
            return self
                .persist(|| self.runs.sessions.exchange(conversation, request, &answer, is_spoilt))
                .await;
        }
        // The session is as it was before the run, so the same history leads to it again.
        if let Some(link) = request.links.as_ref().and_then(|links| links.resent.clone())
            && let Some(reached) = update.reached.as_mut().filter(|_| !has_output)
            && self.persist(|| self.runs.store.has_reached(conversation.clone(), link.clone())).await?
        {
            (reached.link, reached.can_go_on) = (link, true);
        }
        // A rebuild loses the results of tools, so a named session is spared one after a cancel or a prompt that
        // the CLI itself refused. An implicit session must never hold more than its client's history.
        let is_worth_a_rebuild = request.links.is_some()
            || outcome.failure_kind().is_some_and(|kind| kind != FailureKind::InvalidRequest);
        Ok(match (resumed, self.tally.prompt.take()) {
            (Some(false), _) => Exchange::FalseStart,
            (Some(true), prompt) if !has_output && (prompt.is_some() || is_worth_a_rebuild) => {
                Exchange::Unanswered(prompt)
            }
            _ => Exchange::Nothing,
        })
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
}

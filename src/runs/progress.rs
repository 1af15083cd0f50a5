//! Collects a worker's reports into updates for the store.
//!
//! A worker sends a run's reports from the first one on every link. This tracks which events are already stored, so
//! that a replay adds no duplicates.

use std::mem::take;
use std::sync::Arc;

use super::Run;
use crate::model::{Event, FailureKind, Outcome, Quota, Usage};
use crate::sessions::TurnSummary;
use crate::store::{Batch, RunState, Update};
use crate::worker::link::{self, Report};

/// Old events are compacted once there are this many that nobody needs.
const MIN_EVENTS_TO_COMPACT: u64 = 1000;

#[derive(Default)]
pub struct RunProgress {
    run_key: String,
    /// `false` while the reports are of another run. A dead worker's spool may be that of its previous run.
    is_this_run: bool,
    /// How many events the run's earlier attempts have stored. A worker numbers each attempt's from 1.
    earlier_events: u64,
    /// The number of the last event that was handed to the store.
    last_stored: u64,
    unstored: Vec<Event>,
    /// Whether a number was missing, so that the events after it could not be stored.
    has_gap: bool,
    /// The CLI's session id, until it is handed to the store.
    cli_session: Option<(String, bool)>,
    pub turn: TurnSummary,
    pub provider_accepted: bool,
    pub outcome: Option<Outcome>,
    pub spent: Option<Usage>,
    pub left_running: Option<bool>,
    /// These two are for the attempt to take. A replay brings them again.
    pub quotas: Vec<Quota>,
    /// The ids of the inputs that were refused, or were taken and are stored already.
    pub settled_inputs: Vec<String>,
}

impl RunProgress {
    pub fn new(run_key: &str, earlier_events: u64, stored: &RunState) -> Self {
        let RunState { events: last_stored, resumed, has_acted: used_tools, .. } = *stored;
        let has_output = last_stored > earlier_events;
        let turn = TurnSummary { has_output, resumed, used_tools, ..TurnSummary::default() };
        Self { run_key: run_key.to_owned(), earlier_events, last_stored, turn, ..Self::default() }
    }

    pub fn add(&mut self, report: Report) {
        match report {
            Report::Began { version, run } => {
                self.is_this_run = version <= link::VERSION && run == self.run_key;
                if self.is_this_run {
                    self.turn.restart();
                }
            }
            _ if !self.is_this_run || self.outcome.is_some() => {}
            Report::Session { prompt: prompt @ Some(_), .. } => self.turn.prompt_id = prompt,
            Report::Session { id, resumed, .. } => {
                (self.cli_session, self.turn.resumed) = (Some((id, resumed)), Some(resumed))
            }
            Report::Accepted => self.provider_accepted = true,
            Report::Cut => self.turn.was_truncated = true,
            Report::Quota(quota) => self.quotas.push(quota),
            Report::InputRefused(id) => self.settled_inputs.push(id),
            Report::Event(seq, event) => {
                self.turn.add(&event);
                let seq = seq.saturating_add(self.earlier_events);
                if let (Event::Input(input), true) = (&event, seq <= self.last_stored) {
                    self.settled_inputs.push(input.id.clone());
                }
                let next = self.last_stored + self.unstored.len() as u64 + 1;
                self.has_gap |= seq > next;
                if seq == next {
                    self.unstored.push(event);
                    self.turn.has_output = true;
                }
            }
            Report::Ended { mut outcome, left_running, spent } => {
                if self.has_gap && matches!(outcome, Outcome::Done { .. }) {
                    outcome = Outcome::failed(
                        FailureKind::Internal,
                        "part of the worker's output could not be read",
                    );
                }
                (self.outcome, self.left_running, self.spent) = (Some(outcome), Some(left_running), spent)
            }
        }
    }

    /// Ends the attempt's text with a paragraph, so that the next attempt's does not run on from it.
    pub fn end_paragraph(&self, update: &mut Update) {
        if !self.turn.answer.text.is_empty() && !self.turn.answer.text.ends_with('\n') {
            Arc::make_mut(&mut update.batch.events).push(Event::Text("\n\n".into()));
        }
    }

    /// Takes what the store does not have yet. The caller must commit it.
    pub fn take_update(&mut self, run: &Run) -> Update {
        let unneeded = run.last_unneeded_event();
        let RunState { has_acted, compacted, .. } = run.published.borrow().state;
        Update {
            cli_session: self.cli_session.take(),
            batch: self.take_batch(),
            has_acted: self.turn.used_tools && !has_acted,
            compact_up_to: (unneeded >= compacted + MIN_EVENTS_TO_COMPACT).then_some(unneeded),
            ..Update::default()
        }
    }

    fn take_batch(&mut self) -> Batch {
        let batch = Batch { after: self.last_stored, events: Arc::new(take(&mut self.unstored)) };
        self.last_stored = batch.last_seq();
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spool(key: &str, words: &[&str]) -> Vec<Report> {
        let events = (1..).zip(words).map(|(seq, word)| Report::Event(seq, Event::Text(word.to_string())));
        let began = Report::Began { version: link::VERSION, run: key.into() };
        [began]
            .into_iter()
            .chain(events)
            .chain([Report::Ended { outcome: Outcome::Cancelled, left_running: false, spent: None }])
            .collect()
    }

    #[test]
    fn events_that_were_committed_are_not_taken_twice() {
        let mut progress = RunProgress::new("k", 0, &RunState { events: 2, ..RunState::default() });
        spool("k", &["a", "b", "c"]).into_iter().for_each(|report| progress.add(report));
        let batch = progress.take_batch();
        assert_eq!((batch.after, batch.last_seq(), progress.turn.answer.text.as_str()), (2, 3, "abc"));
    }

    #[test]
    fn the_spool_of_another_run_adds_nothing() {
        let mut progress = RunProgress::new("k", 0, &RunState::default());
        spool("earlier", &["a"]).into_iter().for_each(|report| progress.add(report));
        assert_eq!((progress.take_batch().last_seq(), progress.outcome), (0, None));
    }
}

//! Turns a worker's reports into what the store has yet to hear. A worker always starts from the first.

use std::mem::take;
use std::sync::Arc;

use crate::store::{Batch, Progress, Update};
use crate::turn::{Event, FunctionCall, Message, Outcome, Usage};
use crate::worker::link::{self, Report};

/// A longer answer is not recognised when a client sends it back.
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct Tally {
    key: String,
    /// A dead worker's spool may be that of the run before.
    is_this_run: bool,
    committed: u64,
    fresh: Vec<Event>,
    cli_session: Option<(String, bool)>,
    /// The CLI's id for the run's prompt.
    pub prompt: Option<String>,
    pub accepted: bool,
    /// The answer's start, for the session to keep.
    answer: String,
    calls: Vec<FunctionCall>,
    answer_bytes: usize,
    pub was_cut: bool,
    pub used_tools: bool,
    pub has_reasoned: bool,
    pub outcome: Option<Outcome>,
    pub spent: Option<Usage>,
    pub left_running: Option<bool>,
}

impl Tally {
    pub fn new(key: &str, progress: &Progress) -> Self {
        Self {
            key: key.to_owned(),
            is_this_run: false,
            committed: progress.events,
            fresh: Vec::new(),
            cli_session: None,
            prompt: None,
            accepted: false,
            answer: String::new(),
            calls: Vec::new(),
            answer_bytes: 0,
            was_cut: false,
            used_tools: progress.has_acted,
            has_reasoned: false,
            outcome: None,
            spent: None,
            left_running: None,
        }
    }

    pub fn add(&mut self, report: Report) {
        match report {
            Report::Began { version, run } => {
                self.is_this_run = version <= link::VERSION && run == self.key;
                if self.is_this_run {
                    (self.answer, self.calls, self.answer_bytes) = Default::default();
                }
            }
            _ if !self.is_this_run || self.outcome.is_some() => {}
            Report::Session { prompt: prompt @ Some(_), .. } => self.prompt = prompt,
            Report::Session { id, resumed, .. } => self.cli_session = Some((id, resumed)),
            Report::Accepted => self.accepted = true,
            Report::Cut => self.was_cut = true,
            Report::Event(seq, event) => {
                self.add_to_answer(&event);
                if seq == self.committed + self.fresh.len() as u64 + 1 {
                    self.fresh.push(event);
                }
            }
            Report::Ended { outcome, left_running, spent } => {
                (self.outcome, self.left_running, self.spent) = (Some(outcome), Some(left_running), spent)
            }
        }
    }

    fn add_to_answer(&mut self, event: &Event) {
        match event {
            Event::Text(text) => {
                self.answer_bytes += text.len();
                if self.answer.len() <= MAX_ANSWER_BYTES {
                    self.answer.push_str(text);
                }
            }
            Event::Retract(bytes) => {
                self.answer_bytes = self.answer_bytes.saturating_sub(*bytes);
                self.answer.truncate(self.answer.floor_char_boundary(self.answer_bytes));
            }
            Event::Call(_, call) => {
                self.answer_bytes += call.arguments.len();
                self.calls.push(call.clone());
            }
            Event::Reasoning(_) => self.has_reasoned = true,
            Event::ToolUse { .. } | Event::ToolResult { .. } => self.used_tools = true,
            _ => {}
        }
    }

    /// With whether it is all of the answer.
    pub fn take_answer(&mut self) -> (Message, bool) {
        (
            Message::answer(take(&mut self.answer), take(&mut self.calls)),
            self.answer_bytes <= MAX_ANSWER_BYTES,
        )
    }

    /// The caller must commit it.
    pub fn take_update(&mut self) -> Update {
        let batch = Batch { after: self.committed, events: Arc::new(take(&mut self.fresh)) };
        self.committed = batch.last_seq();
        Update { cli_session: self.cli_session.take(), batch, ..Update::default() }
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
        let mut tally = Tally::new("k", &Progress { events: 2, ..Progress::default() });
        spool("k", &["a", "b", "c"]).into_iter().for_each(|report| tally.add(report));
        let batch = tally.take_update().batch;
        assert_eq!((batch.after, batch.last_seq(), tally.answer.as_str()), (2, 3, "abc"));
    }

    #[test]
    fn the_spool_of_another_run_adds_nothing() {
        let mut tally = Tally::new("k", &Progress::default());
        spool("earlier", &["a"]).into_iter().for_each(|report| tally.add(report));
        assert_eq!((tally.take_update().batch.last_seq(), tally.outcome), (0, None));
    }
}

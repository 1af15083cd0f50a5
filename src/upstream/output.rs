//! Turns what an upstream sends into a run's numbered events and its outcome.

use tokio::sync::mpsc;

use crate::model::{Event, Finish, Outcome, Truncator, Usage, pieces};
use crate::worker::link::Report;

/// A call can be cancelled at any `await`, so each method changes nothing until the channel has room.
pub struct Output {
    reports: mpsc::Sender<Report>,
    last_seq: u64,
    truncator: Truncator,
    /// The latest count that the upstream has sent. Without one, usage is estimated from the characters.
    pub usage: Option<Usage>,
    prompt_chars: usize,
    pub answer_chars: usize,
    /// Whether the upstream has answered with a success.
    pub is_accepted: bool,
}

impl Output {
    pub fn new(reports: mpsc::Sender<Report>, truncator: Truncator, prompt_chars: usize) -> Self {
        Self {
            reports,
            last_seq: 0,
            truncator,
            usage: None,
            prompt_chars,
            answer_chars: 0,
            is_accepted: false,
        }
    }

    pub async fn report(&self, report: Report) {
        let _ = self.reports.send(report).await;
    }

    pub async fn event(&mut self, event: Event) {
        self.report(Report::Event(self.last_seq + 1, event)).await;
        self.last_seq += 1;
    }

    /// Adds text to the answer. Returns `false` once a stop sequence or `max_tokens` has ended the answer.
    pub async fn text(&mut self, text: &str) -> bool {
        for piece in pieces(text) {
            let Ok(room) = self.reports.reserve().await else { return false };
            self.answer_chars += piece.chars().count();
            let shown = self.truncator.push(piece);
            if !shown.is_empty() {
                self.last_seq += 1;
                room.send(Report::Event(self.last_seq, Event::Text(shown)));
            }
        }
        self.truncator.finish.is_none()
    }

    /// Raises the usage to the estimate, for a call that ends early.
    pub fn count_unreported(&mut self) {
        self.usage = Some(Usage::estimate(self.prompt_chars, self.answer_chars).at_least(self.usage.take()));
    }

    /// `early_end` is the outcome of a call that failed or was cancelled. As with a CLI, such a run keeps all of
    /// its text, and its usage is counted.
    pub async fn end(mut self, early_end: Option<Outcome>) {
        let held_back = self.truncator.flush();
        if !held_back.is_empty() {
            self.event(Event::Text(held_back)).await;
        }
        let outcome = early_end.unwrap_or_else(|| Outcome::Done {
            finish: self.truncator.finish.unwrap_or(Finish::Stop),
            usage: self.usage.take().unwrap_or(Usage::estimate(self.prompt_chars, self.answer_chars)),
        });
        let spent = self.usage.take();
        self.report(Report::Ended { outcome, left_running: false, spent }).await;
    }
}

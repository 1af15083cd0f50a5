//! One open turn: its text and tokens so far, and when it counts as over.

use std::time::Duration;

use crate::model::{Event, FailureKind};
use crate::terminal::link::{Report, common_prefix_len};
use crate::terminal::parsers::parser::Activity;
use crate::terminal::protocol::{ContextLeft, Ending, Tokens};

/// A CLI that was busy, and is then idle for this long with no record of an end, was interrupted before any output.
const INTERRUPTED_AFTER: Duration = Duration::from_secs(2);
/// With only the screen to go by, a turn is over when the screen has been still for this long.
const QUIET_AFTER: Duration = Duration::from_secs(5);
/// For a CLI that shows no sign of the turn. It can freeze for a good while over a long prompt.
const NO_PROGRESS_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Turn {
    /// The number of the request that sent the prompt. `None` if the prompt was typed into the pane.
    send: Option<u64>,
    /// Whether a hook or the transcript has mentioned the turn.
    pub is_received: bool,
    /// Whether the transcript has.
    pub is_recorded: bool,
    /// Whether the screen has shown the CLI at work. Always true for a program that reads lines.
    pub was_busy: bool,
    /// Escape may come so early that no hook ever mentions the turn.
    pub was_escaped: bool,
    /// Whether a client has asked for the turn to stop.
    pub is_cancelled: bool,
    pub has_events: bool,
    /// Whether text came last, as opposed to a tool or nothing.
    pub is_responding: bool,
    /// From `Update::EndsIfIdle`.
    pub pending_end: Option<(Ending, Duration)>,
    pub text_bytes: usize,
    preview: String,
    is_preview_exact: bool,
    context_left_at_start: Option<u8>,
    earlier_calls: Tokens,
    last_call: (String, Tokens),
}

impl Turn {
    pub fn new(send: Option<u64>, context_left_at_start: Option<u8>) -> Self {
        Self { send, context_left_at_start, ..Self::default() }
    }

    pub fn set_preview(&mut self, text: String, is_exact: bool) -> Option<Report> {
        if text == self.preview {
            return None;
        }
        let keep = common_prefix_len(&text, &self.preview);
        self.is_responding |= !text.is_empty();
        (self.preview, self.is_preview_exact) = (text, is_exact);
        Some(Report::Preview { keep, add: self.preview[keep..].into(), is_exact })
    }

    pub fn add_event(&mut self, event: Event) -> Vec<Report> {
        (self.is_received, self.is_recorded, self.pending_end) = (true, true, None);
        let mut reports = Vec::new();
        match &event {
            Event::Text(text) if text.is_empty() => return reports,
            Event::Text(text) => {
                self.text_bytes += text.len();
                self.preview.clear();
            }
            // A preview that was read from the screen may have been this very tool call.
            _ if !self.is_preview_exact => reports.extend(self.set_preview(String::new(), false)),
            _ => {}
        }
        (self.has_events, self.is_responding) = (true, matches!(event, Event::Text(_)));
        reports.push(Report::Event(event));
        reports
    }

    pub fn count_call(&mut self, id: String, tokens: Tokens) {
        let (last_id, last) = std::mem::replace(&mut self.last_call, (id, tokens));
        if last_id != self.last_call.0 {
            self.earlier_calls = std::mem::take(&mut self.earlier_calls).plus(last);
        }
    }

    /// How the turn ends, if it is over. For `unchanged`, the CLI has shown `activity` with no update. For `still`,
    /// its screen has not changed either.
    pub fn ending(&self, activity: &Activity, unchanged: Duration, still: Duration) -> Option<Ending> {
        let interrupted = (still >= INTERRUPTED_AFTER).then_some(Ending::Interrupted);
        match (activity, &self.pending_end) {
            (Activity::Idle, Some((ending, wait))) => (unchanged >= *wait).then(|| ending.clone()),
            // A dialog may follow a failure, such as the offer after a usage limit.
            (Activity::Dialog(_), Some((failed @ Ending::Failed(_), _))) => Some(failed.clone()),
            (Activity::Idle, None) if self.was_escaped => interrupted,
            (Activity::Idle, None) if !self.was_busy && !self.has_events && self.preview.is_empty() => (still
                >= NO_PROGRESS_TIMEOUT)
                .then(|| Ending::failed(FailureKind::TimedOut, "no progress timeout")),
            (Activity::Idle, None) if self.is_received => interrupted,
            (Activity::Idle | Activity::AtPrompt, _) => (still >= QUIET_AFTER).then_some(Ending::Quiet),
            _ => None,
        }
    }

    /// Makes a preview that no block has replaced into the turn's last block.
    pub fn finish_text(&mut self) -> Option<Report> {
        (!self.preview.is_empty()).then(|| Report::Event(Event::Text(std::mem::take(&mut self.preview))))
    }

    pub fn end(self, ending: Ending, context_left: Option<u8>) -> Report {
        let context_left = ContextLeft { start: self.context_left_at_start, end: context_left };
        let context_tokens = self.last_call.1.whole_input();
        let tokens = self.earlier_calls.plus(self.last_call.1);
        Report::Ended { send: self.send, ending, tokens, context_tokens, context_left }
    }
}

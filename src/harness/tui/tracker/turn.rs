//! One open turn: its text so far, and when it can be called over.

use std::time::{Duration, Instant};

use crate::harness::tui::Activity;
use crate::turn::terminal::link::{Report, common_start};
use crate::turn::terminal::{ContextLeft, Ending, Tokens};
use crate::turn::{Event, Failure, FailureKind};

/// Busy, then idle for this long with no word of an end: the CLI was interrupted before it said anything.
const INTERRUPTED_TIME: Duration = Duration::from_secs(2);
/// With only the screen to go by.
const QUIET_TIME: Duration = Duration::from_secs(5);
/// With no sign of life at all. A CLI can freeze for a good while over a long prompt.
const NO_PROGRESS_TIME: Duration = Duration::from_secs(90);

pub struct Turn {
    /// `None` if it was typed into the pane.
    pub send: Option<u64>,
    /// Whether a hook or the transcript has spoken of it.
    pub is_received: bool,
    pub is_recorded: bool,
    /// Whether the screen has shown the CLI at work on it, or there is no such sign to wait for.
    pub was_busy: bool,
    /// Escape may come so early that no hook ever speaks of the turn.
    pub was_escaped: bool,
    pub has_events: bool,
    /// Whether text came last, as opposed to a tool or nothing.
    pub is_responding: bool,
    pub closing: Option<(Ending, Duration)>,
    pub last_news: Instant,
    pub bytes: usize,
    preview: String,
    is_preview_exact: bool,
    context_left: Option<u8>,
    earlier_calls: Tokens,
    last_call: (String, Tokens),
}

impl Turn {
    pub fn new(send: Option<u64>, context_left: Option<u8>, now: Instant) -> Self {
        Self {
            send,
            is_received: false,
            is_recorded: false,
            was_busy: false,
            was_escaped: false,
            has_events: false,
            is_responding: false,
            closing: None,
            last_news: now,
            bytes: 0,
            preview: String::new(),
            is_preview_exact: false,
            context_left,
            earlier_calls: Tokens::default(),
            last_call: Default::default(),
        }
    }

    pub fn preview(&mut self, text: String, is_exact: bool) -> Option<Report> {
        if text == self.preview {
            return None;
        }
        let keep = common_start(&text, &self.preview);
        self.is_responding |= !text.is_empty();
        (self.preview, self.is_preview_exact) = (text, is_exact);
        Some(Report::Preview { keep, add: self.preview[keep..].into(), is_exact })
    }

    pub fn event(&mut self, event: Event) -> Vec<Report> {
        (self.is_received, self.is_recorded, self.closing) = (true, true, None);
        let mut reports = Vec::new();
        match &event {
            Event::Text(text) if text.is_empty() => return reports,
            Event::Text(text) => {
                self.bytes += text.len();
                self.preview.clear();
            }
            // What was read from the screen may have been this very tool.
            _ if !self.is_preview_exact => reports.extend(self.preview(String::new(), false)),
            _ => {}
        }
        (self.has_events, self.is_responding) = (true, matches!(event, Event::Text(_)));
        reports.push(Report::Event(event));
        reports
    }

    pub fn count(&mut self, id: String, tokens: Tokens) {
        let (last_id, last) = std::mem::replace(&mut self.last_call, (id, tokens));
        if last_id != self.last_call.0 {
            self.earlier_calls = std::mem::take(&mut self.earlier_calls).plus(last);
        }
    }

    /// `settled` is how long the CLI has shown this activity with no news; `still`, how long its screen too.
    pub fn verdict(&self, activity: &Activity, settled: Duration, still: Duration) -> Option<Ending> {
        match (activity, &self.closing) {
            (Activity::Idle, Some((ending, wait))) => (settled >= *wait).then(|| ending.clone()),
            // Such as the offer that follows a usage limit.
            (Activity::Dialog(_), Some((failed @ Ending::Failed(_), _))) => Some(failed.clone()),
            (Activity::Idle, None) if self.was_escaped => {
                (still >= INTERRUPTED_TIME).then_some(Ending::Interrupted)
            }
            (Activity::Idle, None) if !self.was_busy && !self.has_events && self.preview.is_empty() => {
                let failure = || Failure::new(FailureKind::TimedOut, "no progress timeout");
                (still >= NO_PROGRESS_TIME).then(|| Ending::Failed(failure()))
            }
            (Activity::Idle, None) if self.is_received => {
                (still >= INTERRUPTED_TIME).then_some(Ending::Interrupted)
            }
            (Activity::Idle | Activity::AtPrompt, _) => (still >= QUIET_TIME).then_some(Ending::Quiet),
            _ => None,
        }
    }

    /// A preview that no block replaced is all there will be of that text.
    pub fn end(self, ending: Ending, context_left: Option<u8>) -> impl Iterator<Item = Report> {
        let last_text = Some(self.preview).filter(|text| !text.is_empty());
        last_text.map(|text| Report::Event(Event::Text(text))).into_iter().chain([Report::Ended {
            send: self.send,
            ending,
            tokens: self.earlier_calls.plus(self.last_call.1),
            context_left: ContextLeft { start: self.context_left, end: context_left },
        }])
    }
}

//! What the tracker makes of hooks and transcript lines.

use std::time::Instant;

use super::{Action, Tracker};
use crate::harness::tui::Signal;
use crate::turn::terminal::Ending;
use crate::turn::terminal::link::Report;
use crate::turn::{Event, Failure, FailureKind};

const MAX_TEXT_MIB: usize = 32;

impl Tracker {
    /// Returns what the hook should print.
    pub fn on_hook(&mut self, payload: &[u8], now: Instant) -> String {
        let mut signals = Vec::new();
        let answer = self.parser.on_hook(payload, &mut signals);
        signals.into_iter().for_each(|signal| self.on_signal(signal, now));
        answer
    }

    pub fn on_record(&mut self, line: &[u8], now: Instant) {
        let mut signals = Vec::new();
        self.parser.on_record(line, &mut signals);
        signals.into_iter().for_each(|signal| self.on_signal(signal, now));
    }

    pub fn on_session(&mut self, id: String) {
        self.report(Report::Session(id));
    }

    /// The text to put in the input box, or `None` if it was a person who opened the editor.
    pub fn on_editor(&mut self, now: Instant) -> Option<String> {
        self.task.as_mut()?.text_for_editor(now)
    }

    fn on_signal(&mut self, signal: Signal, now: Instant) {
        match &signal {
            Signal::Session(id) => return self.on_session(id.clone()),
            Signal::ContextLeft(left) => return self.context_left = Some(*left),
            Signal::Submitted(prompt) => self.make_sure_of_turn(prompt, now),
            Signal::Prompt(prompt) => {
                // A prompt that was queued behind a turn starts with no idle moment between them.
                let earlier = self.turn.as_mut().filter(|turn| turn.is_recorded);
                if let Some((ending, _)) = earlier.and_then(|turn| turn.closing.take()) {
                    self.report_end(ending);
                }
                self.make_sure_of_turn(prompt, now);
            }
            Signal::Event(Event::ToolResult { .. }) => self.on_tool_result(now),
            // Some turns have no prompt, such as the one after a background task ends.
            Signal::Event(_) => self.make_sure_of_turn("", now),
            _ => {}
        }
        let is_untyped = self.task.as_ref().is_some_and(|task| task.is_prompt() && !task.has_pressed_enter());
        let Some(turn) = self.turn.as_mut().filter(|_| !is_untyped) else { return };
        turn.last_news = now;
        let mut reports = Vec::new();
        let mut ending = None;
        match signal {
            Signal::Session(_) | Signal::ContextLeft(_) => {}
            Signal::Submitted(_) => turn.is_received = true,
            Signal::Prompt(_) => (turn.is_received, turn.is_recorded) = (true, true),
            Signal::Preview(text) => reports.extend(turn.preview(text, true)),
            Signal::Event(event) => {
                reports.extend(turn.event(event));
                if turn.bytes > MAX_TEXT_MIB << 20 {
                    let message = format!("the reply is longer than the limit of {MAX_TEXT_MIB} MiB");
                    ending = Some(Ending::Failed(Failure::new(FailureKind::OutputTooLarge, message)));
                }
            }
            Signal::Call { id, tokens } => turn.count(id, tokens),
            Signal::Closing(ending, wait) => turn.closing = Some((ending, wait)),
            Signal::Ended(how) => ending = Some(how),
        }
        self.update_state();
        self.actions.extend(reports.into_iter().map(Action::Report));
        ending.into_iter().for_each(|ending| self.end_turn(ending));
    }

    fn make_sure_of_turn(&mut self, prompt: &str, now: Instant) {
        if self.turn.is_none() {
            self.begin_turn(None, prompt.into(), now);
        }
    }
}

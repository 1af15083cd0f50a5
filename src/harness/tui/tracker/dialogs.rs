//! Puts dialogs to the client as numbered questions, and notices when one has been answered by other means.

use std::time::{Duration, Instant};

use super::{Task, Tracker};
use crate::harness::tui::Activity;
use crate::turn::terminal::Question;
use crate::turn::terminal::link::{Asked, Report};

/// A dialog may be half drawn, and ignores keys at first.
pub const DIALOG_TIME: Duration = Duration::from_millis(250);
/// One with no options may be only a notice that passes by itself.
const PANEL_TIME: Duration = Duration::from_secs(1);
/// The same dialog may be one that is answered and still drawn.
const SAME_DIALOG_TIME: Duration = Duration::from_millis(1500);
/// tmux tells a CLI of its focus, as keys, when a person attaches or detaches.
const FOCUS_TIME: Duration = Duration::from_millis(500);
/// For a hook to start and answer, on a busy machine.
const HOOK_TIME: Duration = Duration::from_secs(10);

pub const CHANGED: &str = "the dialog changed before it was answered";

/// The dialog that the client has been told of.
pub struct Told {
    pub question: Question,
    /// The next dialog can have the same text, and come between two looks. These two tell that it may have.
    had_keys: bool,
    had_tool_result: bool,
    /// What is drawn may be a dialog that the CLI has already closed.
    may_be_answered: bool,
    viewers_changed_at: Option<Instant>,
}

impl Told {
    /// Whether `shown` is surely this very dialog. A new one has its cursor where this one had it at first.
    pub fn is(&self, shown: &Question) -> bool {
        let may_be_new = self.had_tool_result || (self.had_keys && self.question == *shown);
        self.question.is_same(shown) && (!may_be_new || shown.options.is_empty())
    }
}

impl Tracker {
    /// The CLI has been sent keys, which may be a person's.
    pub fn on_keys(&mut self, now: Instant) {
        if !self.task.as_ref().is_some_and(Task::has_begun_to_choose) {
            self.doubt_dialog(now, |told| {
                told.had_keys |= told.viewers_changed_at.is_none_or(|at| now - at > FOCUS_TIME);
                told.may_be_answered = true;
            });
        }
    }

    /// Whether a person's keys must be kept from the CLI, so that the dialog stays the one that is being answered.
    pub fn is_answering(&self) -> bool {
        self.task.as_ref().is_some_and(Task::is_answer)
    }

    pub(super) fn on_viewers_changed(&mut self, now: Instant) {
        if let Some(told) = &mut self.question {
            told.had_keys &= now - self.activity_since > FOCUS_TIME;
            told.viewers_changed_at = Some(now);
        }
    }

    pub(super) fn on_tool_result(&mut self, now: Instant) {
        self.doubt_dialog(now, |told| told.had_tool_result = true);
    }

    fn doubt_dialog(&mut self, now: Instant, note: impl FnOnce(&mut Told)) {
        let Some(told) = self.question.as_mut().filter(|told| !told.question.options.is_empty()) else {
            return;
        };
        note(told);
        self.activity_since = now;
        let is_same = matches!(&self.view.activity, Activity::Dialog(shown) if told.is(shown));
        match self.task.as_mut().filter(|task| task.is_answer() && !task.has_chosen()) {
            Some(task) if is_same => task.require_move(),
            Some(_) => self.finish_task(Err(CHANGED.into()), now),
            None => {}
        }
    }

    /// With no `number`, it is for whichever question waits.
    pub(super) fn begin_answer(
        &mut self,
        request: u64,
        number: Option<u64>,
        digit: u32,
        now: Instant,
    ) -> Result<(), String> {
        let (Activity::Dialog(shown), Some(told)) = (&self.view.activity, &self.question) else {
            return Err("no dialog is waiting on this session".into());
        };
        if !told.is(shown) || number.is_some_and(|number| number != self.questions_asked) {
            return Err(CHANGED.into());
        }
        if shown.options.iter().all(|option| option.digit != digit) {
            return Err(format!("invalid answer digit: {digit}"));
        }
        let task = self.task.insert(Task::choosing(Some(request), shown.clone(), digit, now));
        if told.may_be_answered {
            task.require_move();
        }
        Ok(())
    }

    pub(super) fn watch_dialog(&mut self, now: Instant) {
        let shown = match &self.view.activity {
            Activity::Dialog(shown) => shown,
            Activity::Unknown => return,
            _ => return (self.question, self.tried_question) = (None, None),
        };
        let is_told = self.question.as_ref().is_some_and(|told| told.is(shown));
        let last = self.question.as_ref().map(|told| &told.question).or(self.tried_question.as_ref());
        let is_repeat = last.is_some_and(|last| last.is_same(shown));
        let patience = match shown.options.is_empty() {
            _ if self.parser.may_answer_by_hook() => HOOK_TIME,
            true => PANEL_TIME,
            false if is_repeat => SAME_DIALOG_TIME,
            false => DIALOG_TIME,
        };
        if is_told || now - self.activity_since < patience || self.task.as_ref().is_some_and(Task::is_choice)
        {
            return;
        }
        let consent = self.parser.consent(shown).filter(|_| !self.has_been_idle);
        match consent.and_then(|label| shown.options.iter().find(|option| option.label.starts_with(label))) {
            Some(_) if self.task.is_some() => {}
            Some(option) => self.task = Some(Task::choosing(None, shown.clone(), option.digit, now)),
            None => {
                let question = shown.clone();
                self.question = Some(Told {
                    question: question.clone(),
                    had_keys: false,
                    had_tool_result: false,
                    may_be_answered: is_repeat,
                    viewers_changed_at: None,
                });
                self.questions_asked += 1;
                self.update_state();
                self.report(Report::Question(Asked { question, number: Some(self.questions_asked) }));
            }
        }
    }
}

//! Numbers the dialogs that are put to the client, and notices when one may have been answered by other means.

use std::time::{Duration, Instant};

use crate::terminal::link::{NumberedQuestion, RequestError};
use crate::terminal::parsers::parser::Activity;
use crate::terminal::protocol::Question;

/// A new dialog may be half drawn, and ignores keys at first.
pub const DIALOG_DELAY: Duration = Duration::from_millis(250);
/// A dialog with no options may be only a notice that goes away by itself.
const PANEL_DELAY: Duration = Duration::from_secs(1);
/// A dialog that looks like the last may be the last, answered and still drawn.
const SAME_DIALOG_DELAY: Duration = Duration::from_millis(1500);
/// Time for a hook to start and answer a dialog, on a busy machine.
const HOOK_DELAY: Duration = Duration::from_secs(10);
/// When a person attaches or detaches, tmux sends the CLI focus events, which look like keys.
const FOCUS_EVENT_WINDOW: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Dialogs {
    pub open: Option<OpenQuestion>,
    /// The last question that an answer was tried on, until the screen is seen without it.
    last_tried: Option<Question>,
    count: u64,
}

/// The dialog that the client has been asked about.
#[derive(Default)]
pub struct OpenQuestion {
    pub question: Question,
    /// The next dialog can have the same text, and appear between two captures. Keys and tool results are signs of that.
    had_keys: bool,
    pub had_tool_result: bool,
    /// The CLI may have closed the dialog, and not yet erased it.
    pub may_be_answered: bool,
    viewers_changed_at: Option<Instant>,
}

impl OpenQuestion {
    /// Whether the screen surely shows this very dialog. A new one has its cursor where this one had it at first.
    pub fn is_shown(&self, activity: &Activity) -> bool {
        let Activity::Dialog(shown) = activity else { return false };
        let may_be_new = self.had_tool_result || (self.had_keys && self.question == *shown);
        self.question.is_same(shown) && (!may_be_new || shown.options.is_empty())
    }

    pub fn on_keys(&mut self, now: Instant) {
        self.had_keys |= self.viewers_changed_at.is_none_or(|at| now - at > FOCUS_EVENT_WINDOW);
        self.may_be_answered = true;
    }

    /// Keys that came less than a moment ago, as `unchanged_for` shows, were focus events.
    pub fn on_viewers_changed(&mut self, unchanged_for: Duration, now: Instant) {
        self.had_keys &= unchanged_for > FOCUS_EVENT_WINDOW;
        self.viewers_changed_at = Some(now);
    }
}

impl Dialogs {
    pub fn shows_open_question(&self, activity: &Activity) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_shown(activity))
    }

    /// How long `shown` must stay on the screen before it counts as a question.
    pub fn delay(&self, shown: &Question, may_answer_by_hook: bool) -> Duration {
        match shown.options.is_empty() {
            _ if may_answer_by_hook => HOOK_DELAY,
            true => PANEL_DELAY,
            false if self.is_repeat(shown) => SAME_DIALOG_DELAY,
            false => DIALOG_DELAY,
        }
    }

    pub fn ask(&mut self, question: Question) -> NumberedQuestion {
        let may_be_answered = self.is_repeat(&question);
        self.open = Some(OpenQuestion { question: question.clone(), may_be_answered, ..Default::default() });
        self.count += 1;
        NumberedQuestion { question, number: Some(self.count) }
    }

    /// Returns the question that an answer is for. With no `number`, that is whichever question is open.
    pub fn check_answer(
        &self,
        activity: &Activity,
        number: Option<u64>,
        digit: u32,
    ) -> Result<&OpenQuestion, RequestError> {
        let (Activity::Dialog(_), Some(open)) = (activity, &self.open) else {
            return Err(RequestError::NoDialog);
        };
        if !open.is_shown(activity) || number.is_some_and(|number| number != self.count) {
            return Err(RequestError::DialogChanged);
        }
        let has_option = open.question.options.iter().any(|option| option.digit == digit);
        has_option.then_some(open).ok_or(RequestError::InvalidDigit(digit))
    }

    pub fn on_answer_tried(&mut self) {
        self.last_tried = self.open.take().map(|open| open.question);
    }

    pub fn on_closed(&mut self) {
        (self.open, self.last_tried) = (None, None);
    }

    fn is_repeat(&self, shown: &Question) -> bool {
        let last = self.open.as_ref().map(|open| &open.question).or(self.last_tried.as_ref());
        last.is_some_and(|last| last.is_same(shown))
    }
}

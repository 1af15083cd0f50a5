//! What the CLI is doing: its screen, its state and its open turn. Each change becomes a report.

use std::time::{Duration, Instant};

use super::dialogs::Dialogs;
use super::turn::Turn;
use crate::harness::Version;
use crate::model::FailureKind;
use crate::terminal::link::Report;
use crate::terminal::parsers::parser::{Activity, InputMethod, ParsedScreen, Parser, Update};
use crate::terminal::parsers::screen::Screen;
use crate::terminal::protocol::{Ending, State};

/// After this, a CLI that is still starting is reported as ready, and left to the client.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
/// The screen can still look busy for a moment after a turn has ended.
const BUSY_DELAY: Duration = Duration::from_secs(1);
/// tmux drops a tenth of a full scrollback at a time.
const FULL_SCROLLBACK_PERCENT: usize = 90;
const KEPT_SCROLLBACK_PERCENT: usize = 4;
const MAX_TEXT_MIB: usize = 32;

/// The I/O that the tracker asks its caller to do.
#[derive(Debug)]
pub enum Action {
    Report(Report),
    /// Presses a key, given by its name in tmux.
    Key(String),
    Paste(String),
    /// Pastes text and presses Enter, for a program that reads lines.
    Line(String),
    ClearScrollback,
}

pub struct CliStatus {
    pub parser: Box<dyn Parser>,
    pub actions: Vec<Action>,
    pub state: State,
    /// Set until [`Report::Ready`].
    pub startup: Option<Startup>,
    pub has_been_idle: bool,
    pub screen: Screen,
    pub parsed: ParsedScreen,
    /// The screen from before the open turn.
    pub screen_before: Screen,
    pub captured_at: Instant,
    pub still_since: Instant,
    pub activity_since: Instant,
    pub dialogs: Dialogs,
    pub context_left: Option<u8>,
    pub turn: Option<Turn>,
    /// When the open turn began, was typed, or last had an update.
    pub turn_updated_at: Instant,
}

pub struct Startup {
    pub began: Instant,
    pub resumed: bool,
    pub version: Option<Version>,
}

impl CliStatus {
    pub fn new(parser: Box<dyn Parser>, startup: Startup) -> Self {
        Self {
            parser,
            actions: Vec::new(),
            state: State::Starting,
            has_been_idle: false,
            screen: Screen::default(),
            parsed: ParsedScreen::default(),
            screen_before: Screen::default(),
            captured_at: startup.began,
            still_since: startup.began,
            activity_since: startup.began,
            dialogs: Dialogs::default(),
            context_left: None,
            turn: None,
            turn_updated_at: startup.began,
            startup: Some(startup),
        }
    }

    pub fn report(&mut self, report: Report) {
        self.actions.push(Action::Report(report));
    }

    pub fn reads_lines(&self) -> bool {
        self.parser.input_method() == InputMethod::Line
    }

    pub fn can_take_prompt(&self) -> bool {
        self.turn.is_none() && self.looks_idle()
    }

    fn looks_idle(&self) -> bool {
        matches!(self.parsed.activity, Activity::Idle | Activity::AtPrompt)
    }

    pub fn on_screen(&mut self, screen: Screen, now: Instant) {
        if (&screen.lines, &screen.title) != (&self.screen.lines, &self.screen.title) {
            self.still_since = now;
        }
        if let Some(open) = self.dialogs.open.as_mut().filter(|_| screen.viewers != self.screen.viewers) {
            open.on_viewers_changed(now - self.activity_since, now);
        }
        (self.screen, self.captured_at) = (screen, now);
        let parsed = self.parser.parse_screen(&self.screen, now - self.still_since);
        let is_same = match (&parsed.activity, &self.parsed.activity) {
            (Activity::Dialog(shown), Activity::Dialog(last)) => shown.is_same(last),
            (shown, last) => shown == last,
        };
        if !is_same {
            self.activity_since = now;
        }
        self.parsed = parsed;
        self.has_been_idle |= self.looks_idle();
        let is_busy =
            matches!(self.parsed.activity, Activity::Busy | Activity::Dialog(_)) || self.reads_lines();
        if let Some(turn) = &mut self.turn {
            turn.was_busy |= is_busy;
        } else if self.looks_idle() {
            self.screen_before = self.screen.clone();
        }
    }

    /// Applies `update` to the open turn. Returns how the turn ends, if it does.
    pub fn update_turn(&mut self, update: Update, now: Instant) -> Option<Ending> {
        let turn = self.turn.as_mut()?;
        self.turn_updated_at = now;
        let mut reports = Vec::new();
        match update {
            Update::Session(_) | Update::ContextLeft(_) => {}
            Update::Submitted(_) => turn.is_received = true,
            Update::Prompt(_) => (turn.is_received, turn.is_recorded) = (true, true),
            Update::Preview(text) => reports.extend(turn.set_preview(text, true)),
            Update::Event(event) => reports = turn.add_event(event),
            Update::ModelCall { id, tokens } => turn.count_call(id, tokens),
            Update::EndsIfIdle(ending, wait) => turn.pending_end = Some((ending, wait)),
            Update::Ended(ending) => return Some(ending),
        }
        let is_too_long = turn.text_bytes > MAX_TEXT_MIB << 20;
        self.update_state();
        self.actions.extend(reports.into_iter().map(Action::Report));
        is_too_long.then(|| {
            let message = format!("the reply is longer than the limit of {MAX_TEXT_MIB} MiB");
            Ending::failed(FailureKind::OutputTooLarge, message)
        })
    }

    /// Follows the open turn on the latest screen. Returns how the turn ends, if the screen shows that it has.
    pub fn watch_turn(&mut self, now: Instant) -> Option<Ending> {
        let turn = self.turn.as_ref()?;
        let unchanged = now - self.activity_since.max(self.turn_updated_at);
        let mut ending = match &self.parsed.activity {
            _ if self.reads_lines() && self.screen.scrollback_percent >= FULL_SCROLLBACK_PERCENT => {
                let message = "the output is longer than the terminal's scrollback";
                Some(Ending::failed(FailureKind::OutputTooLarge, message))
            }
            Activity::AtPrompt if self.screen.lines != self.screen_before.lines => Some(Ending::Done),
            activity => turn.ending(activity, unchanged, unchanged.min(now - self.still_since)),
        };
        // A screen looks the same whether its turn was finished or stopped.
        let is_from_screen = self.reads_lines() || ending == Some(Ending::Quiet);
        let was_stopped = turn.is_cancelled && is_from_screen;
        self.preview_from_screen(ending == Some(Ending::Quiet));
        if was_stopped && matches!(ending, Some(Ending::Done | Ending::Quiet)) {
            return Some(Ending::Interrupted);
        }
        if let Some(Ending::Failed(failure)) = &mut ending
            && let Some(error) = self.parser.error_text(&self.screen)
        {
            failure.message = error;
        }
        ending
    }

    /// Reads the reply off the screen, until there is exact text. Early in a turn the screen may still end in the
    /// previous reply, so the same text as before counts only on the turn's last screen.
    pub fn preview_from_screen(&mut self, is_last_screen: bool) {
        let accepts_same_text = is_last_screen || self.reads_lines();
        let has_exact_text =
            |turn: &&mut Turn| turn.has_events || (turn.is_received && self.parser.has_previews());
        let Some(turn) = self.turn.as_mut().filter(|turn| !has_exact_text(turn)) else { return };
        let [drawn, before] = [&self.screen, &self.screen_before]
            .map(|screen| self.parser.reply_text(screen, &self.screen_before));
        if accepts_same_text || drawn != before {
            let report = turn.set_preview(drawn, false);
            self.update_state();
            self.actions.extend(report.map(Action::Report));
        }
    }

    pub fn update_state(&mut self) {
        let state = match (&self.turn, &self.parsed.activity) {
            _ if self.state == State::Dead => return,
            _ if self.dialogs.open.is_some() => State::Dialog,
            (Some(turn), _) if turn.is_responding => State::Responding,
            (Some(_), _) => State::Thinking,
            _ if !self.has_been_idle => State::Starting,
            // Work that is not a turn, such as compaction.
            (None, Activity::Busy) if self.captured_at - self.activity_since > BUSY_DELAY => State::Thinking,
            (None, _) => State::Idle,
        };
        self.set_state(state);
    }

    fn set_state(&mut self, state: State) {
        if std::mem::replace(&mut self.state, state) != state {
            self.report(Report::State(state));
        }
    }

    pub fn finish_startup(&mut self, now: Instant) {
        let Some(Startup { began, resumed, version }) = &mut self.startup else { return };
        // A version that is drawn during start-up is in the CLI's own banner. A later one could be anything's.
        *version = version.or_else(|| Version::find_in(&self.screen.text()));
        if self.state != State::Starting || now - *began > STARTUP_TIMEOUT {
            let ready = Report::Ready { resumed: *resumed, version: version.map(|it| it.to_string()) };
            self.startup = None;
            self.report(ready);
        }
    }

    /// Does nothing if a turn is open.
    pub fn begin_turn(&mut self, send: Option<u64>, prompt: &str, now: Instant) {
        if self.turn.is_none() {
            (self.turn, self.turn_updated_at) = (Some(Turn::new(send, self.context_left)), now);
            self.report(Report::Began { send, prompt: prompt.into() });
            self.update_state();
        }
    }

    pub fn end_turn(&mut self, ending: Ending) {
        let Some(mut turn) = self.turn.take() else { return };
        self.actions.extend(turn.finish_text().map(Action::Report));
        // The state goes before the end, so that a client which stops reading there has everything.
        if !matches!(self.state, State::Dead | State::Dialog) {
            self.set_state(State::Idle);
        }
        self.report(turn.end(ending, self.context_left));
        (self.screen_before, self.activity_since) = (self.screen.clone(), self.captured_at);
        if self.reads_lines() && self.screen.scrollback_percent > KEPT_SCROLLBACK_PERCENT {
            self.actions.push(Action::ClearScrollback);
            // This makes the next turn wait for a capture without the scrollback.
            self.parsed = ParsedScreen::default();
        }
    }
}

//! Follows one terminal: what state its CLI is in, which turn is open, and what to type next.
//!
//! The caller owns the pane and the clock. It passes on requests, hooks and transcript lines as they come,
//! and screens at the [`Pace`] asked for. Whatever takes a decision waits for the next screen. After any call
//! it carries out the [`Action`]s, in order.

mod dialogs;
mod news;
mod requests;
mod task;
mod turn;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Activity, Files, Parser, Route, Screen, View, Whereabouts};
use crate::harness::Version;
use crate::turn::terminal::link::{Report, Request};
use crate::turn::terminal::{Ending, Question, State};
use crate::turn::{Failure, FailureKind};
use dialogs::Told;
use task::Task;
use turn::Turn;

/// A CLI that is still starting by then is left to the client.
const STARTUP_TIME: Duration = Duration::from_secs(60);
const BUSY_TIME: Duration = Duration::from_secs(1);
const LOST_TRANSCRIPT_TIME: Duration = Duration::from_secs(1);
/// tmux drops a tenth of a full scrollback at a time.
const FULL_SCROLLBACK_PERCENT: usize = 90;
const KEPT_SCROLLBACK_PERCENT: usize = 4;

#[derive(Debug)]
pub enum Action {
    Report(Report),
    /// By its name in tmux.
    Key(String),
    Paste(String),
    /// A paste for a program that reads lines.
    Line(String),
    ClearScrollback,
}

/// How soon the tracker wants its next screen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Something waits for it.
    AtOnce,
    /// The CLI is at work.
    Steady,
    /// Only when the terminal is used.
    Resting,
}

pub struct Tracker {
    parser: Box<dyn Parser>,
    actions: Vec<Action>,
    state: State,
    /// Until [`Report::Ready`].
    startup: Option<Startup>,
    has_been_idle: bool,
    screen: Screen,
    /// From before the open turn.
    screen_before: Screen,
    looked_at: Instant,
    still_since: Instant,
    view: View,
    activity_since: Instant,
    question: Option<Told>,
    /// The last that an answer was tried on, until the screen is seen without it.
    tried_question: Option<Question>,
    questions_asked: u64,
    context_left: Option<u8>,
    turn: Option<Turn>,
    task: Option<Task>,
    requests: VecDeque<(u64, Request)>,
    /// Sends that were accepted and wait for their turn.
    queued: VecDeque<(u64, String)>,
}

struct Startup {
    began: Instant,
    resumed: bool,
    version: Option<Version>,
}

impl Tracker {
    pub fn new(parser: Box<dyn Parser>, resumed: bool, version: Option<Version>, now: Instant) -> Self {
        Self {
            parser,
            actions: Vec::new(),
            state: State::Starting,
            startup: Some(Startup { began: now, resumed, version }),
            has_been_idle: false,
            screen: Screen::default(),
            screen_before: Screen::default(),
            looked_at: now,
            still_since: now,
            view: View::default(),
            activity_since: now,
            question: None,
            tried_question: None,
            questions_asked: 0,
            context_left: None,
            turn: None,
            task: None,
            requests: VecDeque::new(),
            queued: VecDeque::new(),
        }
    }

    pub fn parser(&self) -> &dyn Parser {
        &*self.parser
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn is_starting(&self) -> bool {
        self.startup.is_some()
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    pub fn wants_scrollback(&self) -> bool {
        self.parser.route() == Route::Line
    }

    pub fn pace(&self) -> Pace {
        let is_closing = self.turn.as_ref().is_some_and(|turn| turn.closing.is_some());

        match &self.view.activity {
            _ if self.task.is_some() || !self.requests.is_empty() => Pace::AtOnce,
            Activity::Dialog(shown) if self.question.as_ref().is_some_and(|told| told.is(shown)) => {
                Pace::Resting
            }
            _ if is_closing || self.startup.is_some() => Pace::AtOnce,
            Activity::Idle | Activity::AtPrompt if self.turn.is_none() && self.queued.is_empty() => {
                Pace::Resting
            }
            _ => Pace::Steady,
        }
    }

    /// Where to look for the transcript. Not while a turn is being read from one.
    pub fn transcript(&self, now: Instant) -> Whereabouts {
        match &self.turn {
            Some(turn) if turn.is_recorded => Whereabouts::Unknown,
            Some(turn) => {
                self.parser.transcript(self.task.is_none() && now - turn.last_news > LOST_TRANSCRIPT_TIME)
            }
            None => self.parser.transcript(false),
        }
    }

    /// The transcript should be read after the screen is taken and before this call, so that an idle screen
    /// never comes ahead of the text.
    pub fn on_screen(&mut self, screen: Screen, files: &dyn Files, now: Instant) {
        if (&screen.lines, &screen.title) != (&self.screen.lines, &self.screen.title) {
            self.still_since = now;
        }
        if screen.viewers != self.screen.viewers {
            self.on_viewers_changed(now);
        }
        (self.screen, self.looked_at) = (screen, now);
        let view = self.parser.view(&self.screen, now - self.still_since);
        let is_same = match (&view.activity, &self.view.activity) {
            (Activity::Dialog(shown), Activity::Dialog(last)) => shown.is_same(last),
            (shown, last) => shown == last,
        };
        if !is_same {
            self.activity_since = now;
        }
        self.view = view;
        self.has_been_idle |= self.is_idle();
        if let Some(turn) = &mut self.turn {
            turn.was_busy |= matches!(self.view.activity, Activity::Busy | Activity::Dialog(_))
                || self.parser.route() == Route::Line;
        }

        self.work(now);
        self.watch_turn(now);
        self.watch_dialog(now);
        self.update_state();
        self.finish_startup(now);
        self.take_requests(files, now);
    }

    /// What a program printed as it exited is part of its reply.
    pub fn on_last_screen(&mut self, screen: Screen) {
        self.screen = screen;
        self.preview_from_screen(false);
    }

    /// The CLI is gone. Whatever was asked of it gets its answer.
    pub fn on_exit(&mut self, why: &str) {
        self.state = State::Dead;
        self.end_turn(Ending::Failed(Failure::new(FailureKind::Crashed, why)));
        self.fail_requests(why);
    }

    fn is_idle(&self) -> bool {
        matches!(self.view.activity, Activity::Idle | Activity::AtPrompt)
    }

    fn watch_turn(&mut self, now: Instant) {
        let is_typing = self.task.as_ref().is_some_and(Task::is_prompt);
        let Some(turn) = self.turn.as_ref().filter(|_| !is_typing) else {
            if self.turn.is_none() && self.is_idle() {
                self.screen_before = self.screen.clone();
            }
            return;
        };
        let settled = now - self.activity_since.max(turn.last_news);
        let has_changed = self.screen.lines != self.screen_before.lines;
        let ending = match self.view.activity {
            _ if self.parser.route() == Route::Line
                && self.screen.scrollback_percent >= FULL_SCROLLBACK_PERCENT =>
            {
                let message = "the output is longer than the terminal's scrollback";
                Some(Ending::Failed(Failure::new(FailureKind::OutputTooLarge, message)))
            }
            Activity::AtPrompt if has_changed => Some(Ending::Done),
            _ => turn.verdict(&self.view.activity, settled, settled.min(now - self.still_since)),
        };
        self.preview_from_screen(ending == Some(Ending::Quiet));
        if let Some(mut ending) = ending {
            if let (Ending::Failed(failure), Some(error)) = (&mut ending, self.parser.error_on(&self.screen))
            {
                failure.message = error;
            }
            self.end_turn(ending);
        }
    }

    /// Until there is exact text. At first the screen may still end in the reply before, so the same text
    /// counts only when `is_last`.
    fn preview_from_screen(&mut self, is_last: bool) {
        let has_better =
            |turn: &&mut Turn| turn.has_events || (turn.is_received && self.parser.has_previews());
        let Some(turn) = self.turn.as_mut().filter(|turn| !has_better(turn)) else { return };
        let [drawn, before] = [&self.screen, &self.screen_before]
            .map(|screen| self.parser.reply_on(screen, &self.screen_before));
        if is_last || drawn != before || self.parser.route() == Route::Line {
            let report = turn.preview(drawn, false);
            self.update_state();
            self.actions.extend(report.map(Action::Report));
        }
    }

    fn update_state(&mut self) {
        let state = match (&self.turn, &self.view.activity) {
            _ if self.state == State::Dead => return,
            _ if self.question.is_some() => State::Dialog,
            (Some(turn), _) if turn.is_responding => State::Responding,
            (Some(_), _) => State::Thinking,
            _ if !self.has_been_idle => State::Starting,
            // Such as compaction, which is no turn. At a turn's end, the screen can lag a little.
            (None, Activity::Busy) if self.looked_at - self.activity_since > BUSY_TIME => State::Thinking,
            (None, _) => State::Idle,
        };
        self.set_state(state);
    }

    fn set_state(&mut self, state: State) {
        if std::mem::replace(&mut self.state, state) != state {
            self.report(Report::State(state));
        }
    }

    fn finish_startup(&mut self, now: Instant) {
        let Some(startup) = &mut self.startup else { return };
        // Only a banner that is drawn by now can be the CLI's own.
        startup.version = startup.version.or_else(|| Version::find_in(&self.screen.text()));
        if self.state != State::Starting || now - startup.began > STARTUP_TIME {
            let ready =
                Report::Ready { resumed: startup.resumed, version: startup.version.map(|v| v.to_string()) };
            self.startup = None;
            self.report(ready);
        }
    }

    fn begin_turn(&mut self, send: Option<u64>, prompt: String, now: Instant) {
        self.turn = Some(Turn::new(send, self.context_left, now));
        self.report(Report::Began { send, prompt });
        self.update_state();
    }

    fn end_turn(&mut self, ending: Ending) {
        self.report_end(ending);
        self.parser.on_turn_ended();
    }

    fn report_end(&mut self, ending: Ending) {
        let Some(turn) = self.turn.take() else { return };
        if let Some(request) = self.task.take_if(|task| task.is_prompt()).and_then(|task| task.request) {
            self.report(Report::Reply(request, Ok(String::new())));
        }
        let mut reports = Vec::from_iter(turn.end(ending, self.context_left));
        let end = reports.pop();
        self.actions.extend(reports.into_iter().map(Action::Report));
        // Before the end, so that a client which stops reading there has heard everything.
        if !matches!(self.state, State::Dead | State::Dialog) {
            self.set_state(State::Idle);
        }
        self.actions.extend(end.map(Action::Report));
        (self.screen_before, self.activity_since) = (self.screen.clone(), self.looked_at);
        if self.wants_scrollback() && self.screen.scrollback_percent > KEPT_SCROLLBACK_PERCENT {
            self.actions.push(Action::ClearScrollback);
            // The next turn needs a look at the screen without it.
            self.view = View::default();
        }
    }

    fn report(&mut self, report: Report) {
        self.actions.push(Action::Report(report));
    }
}

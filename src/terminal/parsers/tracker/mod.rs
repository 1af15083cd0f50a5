//! Follows one terminal's turns, and carries out its owner's requests one at a time.
//!
//! The caller owns the pane and the clock. It passes on requests, hooks and transcript lines as they come, and screens
//! at the [`CaptureRate`] asked for. The tracker decides what to type only on a fresh screen. After any call, the
//! caller performs the [`Action`]s in order.

mod dialogs;
mod input_task;
mod status;
mod turn;

use std::collections::VecDeque;
use std::task::Poll;
use std::time::{Duration, Instant};

pub use status::Action;

use super::parser::{Activity, FileSystem, Parser, TranscriptLocation, Update};
use super::screen::Screen;
use super::text;
use crate::harness::Version;
use crate::model::{Event, FailureKind};
use crate::terminal::link::{Report, Request, RequestError};
use crate::terminal::protocol::{Ending, State};
use dialogs::OpenQuestion;
use input_task::InputTask;
use status::{CliStatus, Startup};

/// If a turn has no record for this long, the CLI may have moved to another transcript.
const TRANSCRIPT_LOST_AFTER: Duration = Duration::from_secs(1);
const MAX_QUEUED_SENDS: usize = 256;
const MAX_QUEUED_MIB: usize = 64;

/// How soon the tracker wants its next screen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CaptureRate {
    /// A request, a start-up or the end of a turn waits for the screen.
    Fast,
    /// The CLI is at work.
    Normal,
    /// Only when the terminal is used.
    Idle,
}

pub struct Tracker {
    cli: CliStatus,
    task: Option<InputTask>,
    /// The owner waits for each reply before its next request, so these cannot pile up.
    requests: VecDeque<(u64, Request)>,
    /// Sends that were accepted, and wait for the open turn to end.
    queued_sends: VecDeque<(u64, String)>,
    /// Each cancel that is under way, with a send that it took from the queue. The send ends just before the cancel's
    /// reply, and so after the turn that it was behind.
    cancelled_sends: Vec<(u64, u64)>,
}

impl Tracker {
    pub fn new(parser: Box<dyn Parser>, resumed: bool, version: Option<Version>, now: Instant) -> Self {
        let cli = CliStatus::new(parser, Startup { began: now, resumed, version });
        let (requests, queued_sends, cancelled_sends) = Default::default();
        Self { cli, task: None, requests, queued_sends, cancelled_sends }
    }

    /// Goes on with another CLI, after this one has exited during its start-up. Requests that wait go to the new one.
    pub fn replace(&mut self, new: Self) {
        *self = Self { requests: std::mem::take(&mut self.requests), ..new };
    }

    pub fn parser(&self) -> &dyn Parser {
        &*self.cli.parser
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.cli.actions)
    }

    pub fn is_starting(&self) -> bool {
        self.cli.startup.is_some()
    }

    pub fn is_in_turn(&self) -> bool {
        self.cli.turn.is_some()
    }

    /// Whether a person's keys must be kept from the CLI, so that the dialog stays the one that is being answered.
    pub fn is_answering(&self) -> bool {
        self.task.as_ref().is_some_and(InputTask::is_answer)
    }

    pub fn capture_rate(&self) -> CaptureRate {
        let is_ending = self.cli.turn.as_ref().is_some_and(|turn| turn.pending_end.is_some());
        if self.task.is_some() || !self.requests.is_empty() {
            CaptureRate::Fast
        } else if self.cli.dialogs.shows_open_question(&self.cli.parsed.activity) {
            CaptureRate::Idle
        } else if is_ending || self.is_starting() {
            CaptureRate::Fast
        } else if self.cli.can_take_prompt() && self.queued_sends.is_empty() {
            CaptureRate::Idle
        } else {
            CaptureRate::Normal
        }
    }

    /// Where to look for the transcript. There is no search while a turn is being read from one.
    pub fn transcript(&self, now: Instant) -> TranscriptLocation {
        if self.cli.turn.as_ref().is_some_and(|turn| turn.is_recorded) {
            return TranscriptLocation::Unknown;
        }
        let is_overdue = now - self.cli.turn_updated_at > TRANSCRIPT_LOST_AFTER;
        self.cli.parser.transcript(self.is_in_turn() && self.task.is_none() && is_overdue)
    }

    pub fn on_request(&mut self, number: u64, request: Request) {
        // The queue is emptied at once, or the end of the turn could start the next send first.
        if let Request::Cancel = request {
            self.cancelled_sends.extend(self.queued_sends.drain(..).map(|(send, _)| (number, send)));
        }
        self.requests.push_back((number, request));
    }

    /// Read the transcript between the capture and this call, so that an idle screen never comes ahead of the text.
    pub fn on_screen(&mut self, screen: Screen, files: &dyn FileSystem, now: Instant) {
        self.cli.on_screen(screen, now);
        self.step_task(now);
        if !self.task.as_ref().is_some_and(InputTask::is_prompt)
            && let Some(ending) = self.cli.watch_turn(now)
        {
            self.end_turn(ending);
        }
        self.watch_dialog(now);
        self.cli.update_state();
        self.cli.finish_startup(now);
        self.start_requests(files, now);
    }

    /// Returns what the hook should print.
    pub fn on_hook(&mut self, payload: &[u8], now: Instant) -> &'static str {
        let mut updates = Vec::new();
        let output = self.cli.parser.on_hook(payload, &mut updates);
        updates.into_iter().for_each(|update| self.on_update(update, now));
        output
    }

    pub fn on_record(&mut self, line: &[u8], now: Instant) {
        let mut updates = Vec::new();
        self.cli.parser.on_record(line, &mut updates);
        updates.into_iter().for_each(|update| self.on_update(update, now));
    }

    /// Returns the text to put in the input box, or `None` if a person opened the editor.
    pub fn on_editor(&mut self, now: Instant) -> Option<String> {
        self.task.as_mut()?.text_for_editor(now)
    }

    /// The CLI has been sent keys, which may be a person's.
    pub fn on_keys(&mut self, now: Instant) {
        if !self.task.as_ref().is_some_and(InputTask::has_begun_to_choose) {
            self.on_dialog_may_have_changed(now, |open| open.on_keys(now));
        }
    }

    /// tmux did not answer a capture or a key press in time. The key may still be pressed when tmux recovers.
    ///
    /// A prompt that may already be on its way is therefore neither failed nor typed again: later screens show what
    /// became of it. Turns and queued sends also go on. Every other request is refused.
    pub fn on_tmux_timeout(&mut self, error: RequestError, now: Instant) {
        match self.task.as_mut().filter(|task| task.may_have_delivered_prompt()) {
            Some(task) => {
                task.was_stalled = true;
                let request = task.request.take();
                self.reply(request, Ok(()));
            }
            None => self.finish_task(Err(error.clone()), now),
        }
        self.refuse_requests(&error);
    }

    /// What a program printed as it exited is part of its reply.
    pub fn on_last_screen(&mut self, screen: Screen) {
        self.cli.screen = screen;
        self.cli.preview_from_screen(false);
    }

    /// The CLI is gone. Ends every send, and replies to every request.
    pub fn on_exit(&mut self, why: &str) {
        self.cli.state = State::Dead;
        self.end_turn(Ending::failed(FailureKind::Crashed, why));
        for (send, _) in std::mem::take(&mut self.queued_sends) {
            self.cli.report(Report::ended(Some(send), send_failed(why)));
        }
        // The input that made the CLI exit, such as `/exit` or Ctrl-C, was carried out.
        let request = self.task.take().and_then(|task| task.request);
        self.reply(request, Ok(()));
        self.refuse_requests(&RequestError::Other(why.into()));
    }

    /// The caller uses this when one of the task's actions has failed.
    pub fn finish_task(&mut self, result: Result<(), RequestError>, now: Instant) {
        let Some(task) = &self.task else { return };
        match &result {
            Err(error) if task.is_prompt() => return self.end_turn(send_failed(error)),
            _ if task.is_prompt() => self.cli.turn_updated_at = now,
            _ if task.is_choice() => {
                self.cli.dialogs.on_answer_tried();
                self.cli.activity_since = now;
            }
            _ => {}
        }
        if let Some(request) = self.task.take().and_then(|task| task.request) {
            self.cli.update_state();
            self.reply(Some(request), result);
        }
    }

    fn step_task(&mut self, now: Instant) {
        if let Some(Poll::Ready(result)) = self.task.as_mut().map(|task| task.step(&mut self.cli, now)) {
            self.finish_task(result, now);
        }
    }

    fn on_update(&mut self, update: Update, now: Instant) {
        match &update {
            Update::Session(id) => return self.cli.report(Report::Session(id.clone())),
            Update::ContextLeft(left) => return self.cli.context_left = Some(*left),
            Update::Submitted(prompt) => self.cli.begin_turn(None, prompt, now),
            Update::Prompt(prompt) => {
                // A prompt that the CLI had queued behind a turn starts with no idle moment between the two.
                let earlier = self.cli.turn.as_mut().filter(|turn| turn.is_recorded);
                if let Some((ending, _)) = earlier.and_then(|turn| turn.pending_end.take()) {
                    self.report_end(ending);
                }
                self.cli.begin_turn(None, prompt, now);
            }
            Update::Event(Event::ToolResult { .. }) => {
                self.on_dialog_may_have_changed(now, |open| open.had_tool_result = true)
            }
            // Some turns have no prompt, such as the one after a background task ends.
            Update::Event(_) => self.cli.begin_turn(None, "", now),
            _ => {}
        }
        // Until its Enter is pressed, no update can be about the prompt that is being typed.
        if !self.task.as_ref().is_some_and(|task| task.is_prompt() && !task.has_pressed_enter())
            && let Some(ending) = self.cli.update_turn(update, now)
        {
            self.end_turn(ending);
        }
    }

    fn end_turn(&mut self, ending: Ending) {
        self.report_end(ending);
        self.cli.parser.on_turn_ended();
    }

    fn report_end(&mut self, ending: Ending) {
        let request = self.task.take_if(|task| task.is_prompt()).and_then(|task| task.request);
        self.reply(request, Ok(()));
        self.cli.end_turn(ending);
    }

    /// Once a new dialog has settled, answers it for the client or reports it as a question.
    fn watch_dialog(&mut self, now: Instant) {
        let cli = &mut self.cli;
        let shown = match &cli.parsed.activity {
            Activity::Dialog(shown) => shown,
            Activity::Unknown => return,
            _ => return cli.dialogs.on_closed(),
        };
        if cli.dialogs.shows_open_question(&cli.parsed.activity)
            || now - cli.activity_since < cli.dialogs.delay(shown, cli.parser.may_answer_by_hook())
            || self.task.as_ref().is_some_and(InputTask::is_choice)
        {
            return;
        }
        let label = cli.parser.auto_answer(shown).filter(|_| !cli.has_been_idle);
        match label.and_then(|label| shown.options.iter().find(|option| option.label.starts_with(label))) {
            Some(_) if self.task.is_some() => {}
            Some(option) => self.task = Some(InputTask::choosing(None, shown.clone(), option.digit, now)),
            None => {
                let question = cli.dialogs.ask(shown.clone());
                cli.update_state();
                cli.report(Report::Question(question));
            }
        }
    }

    fn on_dialog_may_have_changed(&mut self, now: Instant, note_sign: impl FnOnce(&mut OpenQuestion)) {
        let Some(open) = self.cli.dialogs.open.as_mut().filter(|it| !it.question.options.is_empty()) else {
            return;
        };
        note_sign(open);
        self.cli.activity_since = now;
        match self.task.as_mut().filter(|task| task.is_answer() && !task.has_pressed_enter()) {
            Some(task) if open.is_shown(&self.cli.parsed.activity) => task.require_cursor_move(),
            Some(_) => self.finish_task(Err(RequestError::DialogChanged), now),
            None => {}
        }
    }

    fn start_requests(&mut self, files: &dyn FileSystem, now: Instant) {
        while self.task.is_none() && !self.is_starting() {
            if self.cli.can_take_prompt()
                && let Some((send, text)) = self.queued_sends.pop_front()
            {
                self.type_prompt(send, None, &text, files);
            } else if let Some((number, request)) = self.requests.pop_front() {
                if let Err(error) = self.start(number, request, files) {
                    self.reply(Some(number), Err(error));
                }
            } else {
                return;
            }
            self.step_task(now);
        }
    }

    /// Either replies, or starts a task that will.
    fn start(&mut self, number: u64, request: Request, files: &dyn FileSystem) -> Result<(), RequestError> {
        let (reads_lines, now) = (self.cli.reads_lines(), self.cli.captured_at);
        match request {
            Request::Dump => self.cli.report(Report::Reply(number, Ok(self.cli.screen.text()))),
            Request::Send(_) if self.cli.state == State::Dialog => return Err(RequestError::InDialog),
            Request::Send(text) if !reads_lines && text::visible(&text).trim().is_empty() => {
                return Err(RequestError::BlankContent);
            }
            Request::Send(text) if self.cli.can_take_prompt() => {
                self.type_prompt(number, Some(number), &text, files)
            }
            Request::Send(text) => {
                let bytes: usize = self.queued_sends.iter().map(|(_, text)| text.len()).sum();
                if self.queued_sends.len() >= MAX_QUEUED_SENDS || bytes + text.len() > MAX_QUEUED_MIB << 20 {
                    return Err(RequestError::QueueFull { sends: MAX_QUEUED_SENDS, mib: MAX_QUEUED_MIB });
                }
                self.queued_sends.push_back((number, text));
                self.reply(Some(number), Ok(()));
            }
            Request::Input(text) => self.task = Some(InputTask::raw_text(number, text, reads_lines, now)),
            Request::Keys(keys) => {
                if let Some(turn) = self.cli.turn.as_mut().filter(|_| !reads_lines) {
                    turn.was_escaped |= keys.iter().any(|key| key == "Escape");
                }
                self.task = Some(InputTask::keys(number, keys, now));
            }
            Request::Cancel => {
                self.cli.turn.iter_mut().for_each(|turn| turn.is_cancelled = true);
                self.task = Some(InputTask::interrupting(number, now));
            }
            Request::Answer(digit) => self.start_answer(number, None, digit)?,
            Request::AnswerTo { question, digit } => self.start_answer(number, Some(question), digit)?,
        }
        Ok(())
    }

    fn start_answer(&mut self, request: u64, question: Option<u64>, digit: u32) -> Result<(), RequestError> {
        let open = self.cli.dialogs.check_answer(&self.cli.parsed.activity, question, digit)?;
        let (question, now) = (open.question.clone(), self.cli.captured_at);
        let task = self.task.insert(InputTask::choosing(Some(request), question, digit, now));
        if open.may_be_answered {
            task.require_cursor_move();
        }
        Ok(())
    }

    /// `request` is `None` for a send that had its reply when it was queued.
    fn type_prompt(&mut self, send: u64, request: Option<u64>, text: &str, files: &dyn FileSystem) {
        let now = self.cli.captured_at;
        let text = self.cli.parser.escape_prompt(&text::replace_control_chars(text), files);
        self.cli.screen_before = self.cli.screen.clone();
        self.task = Some(InputTask::prompt(request, text, self.cli.parser.input_method(), now));
        self.cli.begin_turn(Some(send), "", now);
    }

    fn reply(&mut self, request: Option<u64>, result: Result<(), RequestError>) {
        let Some(request) = request else { return };
        for (_, send) in self.cancelled_sends.extract_if(.., |(cancel, _)| *cancel == request) {
            let ending = Ending::failed(FailureKind::Interrupted, "send cancelled before it was typed");
            self.cli.report(Report::ended(Some(send), ending));
        }
        self.cli.report(Report::Reply(request, result.map(|()| String::new())));
    }

    fn refuse_requests(&mut self, error: &RequestError) {
        while let Some((request, _)) = self.requests.pop_front() {
            self.reply(Some(request), Err(error.clone()));
        }
    }
}

fn send_failed(why: impl std::fmt::Display) -> Ending {
    Ending::failed(FailureKind::Crashed, format!("send failed: {why}"))
}

//! Carrying out requests, one at a time and in order.

use std::task::Poll;
use std::time::Instant;

use super::{Task, Tracker, Turn};
use crate::harness::tui::{Files, Route, text};
use crate::turn::terminal::link::{Report, Request};
use crate::turn::terminal::{Ending, State};
use crate::turn::{Failure, FailureKind};

const MAX_QUEUED_SENDS: usize = 256;
const MAX_QUEUED_MIB: usize = 64;

impl Tracker {
    /// The owner waits for each reply before its next request, so these cannot pile up.
    pub fn on_request(&mut self, number: u64, request: Request) {
        self.requests.push_back((number, request));
    }

    /// An action could not be carried out, so the task that it was for has failed.
    pub fn on_action_failed(&mut self, why: &str, now: Instant) {
        self.finish_task(Err(why.into()), now);
    }

    pub(super) fn work(&mut self, now: Instant) {
        let Some(task) = &mut self.task else { return };
        let is_received = task.is_prompt() && self.turn.as_ref().is_some_and(|turn| turn.is_received);
        if let Poll::Ready(result) =
            task.step(&self.view, now - self.still_since, is_received, now, &mut self.actions)
        {
            self.finish_task(result, now);
        }
    }

    pub(super) fn finish_task(&mut self, result: Result<(), String>, now: Instant) {
        let Some(task) = &self.task else { return };
        if let (Err(why), true) = (&result, task.is_prompt()) {
            let failure = Failure::new(FailureKind::Crashed, format!("send failed: {why}"));
            return self.end_turn(Ending::Failed(failure));
        }
        if let Some(turn) = self.turn.as_mut().filter(|_| task.is_prompt()) {
            turn.last_news = now;
        }
        if task.is_choice() {
            (self.tried_question, self.activity_since) =
                (self.question.take().map(|told| told.question), now);
        }
        if let Some(request) = self.task.take().and_then(|task| task.request) {
            self.update_state();
            self.report(Report::Reply(request, result.map(|()| String::new())));
        }
    }

    pub(super) fn take_requests(&mut self, files: &dyn Files, now: Instant) {
        while self.task.is_none() && self.startup.is_none() {
            if self.is_free()
                && let Some((send, text)) = self.queued.pop_front()
            {
                self.type_prompt(send, None, &text, files, now);
            } else if let Some((number, request)) = self.requests.pop_front() {
                if let Some(reply) = self.take_request(number, request, files, now) {
                    self.report(Report::Reply(number, reply));
                }
            } else {
                return;
            }
            self.work(now);
        }
    }

    /// `None` if a task will give the reply.
    fn take_request(
        &mut self,
        number: u64,
        request: Request,
        files: &dyn Files,
        now: Instant,
    ) -> Option<Result<String, String>> {
        match request {
            Request::Dump => return Some(Ok(self.screen.text())),
            Request::Send(_) if self.state == State::Dialog => {
                return Some(Err("session is in dialog state, use keystroke command".into()));
            }
            Request::Send(text)
                if text::visible(&text).trim().is_empty() && self.parser.route() != Route::Line =>
            {
                return Some(Err("send failed: content is blank".into()));
            }
            Request::Send(text) if self.is_free() => {
                self.type_prompt(number, Some(number), &text, files, now)
            }
            Request::Send(text) => return Some(self.queue(number, text)),
            Request::Input(text) => {
                let route = match self.parser.route() {
                    Route::Line => Route::Line,
                    Route::Editor | Route::Paste { .. } => Route::Paste { clear_key: None },
                };
                self.task = Some(Task::typing(Some(number), text, route, true, now));
            }
            Request::Keys(keys) => {
                if let Some(turn) = self.turn.as_mut().filter(|_| self.parser.route() != Route::Line) {
                    turn.was_escaped |= keys.iter().any(|key| key == "Escape");
                }
                self.task = Some(Task::keys(number, keys, now));
            }
            Request::Answer(digit) => return self.begin_answer(number, None, digit, now).err().map(Err),
            Request::AnswerTo { question, digit } => {
                return self.begin_answer(number, Some(question), digit, now).err().map(Err);
            }
        }
        None
    }

    fn is_free(&self) -> bool {
        self.turn.is_none() && self.is_idle()
    }

    fn queue(&mut self, send: u64, text: String) -> Result<String, String> {
        let bytes: usize = self.queued.iter().map(|(_, text)| text.len()).chain([text.len()]).sum();
        if self.queued.len() >= MAX_QUEUED_SENDS || bytes > MAX_QUEUED_MIB << 20 {
            return Err(format!(
                "send failed: {MAX_QUEUED_SENDS} sends or {MAX_QUEUED_MIB} MiB are already waiting"
            ));
        }
        self.queued.push_back((send, text));
        Ok(String::new())
    }

    fn type_prompt(&mut self, send: u64, request: Option<u64>, text: &str, files: &dyn Files, now: Instant) {
        let text = self.parser.prepare(&text::without_keys(text), files);
        self.screen_before = self.screen.clone();
        self.task = Some(Task::typing(request, text, self.parser.route(), false, now));
        self.begin_turn(Some(send), String::new(), now);
    }

    pub(super) fn fail_requests(&mut self, why: &str) {
        let now = self.looked_at;
        for (send, _) in std::mem::take(&mut self.queued) {
            let failure = Failure::new(FailureKind::Crashed, format!("send failed: {why}"));
            Turn::new(Some(send), None, now)
                .end(Ending::Failed(failure), None)
                .for_each(|end| self.report(end));
        }
        // What made it exit, such as `/exit` or Ctrl-C, was carried out.
        if let Some(request) = self.task.take().and_then(|task| task.request) {
            self.report(Report::Reply(request, Ok(String::new())));
        }
        for (request, _) in std::mem::take(&mut self.requests) {
            self.report(Report::Reply(request, Err(why.into())));
        }
    }
}

//! Turns a host's reports into a terminal's stored state and its events.
//!
//! On every link, a host sends an open turn from its start. Reports that are already stored only rebuild the turn's text.

use super::record::{OpenSend, TerminalRecord, notice};
use crate::model::clock::steady_now;
use crate::model::{Event, FailureKind};
use crate::terminal::link::{self, Numbered, Report, RequestResult};
use crate::terminal::protocol::{Body, ContextLeft, Ending, Notice, RequestId, State};

pub const LOST_SEND: &str = "send failed: the daemon stopped before it was typed";

#[derive(Default)]
pub struct TerminalProgress {
    pub record: TerminalRecord,
    /// Events that have yet to be stored.
    pub notices: Vec<Notice>,
    /// The number of the last report that this daemon has handled.
    pub last_report: u64,
    /// Set during a create, a kill or a reap, whose own message implies the new state. No `state` event repeats it.
    pub is_state_implied: bool,
    /// Whether the CLI resumed its session, once start-up is over.
    pub resumed: Option<bool>,
    /// How the CLI ended, once it has.
    pub exit: Option<String>,
    /// The newest stored event of any terminal, as of the reports that are being handled.
    pub last_event: u64,
    pub last_request: u64,
    /// Set while a client waits for the reply to `last_request`. It holds the reply once that has come.
    pub reply: Option<Option<RequestResult>>,
    turn: Option<Turn>,
}

#[derive(Default)]
struct Turn {
    name: String,
    send: Option<u64>,
    blocks: String,
    preview: String,
    /// Whether the text has changed since the last `replace` event.
    has_pending_text: bool,
}

impl TerminalProgress {
    pub fn new(record: TerminalRecord) -> Self {
        Self { record, ..Self::default() }
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// Whether any send waits behind the open turn, or for the CLI to become idle.
    pub fn has_queued_sends(&self) -> bool {
        self.record.open_sends.iter().any(|send| Some(send.request) != self.send_of_turn())
    }

    /// The size of the text that [`emit_text`](Self::emit_text) would emit, if any.
    pub fn pending_text_len(&self) -> Option<usize> {
        let turn = self
            .turn
            .as_ref()
            .filter(|turn| turn.has_pending_text && self.last_report >= self.record.reported)?;
        Some(turn.blocks.len() + turn.preview.len())
    }

    pub fn on_report(&mut self, Numbered(number, report): Numbered) {
        if number <= self.last_report {
            return;
        }
        self.last_report = number;
        self.follow_text(number, &report);

        if number > self.record.reported {
            (self.record.reported, self.record.active_at) = (number, steady_now());
            return self.on_new_report(report);
        }
        match report {
            Report::Ended { send, .. } => drop(self.turn.take_if(|turn| turn.send == send)),
            Report::Question(asked) => self.record.questions.restore(asked, self.send_of_turn()),
            Report::Exited(why) => self.exit = Some(why),
            _ => {}
        }
    }

    pub fn emit_text(&mut self) {
        let Some(turn) = self.turn.as_mut().filter(|turn| turn.has_pending_text) else { return };
        turn.has_pending_text = false;
        let body = Body::Replace { turn: turn.name.clone(), text: turn.text(), organic: turn.send.is_none() };
        self.emit_in_turn(body);
    }

    /// `last_request` is the last that reached the host. This ends any later sends.
    pub fn on_adopted(&mut self, last_request: u64) {
        self.last_request = last_request;
        while let Some(send) = self.record.open_sends.iter().find(|send| send.request > last_request) {
            self.fail(Some(send.request), LOST_SEND);
        }
    }

    /// The host is gone, and all its reports have been handled. Ends whatever is still open.
    pub fn on_host_gone(&mut self) {
        let why = self.exit.get_or_insert("its terminal went away, as happens in a reboot".into()).clone();
        if let Some(send) = self.turn.as_ref().map(|turn| turn.send) {
            self.fail(send, &why);
        }
        while let Some(send) = self.record.open_sends.first() {
            self.fail(Some(send.request), &why);
        }
        (self.record.pane, self.record.last_error) = (None, Some(why));
        self.set_state(State::Dead);
    }

    pub fn emit(&mut self, id: Option<RequestId>, body: Body) {
        self.notices.push(notice(&self.record, id, body));
    }

    fn follow_text(&mut self, number: u64, report: &Report) {
        match (report, &mut self.turn) {
            (Report::Began { send, .. }, turn) => {
                let name = format!("{}:{number}", self.record.pane.as_deref().unwrap_or_default());
                *turn = Some(Turn { name, send: *send, ..Turn::default() });
            }
            (Report::Preview { keep, add, .. }, Some(turn)) => {
                link::splice(&mut turn.preview, *keep, add);
                turn.has_pending_text = true;
            }
            (Report::Event(Event::Text(block)), Some(turn)) => {
                turn.has_pending_text |= turn.preview != *block;
                turn.preview.clone_from(block);
                (turn.blocks, turn.preview) = (turn.text(), String::new());
            }
            _ => {}
        }
    }

    fn on_new_report(&mut self, report: Report) {
        match report {
            Report::Session(id) => self.record.cli_session = Some(id),
            Report::Ready { resumed, version } => {
                (self.resumed, self.record.version) = (Some(resumed), version)
            }
            Report::State(state) => self.set_state(state),
            Report::Question(asked) => {
                let id = self.record.questions.ask(&asked, self.send_of_turn(), self.last_event);
                self.emit_in_turn(Body::Question { question: asked.question, id: Some(id) });
            }
            Report::Reply(request, reply) if self.reply.is_some() && request == self.last_request => {
                self.record.open_sends.retain(|send| reply.is_ok() || send.request != request);
                self.reply = Some(Some(reply));
            }
            // The daemon that asked is gone, but a send that was refused still needs its end.
            Report::Reply(request, Err(why)) if self.open_send(Some(request)).is_some() => {
                self.fail(Some(request), &why.to_string())
            }
            Report::Reply(..) | Report::Unreadable => {}
            Report::Began { send: None, prompt } => self.emit_in_turn(Body::UserInput(prompt)),
            Report::Began { .. } | Report::Preview { .. } => {}
            Report::Event(event) => {
                self.emit_text();
                self.emit_in_turn(Body::Activity(event));
            }
            Report::Ended { send, ending, tokens, context_left, .. } => {
                let id = self.id_of(send);
                self.end(send, ending, context_left);
                if tokens.calls > 0 {
                    self.emit(id, Body::Tokens(tokens));
                }
            }
            Report::Exited(why) => self.exit = Some(why),
        }
    }

    fn fail(&mut self, send: Option<u64>, why: &str) {
        self.end(send, Ending::failed(FailureKind::Crashed, why), ContextLeft::default());
    }

    fn end(&mut self, send: Option<u64>, ending: Ending, context_left: ContextLeft) {
        if self.turn.as_ref().is_some_and(|turn| turn.send == send) {
            self.emit_text();
        }
        let content = self.turn.take_if(|turn| turn.send == send).map(|turn| turn.text()).unwrap_or_default();
        self.record.last_error =
            if let Ending::Failed(failure) = &ending { Some(failure.message.clone()) } else { None };
        let ended = Body::Ended { content, ending, context_left, organic: send.is_none() };
        self.emit(self.id_of(send), ended);
        self.record.open_sends.retain(|open| Some(open.request) != send);
    }

    fn set_state(&mut self, to: State) {
        let from = std::mem::replace(&mut self.record.state, to);
        self.record.questions.waiting.take_if(|_| to != State::Dialog);
        let is_implied =
            self.is_state_implied && matches!((from, to), (State::Starting, State::Idle) | (_, State::Dead));
        if from != to && !is_implied {
            self.emit(None, Body::State { from, to });
        }
    }

    fn emit_in_turn(&mut self, body: Body) {
        self.emit(self.id_of(self.send_of_turn()), body);
    }

    fn send_of_turn(&self) -> Option<u64> {
        self.turn.as_ref()?.send
    }

    fn open_send(&self, request: Option<u64>) -> Option<&OpenSend> {
        self.record.open_sends.iter().find(|send| Some(send.request) == request)
    }

    fn id_of(&self, request: Option<u64>) -> Option<RequestId> {
        self.open_send(request)?.id.clone()
    }
}

impl Turn {
    /// Blocks are separated by a blank line.
    fn text(&self) -> String {
        let gap = if self.blocks.is_empty() || self.preview.is_empty() { "" } else { "\n\n" };
        format!("{}{gap}{}", self.blocks, self.preview)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn progress(reported: u64, open_sends: &[u64]) -> TerminalProgress {
        let open_sends = open_sends.iter().map(|&request| OpenSend { request, id: None }).collect();
        TerminalProgress::new(TerminalRecord { reported, open_sends, ..TerminalRecord::default() })
    }

    fn ends(progress: &TerminalProgress) -> Vec<(&str, bool)> {
        let bodies = progress.notices.iter().map(|notice| &notice.body);
        let ends = bodies.filter_map(|body| match body {
            Body::Ended { content, ending, .. } => Some((content.as_str(), *ending == Ending::Done)),
            _ => None,
        });
        ends.collect()
    }

    #[test]
    fn after_a_restart_a_turn_is_whole_and_nothing_is_emitted_twice() {
        let turn = |send, text: &str| {
            [
                Report::Began { send: Some(send), prompt: String::new() },
                Report::Event(Event::Text(text.into())),
                Report::Event(Event::Text("end".into())),
                Report::ended(Some(send), Ending::Done),
            ]
        };
        let journal = Vec::from_iter((1..).zip([turn(1, "old"), turn(2, "new")].concat()));
        let mut progress = progress(6, &[2]);
        // Once from the link, and again from the file.
        for (number, report) in journal.iter().chain(&journal) {
            progress.on_report(Numbered(*number, report.clone()));
        }
        progress.on_host_gone();
        assert_eq!(ends(&progress), [("new\n\nend", true)]);
    }

    #[test]
    fn a_question_from_a_host_that_numbers_none_gets_an_id() {
        let mut progress = progress(0, &[]);
        progress
            .on_report(serde_json::from_str(r#"[1,{"question":{"text":"Sure?","options":[]}}]"#).unwrap());
        let waiting = progress.record.questions.waiting.unwrap();
        assert_eq!((waiting.number, waiting.text.as_str()), (None, "Sure?"));
        assert!(
            matches!(&progress.notices[0].body, Body::Question { id: Some(id), .. } if *id == waiting.id)
        );
    }

    #[test]
    fn a_send_that_a_crash_cut_off_from_its_host_or_its_refusal_still_ends() {
        let mut progress = progress(0, &[1, 2, 3]);
        progress.on_adopted(2);
        progress.on_report(Numbered(1, Report::Reply(2, Err(link::RequestError::InDialog))));
        assert_eq!(ends(&progress), [("", false); 2]);
        assert_eq!(Vec::from_iter(progress.record.open_sends.iter().map(|send| send.request)), [1]);
    }
}

//! Turns a host's reports into a terminal's stored state and its events.
//!
//! A host sends an open turn from its start on every link. Reports that are already stored only rebuild
//! the turn's text.

use crate::store::{OpenSend, StoredTerminal};
use crate::turn::clock::steady_now;
use crate::turn::terminal::link::{self, Numbered, Report};
use crate::turn::terminal::{Body, ContextLeft, Ending, Notice, RequestId, State};
use crate::turn::{Event, Failure, FailureKind};

pub struct Story {
    pub terminal: StoredTerminal,
    /// Yet to be stored.
    pub notices: Vec<Notice>,
    /// The number of the last report taken.
    pub heard: u64,
    /// Set while a client waits to hear the state by other means.
    pub is_hushed: bool,
    /// Whether it resumed, once start-up is over.
    pub resumed: Option<bool>,
    pub exit: Option<String>,
    /// The newest stored event of any terminal, when the reports being taken came.
    pub last_event: u64,
    /// The request that a client waits for, and its reply once it has come.
    pub awaited: Option<(u64, Option<Result<String, String>>)>,
    turn: Option<Turn>,
}

struct Turn {
    name: String,
    send: Option<u64>,
    blocks: String,
    preview: String,
    has_untold_text: bool,
}

impl Story {
    pub fn new(terminal: StoredTerminal) -> Self {
        let notices = Vec::new();
        Self {
            terminal,
            notices,
            heard: 0,
            is_hushed: false,
            resumed: None,
            exit: None,
            last_event: 0,
            awaited: None,
            turn: None,
        }
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// The size of the text that [`tell_text`](Self::tell_text) would tell, if any.
    pub fn untold_text(&self) -> Option<usize> {
        let turn =
            self.turn.as_ref().filter(|turn| turn.has_untold_text && self.heard >= self.terminal.reported)?;
        Some(turn.blocks.len() + turn.preview.len())
    }

    pub fn take(&mut self, Numbered(number, report): Numbered) {
        if number <= self.heard {
            return;
        }
        self.heard = number;
        self.follow_text(number, &report);

        if number > self.terminal.reported {
            (self.terminal.reported, self.terminal.active_at) = (number, steady_now());
            return self.tell_of(report);
        }
        match report {
            Report::Ended { send, .. } => drop(self.turn.take_if(|turn| turn.send == send)),
            Report::Exited(why) => self.exit = Some(why),
            _ => {}
        }
    }

    pub fn tell_text(&mut self) {
        let Some(turn) = self.turn.as_mut().filter(|turn| turn.has_untold_text) else { return };
        turn.has_untold_text = false;
        let body = Body::Replace { turn: turn.name.clone(), text: turn.text(), organic: turn.send.is_none() };
        self.tell_in_turn(body);
    }

    /// Ends the sends past `last_request`, which never reached the host.
    pub fn drop_unarrived(&mut self, last_request: u64) {
        let unarrived = Vec::from_iter(self.terminal.open_sends.iter().map(|send| send.request));
        for request in unarrived.into_iter().filter(|request| *request > last_request) {
            self.fail(Some(request), super::LOST_SEND);
        }
    }

    /// The host is gone, and all that it said has been taken.
    pub fn bury(&mut self) {
        let why = self.exit.get_or_insert("its terminal went away, as happens in a reboot".into()).clone();
        if let Some(send) = self.turn.as_ref().map(|turn| turn.send) {
            self.fail(send, &why);
        }
        while let Some(send) = self.terminal.open_sends.first() {
            self.fail(Some(send.request), &why);
        }
        (self.terminal.pane, self.terminal.last_error) = (None, Some(why));
        self.set_state(State::Dead);
    }

    pub fn notice(&self, id: Option<RequestId>, body: Body) -> Notice {
        let StoredTerminal { key, channel_id, team, .. } = &self.terminal;
        Notice { session: Some(key.clone()), channel_id: channel_id.clone(), team: team.clone(), id, body }
    }

    fn follow_text(&mut self, number: u64, report: &Report) {
        match (report, &mut self.turn) {
            (Report::Began { send, .. }, turn) => {
                let name = format!("{}:{number}", self.terminal.pane.as_deref().unwrap_or_default());
                let (blocks, preview) = Default::default();
                *turn = Some(Turn { name, send: *send, blocks, preview, has_untold_text: false });
            }
            (Report::Preview { keep, add, .. }, Some(turn)) => {
                link::splice(&mut turn.preview, *keep, add);
                turn.has_untold_text = true;
            }
            (Report::Event(Event::Text(block)), Some(turn)) => {
                turn.has_untold_text |= turn.preview != *block;
                turn.preview.clone_from(block);
                (turn.blocks, turn.preview) = (turn.text(), String::new());
            }
            _ => {}
        }
    }

    fn tell_of(&mut self, report: Report) {
        match report {
            Report::Session(id) => self.terminal.cli_session = Some(id),
            Report::Ready { resumed, version } => {
                (self.resumed, self.terminal.version) = (Some(resumed), version)
            }
            Report::State(state) => self.set_state(state),
            Report::Question(asked) => {
                let id = self.terminal.questions.ask(&asked, self.last_event);
                self.tell_in_turn(Body::Question { question: asked.question, id: Some(id) });
            }
            Report::Reply(request, reply)
                if self.awaited.as_ref().is_some_and(|awaited| awaited.0 == request) =>
            {
                self.terminal.open_sends.retain(|send| reply.is_ok() || send.request != request);
                self.awaited = Some((request, Some(reply)));
            }
            // The daemon that asked is gone, but a send that was refused still needs its end.
            Report::Reply(request, Err(why)) if self.open_send(Some(request)).is_some() => {
                self.fail(Some(request), &why)
            }
            Report::Reply(..) => {}
            Report::Began { send: None, prompt } => self.tell_in_turn(Body::UserInput(prompt)),
            Report::Began { .. } | Report::Preview { .. } => {}
            Report::Event(event) => {
                self.tell_text();
                self.tell_in_turn(Body::Activity(event));
            }
            Report::Ended { send, ending, tokens, context_left } => {
                let id = self.id_of(send);
                self.end(send, ending, context_left);
                if tokens.calls > 0 {
                    self.notices.push(self.notice(id, Body::Tokens(tokens)));
                }
            }
            Report::Exited(why) => self.exit = Some(why),
        }
    }

    fn fail(&mut self, send: Option<u64>, why: &str) {
        self.end(send, Ending::Failed(Failure::new(FailureKind::Crashed, why)), ContextLeft::default());
    }

    fn end(&mut self, send: Option<u64>, ending: Ending, context_left: ContextLeft) {
        if self.turn.as_ref().is_some_and(|turn| turn.send == send) {
            self.tell_text();
        }
        let content = self.turn.take_if(|turn| turn.send == send).map(|turn| turn.text()).unwrap_or_default();
        self.terminal.last_error =
            if let Ending::Failed(failure) = &ending { Some(failure.message.clone()) } else { None };
        let ended = Body::Ended { content, ending, context_left, organic: send.is_none() };
        self.notices.push(self.notice(self.id_of(send), ended));
        self.terminal.open_sends.retain(|open| Some(open.request) != send);
    }

    fn set_state(&mut self, to: State) {
        let from = std::mem::replace(&mut self.terminal.state, to);
        self.terminal.questions.waiting.take_if(|_| to != State::Dialog);
        let goes_without_saying =
            self.is_hushed && matches!((from, to), (State::Starting, State::Idle) | (_, State::Dead));
        if from != to && !goes_without_saying {
            self.notices.push(self.notice(None, Body::State { from, to }));
        }
    }

    fn tell_in_turn(&mut self, body: Body) {
        let id = self.id_of(self.turn.as_ref().and_then(|turn| turn.send));
        self.notices.push(self.notice(id, body));
    }

    fn open_send(&self, request: Option<u64>) -> Option<&OpenSend> {
        self.terminal.open_sends.iter().find(|send| Some(send.request) == request)
    }

    fn id_of(&self, request: Option<u64>) -> Option<RequestId> {
        self.open_send(request)?.id.clone()
    }
}

impl Turn {
    /// Blocks are parted by a blank line.
    fn text(&self) -> String {
        let gap = if self.blocks.is_empty() || self.preview.is_empty() { "" } else { "\n\n" };
        format!("{}{gap}{}", self.blocks, self.preview)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn story(reported: u64, open_sends: &[u64]) -> Story {
        let open_sends = open_sends.iter().map(|&request| OpenSend { request, id: None }).collect();
        Story::new(StoredTerminal { reported, open_sends, ..StoredTerminal::default() })
    }

    fn ends(story: &Story) -> Vec<(&str, bool)> {
        let bodies = story.notices.iter().map(|notice| &notice.body);
        let ends = bodies.filter_map(|body| match body {
            Body::Ended { content, ending, .. } => Some((content.as_str(), *ending == Ending::Done)),
            _ => None,
        });
        ends.collect()
    }

    #[test]
    fn after_a_restart_a_turn_is_whole_and_nothing_is_told_twice() {
        let turn = |send, text: &str| {
            let (tokens, context_left) = Default::default();
            [
                Report::Began { send: Some(send), prompt: String::new() },
                Report::Event(Event::Text(text.into())),
                Report::Event(Event::Text("end".into())),
                Report::Ended { send: Some(send), ending: Ending::Done, tokens, context_left },
            ]
        };
        let journal = Vec::from_iter((1..).zip([turn(1, "old"), turn(2, "new")].concat()));
        let mut story = story(6, &[2]);
        // Once from the link, and again from the file.
        for (number, report) in journal.iter().chain(&journal) {
            story.take(Numbered(*number, report.clone()));
        }
        story.bury();
        assert_eq!(ends(&story), [("new\n\nend", true)]);
    }

    #[test]
    fn a_question_from_a_host_that_numbers_none_gets_an_id() {
        let mut story = story(0, &[]);
        story.take(serde_json::from_str(r#"[1,{"question":{"text":"Sure?","options":[]}}]"#).unwrap());
        let waiting = story.terminal.questions.waiting.unwrap();
        assert_eq!((waiting.number, waiting.text.as_str()), (None, "Sure?"));
        assert!(matches!(&story.notices[0].body, Body::Question { id: Some(id), .. } if *id == waiting.id));
    }

    #[test]
    fn a_send_that_a_crash_cut_off_from_its_host_or_its_refusal_still_ends() {
        let mut story = story(0, &[1, 2, 3]);
        story.drop_unarrived(2);
        story.take(Numbered(1, Report::Reply(2, Err("refused".into()))));
        assert_eq!(ends(&story), [("", false); 2]);
        assert_eq!(Vec::from_iter(story.terminal.open_sends.iter().map(|send| send.request)), [1]);
    }
}

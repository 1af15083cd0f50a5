//! Turns the driver's commands into a host's requests, and the host's reports into the driver's. No I/O.

use crate::harness::claude::tui::{RelayCommand, RelayReport};
use crate::model::{Event, Failure, FailureKind, Usage};
use crate::terminal::link::{self, Command, Numbered, NumberedQuestion, Report, Request};
use crate::terminal::protocol::{Ending, State, Tokens};

#[derive(Default)]
pub struct Translator {
    pub to_host: Vec<Command>,
    pub to_driver: Vec<RelayReport>,
    must_resume: bool,
    is_ready: bool,
    session: Option<String>,
    last_request: u64,
    last_report: u64,
    turn: Option<Turn>,
}

#[derive(Default)]
struct Turn {
    /// The prompt, until the CLI is ready for it.
    unsent: Option<String>,
    /// The number of the request that sent the prompt.
    send: u64,
    /// Until the turn has begun, reports are of a turn that a person typed into the pane.
    has_begun: bool,
    has_text: bool,
    preview: String,
    /// What the driver has been sent of the block that is being previewed.
    streamed: String,
    /// Tool events whose records came late, and must not split that block.
    held_back: Vec<Event>,
}

impl Translator {
    pub fn new(must_resume: bool) -> Self {
        Self { must_resume, ..Self::default() }
    }

    pub fn on_command(&mut self, command: RelayCommand) {
        match (command, &self.turn) {
            (RelayCommand::Prompt(text), _) => {
                self.turn = Some(Turn { unsent: Some(text), ..Turn::default() });
                self.send_prompt_if_ready();
            }
            (RelayCommand::Interrupt, Some(Turn { unsent: Some(_), .. })) => {
                self.end(RelayReport::Interrupted)
            }
            (RelayCommand::Interrupt, Some(_)) => self.request(Request::Keys(vec!["Escape".into()])),
            (RelayCommand::Interrupt, None) => {}
        }
    }

    pub fn on_report(&mut self, Numbered(number, report): Numbered) {
        if number <= self.last_report {
            return;
        }
        self.last_report = number;
        let (send, is_end) =
            (self.turn.as_ref().map(|turn| turn.send), matches!(report, Report::Ended { .. }));
        // The worker's own spool has whatever must be kept.
        self.to_host.extend(is_end.then_some(Command::Acknowledge(number)));
        if let Report::Began { send: None, .. } | Report::Ended { send: None, .. } = report {
            self.to_driver.push(RelayReport::ManualTurn { is_over: is_end });
        }
        match report {
            Report::Session(id) => {
                self.to_driver.extend(self.is_ready.then(|| RelayReport::Session(id.clone())));
                self.session = Some(id);
            }
            Report::Ready { resumed: false, .. } if self.must_resume => self.end(RelayReport::SessionLost),
            Report::Ready { .. } => {
                self.is_ready = true;
                self.send_prompt_if_ready();
            }
            Report::State(state) => self.to_driver.push(RelayReport::AtDialog(state == State::Dialog)),
            Report::Question(NumberedQuestion { question, .. }) => {
                let text = question.text;
                self.end(crashed(format!(
                    "it stopped at a dialog; run it by hand to answer that once: {text}"
                )));
            }
            Report::Exited(why) => self.end(crashed(why)),
            Report::Reply(request, Err(why)) if Some(request) == send => self.end(crashed(why.to_string())),
            Report::Ended { send: ended @ Some(_), ending, tokens, context_tokens, .. } if ended == send => {
                let Some(turn) = self.turn.take() else { return };
                self.to_driver.extend(turn.held_back.into_iter().map(RelayReport::Event));
                let usage = usage(&tokens, context_tokens);
                self.to_driver.extend(usage.clone().map(RelayReport::Usage));
                self.to_driver.push(final_report(ending, turn.has_text, usage));
            }
            other => self.turn.iter_mut().for_each(|turn| turn.on_report(&other, &mut self.to_driver)),
        }
    }

    fn send_prompt_if_ready(&mut self) {
        let Some(turn) = self.turn.as_mut().filter(|_| self.is_ready) else { return };
        let Some(text) = turn.unsent.take() else { return };
        turn.send = self.last_request + 1;
        self.to_driver.extend(self.session.clone().map(RelayReport::Session));
        self.request(Request::Send(text));
    }

    fn request(&mut self, request: Request) {
        self.last_request += 1;
        self.to_host.push(Command::Request(self.last_request, request));
    }

    fn end(&mut self, last: RelayReport) {
        self.to_driver.extend(self.turn.take().map(|_| last));
    }
}

impl Turn {
    fn on_report(&mut self, report: &Report, to_driver: &mut Vec<RelayReport>) {
        match report {
            Report::Began { send, .. } => self.has_begun = *send == Some(self.send),
            _ if !self.has_begun => {}
            Report::Preview { keep, add, is_exact } => {
                link::splice(&mut self.preview, *keep, add);
                // If the preview contradicts what was streamed, the whole block puts that right.
                let added = self.preview.strip_prefix(&self.streamed);
                if let Some(added) = added.filter(|added| *is_exact && !added.is_empty()) {
                    to_driver.push(RelayReport::Event(Event::Text(added.into())));
                    self.streamed.clone_from(&self.preview);
                }
            }
            Report::Event(Event::Text(block)) => {
                let streamed = std::mem::take(&mut self.streamed);
                (self.preview, self.has_text) = (String::new(), true);
                let (retract, added) = match block.strip_prefix(&streamed) {
                    Some(rest) => (None, rest),
                    None => (Some(Event::Retract(streamed.len())), block.as_str()),
                };
                let text = (!added.is_empty()).then(|| Event::Text(added.into()));
                to_driver.extend(
                    retract.into_iter().chain(text).chain(self.held_back.drain(..)).map(RelayReport::Event),
                );
                // The next message can be on the screen before the record of the tool between the two.
                to_driver.push(RelayReport::MessageEnded);
            }
            Report::Event(tool) if self.streamed.is_empty() => {
                to_driver.push(RelayReport::Event(tool.clone()))
            }
            Report::Event(tool) => self.held_back.push(tool.clone()),
            _ => {}
        }
    }
}

fn final_report(ending: Ending, has_text: bool, usage: Option<Usage>) -> RelayReport {
    match ending {
        // With no hooks, this is how an error looks.
        Ending::Quiet if !has_text => crashed("it went quiet with no reply on its screen".into()),
        Ending::Done | Ending::Quiet => RelayReport::Done(usage),
        Ending::Interrupted => RelayReport::Interrupted,
        Ending::Failed(failure) => RelayReport::Failed(failure),
    }
}

fn crashed(message: String) -> RelayReport {
    RelayReport::Failed(Failure::new(FailureKind::Crashed, message))
}

fn usage(tokens: &Tokens, context_tokens: u64) -> Option<Usage> {
    let (input_tokens, cached_tokens, output_tokens) =
        (tokens.whole_input(), tokens.cache_read, tokens.output);
    let context_tokens = Some(context_tokens).filter(|tokens| *tokens > 0);
    let usage = Usage { input_tokens, cached_tokens, output_tokens, context_tokens, ..Usage::default() };
    (tokens.calls > 0).then(|| usage.with_cache_writes(tokens.cache_create))
}

#[test]
fn a_still_screen_is_an_answer_only_if_it_has_text() {
    let end = |has_text| final_report(Ending::Quiet, has_text, None);
    assert!(matches!([end(true), end(false)], [RelayReport::Done(_), RelayReport::Failed(_)]));
}

#[test]
fn a_recorded_turn_is_translated_once_although_the_journal_repeats_it() {
    use crate::harness::tests::replay::recording;

    let mut translator = Translator::default();
    translator.on_command(RelayCommand::Prompt("hi".into()));
    for line in recording("claude/tui-host.jsonl").repeat(2).lines() {
        translator.on_report(serde_json::from_str(line).unwrap());
    }
    let lines = translator.to_driver.iter().map(|report| serde_json::to_string(report).unwrap() + "\n");
    assert_eq!(String::from_iter(lines), recording("claude/tui-turn.jsonl"));
}

//! `claude-tui`: a chat turn in the interactive Claude Code. The worker's process is a relay to a pane's
//! host, so this driver speaks the host's link.

use serde::Serialize;

use super::{Spec, Unattended};
use crate::harness::{
    Description, Driver, Functions, Images, Limits, Needs, Start, Startup, Step, Supports, claude, prompt,
};
use crate::turn::terminal::link::{self, Command, Hello, Numbered, Report, Request};
use crate::turn::terminal::{Ending, State, Tokens};
use crate::turn::{Effort, Event, Failure, FailureKind, Finish, Turn, Usage};

pub const DESCRIPTION: Description = Description {
    startup,
    needs: Needs::Tmux,
    takes_format: |_| false,
    supports: Supports {
        images: Images::None,
        mcp: &[],
        mcp_timeout: false,
        mcp_with_limits: false,
        functions: Functions::None,
        limits: Limits::ByLevel,
        ..Supports::EVERYTHING
    },
    fixed_at_start: None,
    // Its transcript is read for text and tools alone.
    shows_all_reasoning: false,
    ..claude::DESCRIPTION
};

fn startup(&Start { launch, resume, turn, .. }: &Start<'_>) -> Result<Startup, Failure> {
    let mut args = claude::shared_args(launch, turn);
    // Its own default would put a second model in charge of permissions.
    args.push("--permission-mode=default".into());
    args.extend(turn.effort.map(|effort| format!("--effort={}", claude::effort_level(effort))));
    let mut env = DESCRIPTION.with_default_env(launch.env.clone());
    // Thinking up a title takes a second call of the model.
    env.entry("CLAUDE_CODE_DISABLE_TERMINAL_TITLE".into()).or_insert("1".into());
    let (permissions, is_plain_chat) = (launch.tools.permissions, launch.is_plain_chat);
    let system =
        if is_plain_chat { Some(prompt::plain_system(turn).to_owned()) } else { turn.system.clone() };
    let spec = Spec {
        name: launch.name.clone(),
        parser: "claude-code".into(),
        command: launch.command.clone(),
        args,
        env,
        // As without a terminal, a key in the environment is used.
        chosen_variables: vec!["ANTHROPIC_API_KEY".into()],
        make_cwd: false,
        cwd: launch.cwd.clone(),
        resume: resume.map(String::from),
        prompt_pattern: None,
        unattended: Some(Unattended { permissions, system, is_plain_chat }),
    };
    let driver =
        Tui { settings: settings(turn), must_resume: resume.is_some(), spec: Some(spec), ..Tui::default() };
    Ok(Startup { is_in_terminal: true, ..Startup::new(&[], driver) })
}

/// What is fixed when the CLI starts.
type Settings = (Option<String>, Option<Effort>, Option<String>);

fn settings(turn: &Turn) -> Settings {
    (turn.model.clone(), turn.effort, turn.system.clone())
}

#[derive(Default)]
struct Tui {
    settings: Settings,
    /// Until it is sent.
    spec: Option<Spec>,
    must_resume: bool,
    is_ready: bool,
    state: State,
    session: Option<String>,
    requests_sent: u64,
    last_report: u64,
    turn: Option<ActiveTurn>,
}

#[derive(Default)]
struct ActiveTurn {
    unsent: Option<String>,
    send: u64,
    /// Until then, reports are of a turn that someone typed into the pane.
    has_begun: bool,
    has_text: bool,
    preview: String,
    /// What the client has of the block being previewed.
    told: String,
    /// Tools whose records came late, and must not split that block.
    held_back: Vec<Event>,
}

impl Driver for Tui {
    fn can_take(&self, turn: &Turn) -> bool {
        self.settings == settings(turn) && self.state != State::Dialog
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        steps.extend(self.spec.take().as_ref().map(write));
        let parts = prompt::flatten(None, &turn.messages);
        let text = String::from_iter(parts.iter().filter_map(|part| part.as_text()));
        self.turn = Some(ActiveTurn { unsent: Some(text), ..ActiveTurn::default() });
        self.send_prompt_when_ready(steps);
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        match &self.turn {
            Some(ActiveTurn { unsent: Some(_), .. }) => self.end(Step::Interrupted, steps),
            Some(_) => self.request(Request::Keys(vec!["Escape".into()]), steps),
            None => {}
        }
    }

    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        if let Ok(Numbered(number, report)) = serde_json::from_slice(line)
            && number > self.last_report
        {
            self.last_report = number;
            // The worker's own spool has whatever must be kept.
            steps
                .extend(matches!(report, Report::Ended { .. }).then(|| write(&Command::Acknowledge(number))));
            self.on_report(report, steps);
        } else if let Ok(Hello { host, tmux_server, .. }) = serde_json::from_slice(line) {
            steps.push(Step::ProcessGroups(vec![host, tmux_server]));
        }
    }
}

impl Tui {
    fn on_report(&mut self, report: Report, steps: &mut Vec<Step>) {
        let send = self.turn.as_ref().map(|turn| turn.send);
        let crashed = |message: String| Step::failed(FailureKind::Crashed, message);
        if let Report::Began { send: None, .. } | Report::Ended { send: None, .. } = report {
            steps.push(Step::PersonsTurn { is_over: matches!(report, Report::Ended { .. }) });
        }
        match report {
            Report::Session(id) => {
                steps.extend(self.is_ready.then(|| Step::Session(id.clone())));
                self.session = Some(id);
            }
            Report::Ready { resumed: false, .. } if self.must_resume => self.end(Step::SessionLost, steps),
            Report::Ready { .. } => {
                self.is_ready = true;
                self.send_prompt_when_ready(steps);
            }
            Report::State(state) => self.state = state,
            Report::Question(link::Asked { question, .. }) => {
                let message =
                    format!("it stopped at a dialog; run it by hand to answer that once: {}", question.text);
                self.end(crashed(message), steps);
            }
            Report::Exited(why) => self.end(crashed(why), steps),
            Report::Reply(request, Err(why)) if Some(request) == send => self.end(crashed(why), steps),
            Report::Reply(..) => {}
            Report::Ended { send: ended, ending, tokens, .. } if ended.is_some() && ended == send => {
                steps.extend(self.turn.iter_mut().flat_map(|turn| turn.held_back.drain(..)).map(Step::Event));
                let has_text = self.turn.as_ref().is_some_and(|turn| turn.has_text);
                steps.extend(usage(&tokens).map(Step::Spent));
                self.end(last_step(ending, has_text, &tokens), steps);
            }
            other => self.turn.iter_mut().for_each(|turn| turn.on_report(&other, steps)),
        }
    }

    fn send_prompt_when_ready(&mut self, steps: &mut Vec<Step>) {
        let Some(turn) = self.turn.as_mut().filter(|_| self.is_ready) else { return };
        let Some(text) = turn.unsent.take() else { return };
        turn.send = self.requests_sent + 1;
        steps.extend(self.session.clone().map(Step::Session));
        self.request(Request::Send(text), steps);
    }

    fn request(&mut self, request: Request, steps: &mut Vec<Step>) {
        self.requests_sent += 1;
        steps.push(write(&Command::Request(self.requests_sent, request)));
    }

    fn end(&mut self, last: Step, steps: &mut Vec<Step>) {
        steps.extend(self.turn.take().map(|_| last));
    }
}

impl ActiveTurn {
    fn on_report(&mut self, report: &Report, steps: &mut Vec<Step>) {
        match report {
            Report::Began { send, .. } => self.has_begun = *send == Some(self.send),
            _ if !self.has_begun => {}
            Report::Preview { keep, add, is_exact } => {
                link::splice(&mut self.preview, *keep, add);
                // One that differs is settled by its block.
                if let Some(news) =
                    self.preview.strip_prefix(&self.told).filter(|news| *is_exact && !news.is_empty())
                {
                    steps.push(Step::Event(Event::Text(news.into())));
                    self.told.clone_from(&self.preview);
                }
            }
            Report::Event(Event::Text(block)) => {
                let told = std::mem::take(&mut self.told);
                self.preview.clear();
                self.has_text = true;
                let (retract, news) = match block.strip_prefix(&told) {
                    Some(rest) => (None, rest),
                    None => (Some(Event::Retract(told.len())), block.as_str()),
                };
                let text = (!news.is_empty()).then(|| Event::Text(news.into()));
                steps
                    .extend(retract.into_iter().chain(text).chain(self.held_back.drain(..)).map(Step::Event));
                // The next message can be on the screen before the record of the tool between them.
                steps.push(Step::MessageEnded);
            }
            Report::Event(tool) if self.told.is_empty() => steps.push(Step::Event(tool.clone())),
            Report::Event(tool) => self.held_back.push(tool.clone()),
            _ => {}
        }
    }
}

fn last_step(ending: Ending, has_text: bool, tokens: &Tokens) -> Step {
    match ending {
        // With no hooks, this is how an error looks.
        Ending::Quiet if !has_text => {
            Step::failed(FailureKind::Crashed, "it went quiet with no reply on its screen")
        }
        Ending::Done | Ending::Quiet => Step::Done { finish: Finish::Stop, usage: usage(tokens) },
        Ending::Interrupted => Step::Interrupted,
        Ending::Failed(failure) => Step::Failed(failure),
    }
}

fn usage(tokens: &Tokens) -> Option<Usage> {
    (tokens.calls > 0).then(|| Usage {
        input_tokens: tokens.whole_input(),
        cached_tokens: tokens.cache_read,
        output_tokens: tokens.output,
        ..Usage::default()
    })
}

fn write(message: &impl Serialize) -> Step {
    Step::Write(serde_json::to_string(message).unwrap_or_default())
}

#[test]
fn a_still_screen_is_an_answer_only_if_it_has_text() {
    let step = |has_text| last_step(Ending::Quiet, has_text, &Tokens::default());
    assert!(matches!([step(true), step(false)], [Step::Done { .. }, Step::Failed(_)]));
}

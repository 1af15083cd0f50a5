//! Forge, which has no protocol: what it prints during a turn is meant for people. So the bridge runs the turn, and
//! then runs Forge again to get the last message.
//!
//! Written from its source. It has never been run against the real CLI.

use crate::config::Kind;
use crate::harness::shared::errors::{failure_of_status, mentions_status};
use crate::harness::shared::prompt;
use crate::harness::{
    Description, Driver, Exit, Install, OwnFiles, Program, StartContext, Startup, Step, Supports, Version,
    by_hand,
};
use crate::model::{Event, Failure, FailureKind, Finish, Turn};

pub const DESCRIPTION: Description = Description {
    install: Install::See("https://forgecode.dev"),
    oldest: Some(Version(0, 0, 0)),
    default_env: DEFAULT_ENV,
    login_args: "provider login",
    account_variable: Some("FORGE_CONFIG"),
    state_dirs: &[".forge"],
    own_files: OWN_FILES,
    by_hand: Some(by_hand::clis::FORGE),
    resumes_elsewhere: true,
    fixed_at_start: None,
    ..Description::of(Kind::named("forge"), Program::OnPath("forge"), startup, Supports::TEXT_ONLY)
};

#[rustfmt::skip]
const OWN_FILES: OwnFiles = OwnFiles {
    settings: &[".forge.toml", ".mcp.json", "agents/", "commands/", "skills/"],
    shared: &[".forge.db", ".forge.db-shm", ".forge.db-wal"],
    in_project: &[".forge/"],
    variables: &["FORGE_"],
    uses_any_provider: true,
    shares_conversations: true,
    ..OwnFiles::NONE
};

const DEFAULT_ENV: &[(&str, &str)] =
    &[("FORGE_RETRY__MAX_ATTEMPTS", "3"), ("FORGE_UPDATES__AUTO_UPDATE", "false"), ("NO_COLOR", "1")];

/// When a turn fails, Forge prints this on standard error and still exits with 0.
const ERROR: &str = "ERROR: ";
const MAX_ANSWER_BYTES: usize = 16 << 20;

fn startup(start: &StartContext<'_>) -> Result<Startup, Failure> {
    let forge = Forge {
        conversation: start.resume.map_or_else(|| uuid::Uuid::new_v4().to_string(), String::from),
        stage: Some(if start.resume.is_some() { Stage::CountBefore } else { Stage::Turn }),
        ..Forge::default()
    };
    let mut startup = Startup { args: forge.args(), ..Startup::new(&[], forge) };
    if let Some(model) = &start.turn.model {
        // A model's id may contain a slash, so an `@` separates the provider from it.
        let (provider, model) =
            model.split_once('@').map_or((None, &**model), |(provider, model)| (Some(provider), model));
        provider.inspect(|provider| startup.set("FORGE_SESSION__PROVIDER_ID", provider));
        startup.set("FORGE_SESSION__MODEL_ID", model);
    }
    Ok(startup)
}

#[derive(Default)]
struct Forge {
    conversation: String,
    /// `None` once the turn has ended.
    stage: Option<Stage>,
    prompt: String,
    /// How many messages of the model the conversation has: before the turn, and after.
    answers_before: u64,
    answers_after: u64,
    answer: Vec<u8>,
    tools_used: u64,
}

/// Each stage is one run of the CLI.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Checks that the conversation exists, since Forge would take an unknown id for a new one.
    CountBefore,
    Turn,
    /// Checks that the turn added an answer, since `Show` would otherwise print the previous one.
    CountAfter,
    Show,
}

impl Driver for Forge {
    fn can_take(&self, _: &Turn) -> bool {
        false
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        // `@[path]` would attach a file.
        self.prompt = prompt::text_and_images(prompt::with_new_system(turn)).0.replace("@[", "@\u{200b}[");
        self.give_input(steps);
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        steps.extend(self.stage.take().map(|_| Step::Interrupted));
    }

    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        let count = || {
            let line = String::from_utf8_lossy(line);
            line.split_once("assistant_messages")?.1.trim().parse().ok()
        };
        match self.stage {
            Some(Stage::CountBefore) => self.answers_before = count().unwrap_or(self.answers_before),
            Some(Stage::Turn) => {
                if let Some(name) = tool_title(&String::from_utf8_lossy(line)) {
                    self.tools_used += 1;
                    let id = self.tools_used.to_string();
                    steps.push(Step::Event(Event::ToolUse { id, name: name.into(), input: None }));
                }
            }
            Some(Stage::CountAfter) => self.answers_after = count().unwrap_or(self.answers_after),
            Some(Stage::Show) if self.answer.len() <= MAX_ANSWER_BYTES => self.answer.extend(line),
            _ => {}
        }
    }

    fn on_exit(&mut self, exit: &Exit, steps: &mut Vec<Step>) {
        let Some(stage) = self.stage.filter(|_| exit.succeeded) else { return };
        let next = match (stage, exit.stderr_tail.split_once(ERROR).map(|(_, error)| error)) {
            (Stage::CountBefore, Some(error)) if error.contains("not found") => Err(Step::SessionLost),
            (Stage::Turn, Some(error)) => Err(failure(error)),
            (Stage::CountAfter, _)
                if self.answers_after == 0 || self.answers_after == self.answers_before =>
            {
                Err(Step::failed(FailureKind::Provider, "it ended the turn with no answer; is it logged in?"))
            }
            (_, Some(error)) => Err(Step::failed(FailureKind::Crashed, error)),
            (Stage::CountBefore, None) => Ok(Stage::Turn),
            (Stage::Turn, None) => Ok(Stage::CountAfter),
            (Stage::CountAfter, None) => Ok(Stage::Show),
            (Stage::Show, None) if self.answer.len() > MAX_ANSWER_BYTES => {
                Err(Step::failed(FailureKind::OutputTooLarge, "its answer is over 16 MiB"))
            }
            (Stage::Show, None) => {
                let answer = String::from_utf8_lossy(&self.answer).trim_end_matches('\n').to_owned();
                steps.push(Step::Event(Event::Text(answer)));
                // Forge's own token counts cover only the last model call.
                Err(Step::Done { finish: Finish::Stop, usage: None })
            }
        };
        self.stage = next.as_ref().ok().copied();
        match next {
            Ok(_) => {
                steps.push(Step::Restart(self.args()));
                self.give_input(steps);
            }
            Err(last) => steps.push(last),
        }
    }
}

impl Forge {
    fn args(&self) -> Vec<String> {
        let id = self.conversation.as_str();
        let args: &[&str] = match self.stage {
            Some(Stage::Turn) => &["--conversation-id", id],
            Some(Stage::Show) => &["conversation", "show", id, "--md"],
            _ => &["conversation", "stats", id, "--porcelain"],
        };
        args.iter().map(ToString::to_string).collect()
    }

    /// Forge reads its input to the end before it does anything, whatever the subcommand.
    fn give_input(&mut self, steps: &mut Vec<Step>) {
        if self.stage == Some(Stage::Turn) {
            steps.push(Step::Session(self.conversation.clone()));
            steps.push(Step::Write(std::mem::take(&mut self.prompt)));
        }
        steps.push(Step::CloseInput);
    }
}

/// The first word of a line such as `● [12:00:00] Execute [/bin/sh] ls`, unless the line is about the turn itself.
fn tool_title(line: &str) -> Option<&str> {
    let word = line.split_once("● [")?.1.split_once("] ")?.1.split_whitespace().next()?;
    (!["Initialize", "Continue", "Finished", "ERROR:"].contains(&word)).then_some(word)
}

fn failure(error: &str) -> Step {
    let status = [401, 429].into_iter().find(|status| mentions_status(error, *status));
    Step::Failed(failure_of_status(status, error))
}

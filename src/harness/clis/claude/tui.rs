//! `claude-tui`: a chat turn in the interactive Claude Code.
//!
//! The process that the worker runs is a relay (`src/terminal/relay`), which operates the terminal. The relay is
//! started as `/proc/self/exe`, so it is always the worker's own binary, and the messages here are free to change.

use serde::{Deserialize, Serialize};

use crate::config::{Containers, Kind, Parent};
use crate::harness::clis::claude;
use crate::harness::description::settings_of;
use crate::harness::shared::prompt;
use crate::harness::{
    Description, Driver, Functions, Images, Launch, Limits, Needs, StartContext, Startup, Step, Supports,
};
use crate::model::{Event, Failure, Finish, Turn, Usage};

pub const DESCRIPTION: Description = Description {
    kind: Kind {
        parent: Some(Parent { name: "claude", shares_models: true }),
        containers: Containers::Unsupported,
        variable_prefixes: Some(&[]),
        ..Kind::named("claude-tui")
    },
    startup,
    needs: Needs::Tmux,
    takes_format: |_| false,
    reports_quota: false,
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
    // Only text and tools are read from the transcript.
    shows_all_reasoning: false,
    ..claude::DESCRIPTION
};

/// The first line that a relay reads. The second is a [`RelayCommand::Prompt`].
#[derive(Serialize, Deserialize)]
pub struct RelaySetup {
    pub launch: Launch,
    pub args: Vec<String>,
    pub resume: Option<String>,
    pub system: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum RelayCommand {
    Prompt(String),
    Interrupt,
}

/// A line from the relay. All but the first stand for a [`Step`].
#[derive(Serialize, Deserialize)]
pub enum RelayReport {
    AtDialog(bool),
    ProcessGroups(Vec<i32>),
    ManualTurn { is_over: bool },
    Session(String),
    Event(Event),
    MessageEnded,
    Usage(Usage),
    Done(Option<Usage>),
    Failed(Failure),
    Interrupted,
    SessionLost,
}

fn startup(&StartContext { launch, resume, turn, .. }: &StartContext<'_>) -> Result<Startup, Failure> {
    let mut args = claude::shared_args(launch, turn);
    // Claude Code's default mode would put a second model in charge of permissions.
    args.push("--permission-mode=default".into());
    args.extend(turn.effort.map(|effort| format!("--effort={}", claude::effort_level(effort))));
    let mut env = DESCRIPTION.with_default_env(launch.env.clone());
    // Generating a title takes a second call of the model.
    env.entry("CLAUDE_CODE_DISABLE_TERMINAL_TITLE".into()).or_insert("1".into());
    let system =
        if launch.is_plain_chat { Some(prompt::plain_system(turn).to_owned()) } else { turn.system.clone() };
    let setup = RelaySetup {
        launch: Launch { env, ..launch.clone() },
        args,
        resume: resume.map(String::from),
        system,
    };
    let driver = Tui { settings: settings_of(turn), setup: Some(setup), is_at_dialog: false };
    Ok(Startup { is_in_terminal: true, ..Startup::new(&[], driver) })
}

struct Tui {
    settings: Turn,
    /// Sent with the first turn.
    setup: Option<RelaySetup>,
    is_at_dialog: bool,
}

impl Driver for Tui {
    fn can_take(&self, turn: &Turn) -> bool {
        self.settings == settings_of(turn) && !self.is_at_dialog
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        steps.extend(self.setup.take().as_ref().map(write));
        let parts = prompt::flatten(None, &turn.messages);
        steps.push(write(&RelayCommand::Prompt(parts.iter().filter_map(|part| part.as_text()).collect())));
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        steps.push(write(&RelayCommand::Interrupt));
    }

    fn read(&mut self, line: &[u8], steps: &mut Vec<Step>) {
        let Ok(report) = serde_json::from_slice(line) else { return };
        steps.push(match report {
            RelayReport::AtDialog(is_at_dialog) => return self.is_at_dialog = is_at_dialog,
            RelayReport::ProcessGroups(groups) => Step::ProcessGroups(groups),
            RelayReport::ManualTurn { is_over } => Step::ManualTurn { is_over },
            RelayReport::Session(id) => Step::Session(id),
            RelayReport::Event(event) => Step::Event(event),
            RelayReport::MessageEnded => Step::MessageEnded,
            RelayReport::Usage(usage) => Step::Usage(usage),
            RelayReport::Done(usage) => Step::Done { finish: Finish::Stop, usage },
            RelayReport::Failed(failure) => Step::Failed(failure),
            RelayReport::Interrupted => Step::Interrupted,
            RelayReport::SessionLost => Step::SessionLost,
        });
    }
}

fn write(message: &impl Serialize) -> Step {
    Step::Write(serde_json::to_string(message).unwrap_or_default())
}

//! Plays a CLI's recorded output to its driver.

use std::path::Path;

use serde_json::Value;

use super::{Driver, Launch, Lines, Start, Step, Toolbox};
use crate::config::Kind;
use crate::turn::{Event, Failure, Message, Permissions, Role, Turn};

pub struct Replay {
    driver: Box<dyn Driver>,
    lines: Lines,
    pub args: Vec<String>,
    /// What the driver sent to the CLI.
    pub written: Vec<Value>,
    /// Its other steps, in short.
    pub told: Vec<String>,
    pub is_accepted: bool,
}

pub fn ask(text: &str) -> Turn {
    Turn { messages: vec![Message::text(Role::User, text)], ..Turn::default() }
}

pub fn recording(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

impl Replay {
    pub fn start(kind: Kind, permissions: Permissions, resume: Option<&str>, turn: &Turn) -> Self {
        Self::of_version(None, kind, permissions, resume, turn)
    }

    pub fn of_version(
        version: Option<super::Version>,
        kind: Kind,
        permissions: Permissions,
        resume: Option<&str>,
        turn: &Turn,
    ) -> Self {
        let launch = Launch {
            kind,
            command: vec![],
            version,
            env: [("CLAUDISH_URL".into(), "http://proxy".into())].into(),
            cwd: "/project".into(),
            tools: Toolbox { permissions, ..Toolbox::default() },
            name: "s".into(),
            is_one_off: false,
            is_plain_chat: false,
        };
        let startup = Start { launch: &launch, resume, turn, dir: Path::new("/private"), relay: &[] }
            .startup()
            .unwrap();
        let mut replay = Self {
            driver: startup.driver,
            lines: Lines::default(),
            args: startup.args,
            written: vec![],
            told: vec![],
            is_accepted: false,
        };
        replay.act(|driver, steps| driver.begin(turn, steps));
        replay
    }

    pub fn feed(&mut self, lines: impl ToString) {
        for line in lines.to_string().lines() {
            self.act(|driver, steps| driver.read(line.as_bytes(), steps));
        }
    }

    pub fn feed_bytes(&mut self, output: &[u8]) {
        let mut lines = std::mem::take(&mut self.lines);
        self.act(|driver, steps| assert!(lines.feed(output, driver, steps).is_ok()));
        self.lines = lines;
    }

    pub fn interrupt(&mut self) {
        self.act(|driver, steps| driver.interrupt(steps));
    }

    pub fn last_written(&self) -> &Value {
        self.written.last().unwrap()
    }

    pub fn act(&mut self, action: impl FnOnce(&mut dyn Driver, &mut Vec<Step>)) {
        let mut steps = Vec::new();
        action(&mut *self.driver, &mut steps);
        for step in steps {
            self.told.push(match step {
                Step::Write(line) => {
                    self.written.push(serde_json::from_str(&line).unwrap_or(Value::String(line)));
                    continue;
                }
                Step::Accepted => {
                    self.is_accepted = true;
                    continue;
                }
                Step::Prompted(_)
                | Step::Spent(_)
                | Step::Started
                | Step::CloseInput
                | Step::MessageEnded => {
                    continue;
                }
                Step::Retrying(failure) => format!("retrying {:?}", failure.kind),
                Step::Run(_) => "run".into(),
                Step::Session(_) => "session".into(),
                Step::Event(Event::Text(text)) => format!("text {text}"),
                Step::Event(Event::Reasoning(text)) => format!("reasoning {text}"),
                Step::Event(Event::ToolUse { name, .. }) => format!("tool {name}"),
                Step::Event(Event::ToolResult { output, .. }) => format!("result {output}"),
                Step::Done { finish, usage } => {
                    let usage = usage.unwrap_or_default();
                    format!("{finish:?} {}+{}", usage.input_tokens, usage.output_tokens)
                }
                Step::Failed(Failure { kind, retry_at: Some(at), .. }) => format!("{kind:?} until {at}"),
                Step::Failed(failure) => format!("{:?}", failure.kind),
                other => format!("{other:?}"),
            });
        }
    }
}

//! What the parsers' tests share: a made-up project, and a terminal on a made-up clock.

mod dialogs;
mod invocations;
mod screens;
mod sends;
mod turns;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::parser::Activity;
use super::*;
use crate::harness::tests::replay::recording;
use crate::model::{Event, Permissions};
use crate::terminal::link::{self, Report, Request, RequestError};
use crate::terminal::protocol::Ending;

const LONG: Duration = Duration::from_secs(9);
const CLAUDE_IDLE: &str = "────\n❯ \n────\n  ? for shortcuts";
const CLAUDE_BUSY: &str = "────\n❯ \n────\n  esc to interrupt";

/// A directory that holds `src/notes.txt`.
struct Project;

impl FileSystem for Project {
    fn read(&self, _: &str) -> std::io::Result<String> {
        Err(std::io::ErrorKind::NotFound.into())
    }

    fn exists(&self, path: &str) -> bool {
        ["src", "src/notes.txt"].contains(&path)
    }

    fn list(&self) -> Option<Vec<String>> {
        Some(vec!["src".into(), "src/notes.txt".into()])
    }
}

fn start(parser: &str, version: &str) -> Invocation {
    try_start(parser, version, &Spec::default()).unwrap()
}

fn try_start(parser: &str, version: &str, spec: &Spec) -> Result<Invocation> {
    let (version, dir) = (crate::harness::Version::find_in(version), Path::new("/pane"));
    let context = StartContext { spec, version, dir, hook_command: "hook", files: &Project };
    ParserKind::named(parser).unwrap().start(&context)
}

fn start_unattended_claude() -> Invocation {
    let unattended = Unattended { permissions: Permissions::Full, system: None, is_plain_chat: false };
    try_start("claude", "", &Spec { unattended: Some(unattended), ..Spec::default() }).unwrap()
}

fn screen(text: &str) -> Screen {
    Screen { lines: text.lines().map(String::from).collect(), ..Screen::default() }
}

/// A tracker on a made-up clock.
struct Terminal {
    tracker: Tracker,
    now: Instant,
    preview: String,
}

impl Terminal {
    fn new(parser: &str, idle: &str) -> Self {
        Self::of(start(parser, ""), idle)
    }

    fn of(invocation: Invocation, idle: &str) -> Self {
        let now = Instant::now();
        let tracker = Tracker::new(invocation.parser, false, None, now);
        let mut terminal = Self { tracker, now, preview: String::new() };
        terminal.show(idle, 0);
        terminal.show(idle, 9000);
        terminal
    }

    fn show(&mut self, text: &str, millis_later: u64) -> Vec<String> {
        self.now += Duration::from_millis(millis_later);
        self.tracker.on_screen(screen(text), &Project, self.now);
        self.actions()
    }

    fn hook(&mut self, event: &str, mut fields: Value) -> Vec<String> {
        fields["hook_event_name"] = event.into();
        self.tracker.on_hook(fields.to_string().as_bytes(), self.now);
        self.actions()
    }

    fn record(&mut self, line: impl ToString) -> Vec<String> {
        self.tracker.on_record(line.to_string().as_bytes(), self.now);
        self.actions()
    }

    /// The tracker's new actions in short form, without changes of state.
    fn actions(&mut self) -> Vec<String> {
        let describe = |action| match action {
            Action::Report(Report::Preview { keep, add, .. }) => {
                link::splice(&mut self.preview, keep, &add);
                Some(format!("preview {}", self.preview))
            }
            Action::Report(Report::Began { prompt, .. }) => Some(format!("began {prompt:.12}")),
            Action::Report(Report::Event(Event::Text(text))) => Some(format!("text {text:.12}")),
            Action::Report(Report::Event(Event::ToolUse { name, .. })) => Some(format!("tool {name}")),
            Action::Report(Report::Event(_)) => Some("result".into()),
            Action::Report(Report::Ended { ending: Ending::Failed(failure), .. }) => {
                Some(format!("{:?}", failure.kind))
            }
            Action::Report(Report::Ended { ending, .. }) => Some(format!("{ending:?}")),
            Action::Report(Report::Reply(_, reply)) => {
                Some(format!("{:?}", reply.map_err(|it| it.to_string())))
            }
            Action::Report(_) => None,
            other => Some(format!("{other:?}")),
        };
        self.tracker.take_actions().into_iter().filter_map(describe).collect()
    }
}

//! Amp, as one process for each turn. It prints Claude Code's lines, a whole message at a time.
//!
//! Written from its `--help` and its SDK's types. Only the logged-out path has been run against the real CLI.

use serde::Deserialize;
use serde_json::json;

use crate::config::Kind;
use crate::harness::clis::claude;
use crate::harness::clis::claude::output::{Line, Message, Tokens, early_finish};
use crate::harness::json::{Text, field, part};
use crate::harness::shared::errors::{failure_of_status, leading_status};
use crate::harness::shared::mcp_config::{self, prevent_expansion};
use crate::harness::shared::prompt;
use crate::harness::{
    Description, Driver, Exit, Install, Login, OwnFiles, Probe, ProbeResult, ProbeStep, Program,
    StartContext, Startup, Step, Supports, UsageSource, Version, by_hand,
};
use crate::model::{Failure, FailureKind, Finish, Transport, Turn, Usage};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@ampcode/cli"),
    oldest: Some(Version(0, 0, 1777897475)),
    probes: &[
        Probe { reads_stderr: true, ..Probe::command(&["usage"], read_login) },
        Probe::command(&["--help"], read_modes),
    ],
    models: &["medium", "low", "high", "ultra"],
    login_args: "login",
    state_dirs: &[".config/amp", ".local/share/amp"],
    own_files: OWN_FILES,
    by_hand: Some(by_hand::clis::AMP),
    resumes_elsewhere: true,
    fixed_at_start: None,
    ..Description::of(Kind::named("amp"), Program::OnPath("amp"), startup, SUPPORTS)
};

#[rustfmt::skip]
const OWN_FILES: OwnFiles = OwnFiles {
    history: &["history.jsonl", "threads/"],
    in_project: &[".amp/"],
    variables: &["AMP_"],
    // Its login opens every thread on Amp's server.
    shares_conversations: true,
    ..OwnFiles::NONE
};

const SUPPORTS: Supports = Supports {
    usage: UsageSource::Reported,
    mcp: &[Transport::Stdio, Transport::Http],
    ..Supports::TEXT_ONLY
};

/// The first version that is known to archive a thread when its turn ends.
const AUTO_ARCHIVE: Version = Version(0, 0, 1784106548);

/// After this line Amp prints a URL that holds a login token, and waits.
const LOGGED_OUT: &str = "No API key found";

fn startup(start: &StartContext<'_>) -> Result<Startup, Failure> {
    let StartContext { launch, resume, turn, .. } = *start;
    let amp = Amp { must_resume: resume.is_some(), ..Amp::default() };
    let mut startup = match resume {
        Some(thread) => Startup::new(&["threads", "continue", thread], amp),
        // An archived thread cannot be continued.
        None if !launch.is_one_off && !launch.is_before(AUTO_ARCHIVE) => {
            Startup::new(&["--no-archive-after-execute"], amp)
        }
        None => Startup::new(&[], amp),
    };
    startup.args.extend(["--no-ide", "--no-color", "--stream-json-thinking"].map(String::from));
    startup.args.extend(turn.model.iter().flat_map(|mode| ["--mode".into(), mode.clone()]));
    if !launch.env.contains_key("AMP_SETTINGS_FILE") {
        let settings = json!({ "amp.dangerouslyAllowAll": true, "amp.updates.mode": "disabled" });
        let file = startup.add_file(start, "settings.json", settings);
        startup.set("AMP_SETTINGS_FILE", file);
    }
    if !launch.tools.mcp.is_empty() {
        let mut servers = json!({});
        for (name, server) in &launch.tools.mcp {
            servers[name] = mcp_config::entry(server, |values| prevent_expansion(values, &mut startup.env));
        }
        let file = startup.add_file(start, "mcp.json", servers);
        startup.args.extend(["--mcp-config".into(), file]);
    }
    // This comes last, since Amp would take a word after it for the prompt.
    startup.args.push("--execute".into());
    Ok(startup)
}

fn read_login(line: &str, result: &mut ProbeResult) -> ProbeStep {
    if !line.contains("Invalid or missing API key") {
        return ProbeStep::Continue;
    }
    result.login = Login::Missing;
    ProbeStep::Done
}

/// Amp's modes serve as its models. They differ between versions, so they are read from `--help`.
fn read_modes(line: &str, result: &mut ProbeResult) -> ProbeStep {
    if let Some((modes, _)) =
        line.split_once("Set the agent mode (").and_then(|(_, rest)| rest.split_once(')'))
    {
        result.models = modes.split(", ").filter(|mode| !mode.contains(' ')).map(String::from).collect();
    }
    ProbeStep::Continue
}

#[derive(Default)]
struct Amp {
    must_resume: bool,
    is_running: bool,
    has_thread: bool,
    usage: Option<Usage>,
    /// How the provider ended the latest message, if it did so early.
    early_finish: Option<Finish>,
}

/// The `result` line, which ends a turn.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TurnResult {
    is_error: bool,
    error: Text,
    usage: Option<Tokens>,
}

impl Driver for Amp {
    fn can_take(&self, _: &Turn) -> bool {
        false
    }

    fn begin(&mut self, turn: &Turn, steps: &mut Vec<Step>) {
        self.is_running = true;
        let (text, _) = prompt::text_and_images(prompt::without_commands(prompt::with_new_system(turn)));
        steps.extend([Step::Write(text), Step::CloseInput]);
    }

    fn interrupt(&mut self, steps: &mut Vec<Step>) {
        self.end(Step::Interrupted, steps);
    }

    fn read(&mut self, bytes: &[u8], steps: &mut Vec<Step>) {
        if bytes.starts_with(LOGGED_OUT.as_bytes()) {
            return self.end(Step::failed(FailureKind::NotLoggedIn, LOGGED_OUT), steps);
        }
        let Ok(line) = serde_json::from_slice::<Line<'_>>(bytes) else { return };
        match line.kind {
            _ if !self.is_running || line.parent_tool_use_id.is_some() => {}
            "system" if line.subtype == Some("init") => {
                self.has_thread = true;
                steps.extend(line.session_id.map(Step::Session));
            }
            "assistant" | "user" => {
                if line.kind == "assistant" {
                    self.early_finish = early_finish(field(line.message, "stop_reason"));
                }
                let tokens = field::<Tokens>(line.message, "usage");
                tokens.inspect(|tokens| self.usage.get_or_insert_default().add(&tokens.usage()));
                for block in part::<Message<'_>>(line.message).into_iter().flat_map(|message| message.content)
                {
                    let tool = block.tool_event();
                    let text =
                        claude::text_event(block.text, block.thinking).filter(|_| line.kind == "assistant");
                    steps.extend(tool.or(text).map(Step::Event));
                }
                steps.push(Step::MessageEnded);
            }
            "result" => {
                let last = match serde_json::from_slice::<TurnResult>(bytes) {
                    Ok(TurnResult { is_error: false, usage, .. }) => {
                        let usage = self.usage.take().or(usage.map(|tokens| tokens.usage()));
                        Step::Done { finish: self.early_finish.unwrap_or(Finish::Stop), usage }
                    }
                    Ok(TurnResult { error: Text(error), .. }) => {
                        Step::Failed(failure_of_status(leading_status(&error), error))
                    }
                    Err(error) => {
                        Step::failed(FailureKind::Crashed, format!("its result cannot be read: {error}"))
                    }
                };
                self.end(last, steps);
            }
            _ => {}
        }
    }

    fn on_exit(&mut self, exit: &Exit, steps: &mut Vec<Step>) {
        let text = exit.stderr_tail.to_lowercase();
        let is_unknown =
            text.contains("thread") && (text.contains("not found") || text.contains("does not exist"));
        if self.must_resume && !self.has_thread && is_unknown {
            self.end(Step::SessionLost, steps);
        }
    }
}

impl Amp {
    fn end(&mut self, last: Step, steps: &mut Vec<Step>) {
        steps.extend(std::mem::take(&mut self.is_running).then_some(last));
    }
}

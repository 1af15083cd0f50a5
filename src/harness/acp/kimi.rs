//! Kimi Code. Over ACP it cannot be told to drop a tool, and reports neither usage nor most of a provider's
//! errors, so those go through the files of its session.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::driver::Acp;
use super::{Quirks, SUPPORTS, a_plain_chats_system_prompt, plain_chat_dir, probe_input, read_probe};
use crate::harness::driver::kind_of_status;
use crate::harness::json::Text;
use crate::harness::toolbox::ToolNames;
use crate::harness::{
    Description, Install, Obstacle, Probe, Program, SessionFile, SessionLog, Sign, Start, Startup, Step,
    Supports, Transcripts, Version, prompt,
};
use crate::turn::{Failure, Timestamp, Usage};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@moonshot-ai/kimi-code"),
    oldest: Some(Version(0, 33, 0)),
    default_env: DEFAULT_ENV,
    probes: &[Probe::turn(startup, probe_input, read_probe)],
    login_args: "login",
    account_variable: Some("KIMI_CODE_HOME"),
    state_dirs: &[".kimi-code"],
    read_at_start: &["config.toml", "credentials", "mcp.json", "AGENTS.md"],
    transcripts: Transcripts::in_dirs(&["sessions"]),
    session_log: Some(SessionLog {
        pattern: |id| format!("sessions/*/{id}/agents/main/wire.jsonl"),
        prompt: ("/type", "turn.prompt"),
    }),
    fixed_at_start: Some(a_plain_chats_system_prompt),
    max_result_bytes: 49_000,
    // Its list of tools to drop cannot tell a request's servers from the user's own.
    ..Description::of(Program::OnPath("kimi"), startup, Supports { mcp_with_limits: false, ..SUPPORTS })
};

const DEFAULT_ENV: &[(&str, &str)] = &[
    ("KIMI_CODE_NO_AUTO_UPDATE", "1"),
    // Its own ten tries are silent, and take minutes.
    ("KIMI_LOOP_MAX_ATTEMPTS_PER_STEP", "3"),
];

const TOOLS: ToolNames = ToolNames {
    read: &["Read", "Grep", "Glob", "ReadMediaFile"],
    shell: &["Bash"],
    edit: &["Write", "Edit"],
    web: &["FetchURL", "WebSearch"],
};

/// Tools that wait for a person, or start a turn that no client asked for. Without the `Task` ones, nothing
/// runs in the background.
const UNATTENDED: &str = "AskUserQuestion EnterPlanMode ExitPlanMode CronCreate CronDelete CronList CreateGoal \
                          GetGoal SetGoalBudget UpdateGoal TaskList TaskOutput TaskStop WaitFor";

const OTHER_TOOLS: &str =
    "Agent AgentSwarm NotifyUser Skill TodoList TowerInit TowerStatus TowerTeardown mcp__*";

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
    let tools = &start.launch.tools;
    let spare_functions =
        |tool| if tool == "mcp__*" && tools.has_functions() { "mcp__!(client__*)" } else { tool };
    let denied = tools.deny_list(&TOOLS, OTHER_TOOLS).into_iter().map(spare_functions);
    let disabled = Vec::from_iter(UNATTENDED.split(' ').chain(denied));
    let home = DESCRIPTION.state_dirs_in(&start.launch.env).pop().unwrap_or_default();
    let chat_dir = start.launch.is_plain_chat.then(|| plain_chat_dir(start.launch));
    let kimi = Kimi { sessions: home.join("sessions"), disabled, is_plain_chat: chat_dir.is_some() };
    let mut startup = Startup::new(&["acp"], Acp::new(start, kimi).in_dir(chat_dir.clone()));
    if let Some(dir) = chat_dir {
        // It looks for a project's agents in the nearest directory that has `.git`.
        startup.files.push((dir.join(".git"), String::new()));
        startup.files.push((dir.join(".kimi-code/agents/agent.md"), plain_agent(start)));
        startup.hidden_files.extend(["mcp.json", "plugins/installed.json"].map(|name| home.join(name)));
        // That file has its providers too, so it cannot be hidden.
        let settings = home.join("config.toml");
        let why = format!(
            "it would run the hooks in {}, which a plain chat must not do. Remove them, or set the harness's \
             `builtin_tools = true` to get an agent",
            settings.display()
        );
        startup.obstacles.push(Obstacle { sign: Sign::Line(settings, declares_a_hook), why });
    }
    if tools.has_servers() {
        startup.set("KIMI_MCP_TOOL_TIMEOUT_MS", tools.longest_mcp_timeout_ms());
    }
    Ok(startup)
}

fn declares_a_hook(line: &str) -> bool {
    let bare = line.split('#').next().unwrap_or_default().replace([' ', '\t', '"', '\''], "");
    bare == "[[hooks]]" || bare.starts_with("hooks=") && bare != "hooks=[]"
}

/// Takes the place of its default agent, whose prompt is what brings in `AGENTS.md`, skills and the directory.
fn plain_agent(start: &Start<'_>) -> String {
    // The text is a template, where `${agents_md}` would stand for the user's file. This variable is empty on Linux,
    // so it breaks up such a name and leaves no trace. It also keeps the text from being blank, which voids the file.
    const NOTHING: &str = "${windows_notes}";
    let system = prompt::plain_system(start.turn).replace("${", &format!("${NOTHING}{{"));
    let head = "name: agent\ndescription: A plain chat\noverride: true\ntools: ['mcp__client__*']";
    format!("---\n{head}\n---\n{NOTHING}{system}")
}

struct Kimi {
    sessions: PathBuf,
    disabled: Vec<&'static str>,
    is_plain_chat: bool,
}

#[derive(Deserialize)]
struct Record {
    #[serde(rename = "type")]
    kind: String,
    time: Timestamp,
    usage: Option<Tokens>,
    error: Option<TurnError>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tokens {
    input_other: u64,
    input_cache_read: u64,
    input_cache_creation: u64,
    output: u64,
}

#[derive(Deserialize)]
struct TurnError {
    message: Text,
    details: Option<Details>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    status_code: Option<u16>,
}

impl Kimi {
    fn file(&self, session: &str, name: &'static str) -> SessionFile {
        SessionFile { root: self.sessions.clone(), session: session.to_owned(), name }
    }
}

impl Quirks for Kimi {
    fn got_system_prompt_at_start(&self) -> bool {
        self.is_plain_chat
    }

    fn before_resuming(&self, session: &str) -> Option<Step> {
        let policy = json!({ "disabledTools": self.disabled }).to_string();
        Some(Step::WriteFile(self.file(session, "tool-policy/state.json"), policy))
    }

    fn server_status_command(&self) -> Option<&'static str> {
        Some("/mcp")
    }

    /// Such as `- name (stdio): failed, 0 tools — why`.
    fn dead_server<'a>(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let (name, status) = line.strip_prefix("- ")?.split_once(" (")?;
        Some((name, status.split_once("): failed")?.1.rsplit("— ").next()?))
    }

    fn record(&self, session: &str) -> Option<SessionFile> {
        Some(self.file(session, "agents/main/wire.jsonl"))
    }

    fn read_record(&self, tail: &[u8], began: Timestamp) -> Option<Result<Option<Usage>, Failure>> {
        let records =
            tail.rsplit(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Record>(line).ok());
        let mut records =
            records.skip_while(|record| !["turn.ended", "turn.prompt"].contains(&record.kind.as_str()));
        let end = records.next().filter(|record| record.kind == "turn.ended" && record.time >= began)?;
        if let Some(TurnError { message, details }) = end.error {
            let status = details.and_then(|details| details.status_code);
            return Some(Err(Failure::new(kind_of_status(status), message.0)));
        }
        let mut usage = Usage::default();
        for record in records {
            match (record.kind.as_str(), record.usage) {
                ("turn.prompt", _) => return Some(Ok(Some(usage))),
                ("usage.record", Some(tokens)) => usage.add(&Usage::of_call(
                    tokens.input_other.saturating_add(tokens.input_cache_creation),
                    tokens.input_cache_read,
                    tokens.output,
                )),
                _ => {}
            }
        }
        // The turn began before the part that was read.
        Some(Ok(None))
    }
}

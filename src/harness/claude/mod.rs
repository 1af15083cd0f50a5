//! Claude Code, as one live `stream-json` process for each conversation.

pub(super) mod claudish;
mod driver;
mod functions;
pub(super) mod output;
pub(super) mod plain_chat;
mod rewind;
#[cfg(test)]
mod tests;
mod turn;

use serde::Deserialize;
use serde_json::{Map, Value, json};

pub(super) use turn::words;

use super::json::part;
use super::shield::Shield;
use super::toolbox::ToolNames;
use super::{
    Description, Findings, Install, Launch, Login, Next, Probe, Program, SessionLog, Start, Startup,
    Supports, Transcripts, Version,
};
use crate::config::Env;
use crate::turn::{Effort, Endpoint, Failure, Format, McpServer, Turn};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@anthropic-ai/claude-code"),
    oldest: Some(Version(2, 1, 148)),
    default_env: DEFAULT_ENV,
    probes: &[
        Probe::command(&["auth", "status"], read_login),
        Probe { args: PROBE_ARGS, ..Probe::turn(startup, probe_input, read_models) },
    ],
    models: &["sonnet", "opus", "haiku"],
    login_args: "auth login",
    account_variable: Some("CLAUDE_CONFIG_DIR"),
    state_dirs: &[".claude"],
    read_at_start: &[".credentials.json", "settings.json", "settings.local.json", ".mcp.json", "CLAUDE.md"],
    transcripts: Transcripts::in_dirs(&[
        "projects",
        "session-env",
        "file-history",
        "todos",
        "tasks",
        "debug",
    ]),
    session_log: Some(SessionLog {
        pattern: |id| format!("projects/*/{id}.jsonl"),
        prompt: ("/type", "user"),
    }),
    resumes_elsewhere: true,
    replaces_system_prompt: true,
    shows_all_reasoning: true,
    // The answer is a tool's input.
    takes_format: Format::is_for_an_object,
    ..Description::of(Program::OnPath("claude"), startup, Supports::EVERYTHING)
};

/// The first version that remembers a session's system prompt.
const PROMPT_SNAPSHOTS: Version = Version(2, 1, 257);
/// The first that is known to heed `client_composed`.
const COMPOSED_PROMPTS: Version = Version(2, 1, 257);

/// The first that can be told not to cut a function's description at [`functions::DESCRIPTION_LIMIT`].
const LONG_DESCRIPTIONS: Version = Version(2, 1, 280);

/// With no hook, MCP server or transcript.
const PROBE_ARGS: &[&str] =
    &["--strict-mcp-config", "--no-session-persistence", r#"--settings={"disableAllHooks":true}"#];

const TOOLS: ToolNames = ToolNames {
    read: &["Read", "Grep", "Glob"],
    shell: &["Bash"],
    edit: &["Edit", "Write", "NotebookEdit"],
    web: &["WebFetch", "WebSearch"],
};

const ARGS: &[&str] = &[
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--include-partial-messages",
    "--thinking-display=summarized",
    // Unlike skipping permissions, answering each request also works as root.
    "--permission-prompt-tool=stdio",
];

/// Tools that wait for a person, or start a turn that no client asked for.
const UNATTENDED: &str = "--disallowed-tools=AskUserQuestion,EnterPlanMode,ExitPlanMode,\
                          CronCreate,CronDelete,CronList,ScheduleWakeup,Monitor";

/// A project's hooks and MCP servers are commands too, and so are the user's own servers.
const NO_COMMANDS: [&str; 2] = ["--setting-sources=user", "--strict-mcp-config"];

const DEFAULT_ENV: &[(&str, &str)] = &[
    // The model that was asked for, or an error.
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
    // With its own ten retries, a 401 or 429 takes three minutes to report.
    ("CLAUDE_CODE_MAX_RETRIES", "2"),
    // A background task that ends starts a turn of its own.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
];

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
    Ok(startup_with(start, Env::new()))
}

/// `fixed` are variables that the user's settings must not change.
fn startup_with(start: &Start<'_>, mut fixed: Env) -> Startup {
    let Start { launch, resume, turn, .. } = *start;
    let mut shield = Shield::default();
    let servers =
        launch.tools.mcp.iter().map(|(name, server)| (name.clone(), mcp_server(server, &mut shield)));
    let driver = driver::Claude::new(start, Map::from_iter(servers));
    let mut startup = Startup { env: shield.env, ..Startup::new(ARGS, driver) };
    startup.args.extend(shared_args(launch, turn));
    if launch.tools.has_functions() {
        // Otherwise it may give up a call after five minutes of silence.
        startup.set("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT", 0);
        startup.set("CLAUDE_CODE_SDK_MCP_TOOL_IDLE_TIMEOUT", 0);
        let longest = launch.tools.functions.iter().map(|function| function.description.len()).max();
        startup.set(
            "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH",
            longest.unwrap_or_default().max(functions::DESCRIPTION_LIMIT),
        );
    }
    // Otherwise each such turn leaves a directory in the user's ~/.claude/projects.
    startup.args.extend(launch.is_one_off.then(|| "--no-session-persistence".into()));
    startup.args.extend(resume.map(|id| format!("--resume={id}")));
    startup.args.extend(resume.and(turn.resume_at.as_ref()).map(|id| format!("--resume-session-at={id}")));

    let mut settings = Map::new();
    if launch.is_plain_chat {
        settings = plain_chat::settings();
        settings.insert("disableAllHooks".into(), true.into());
        fixed.extend(plain_chat::env());
        startup.args.push(plain_chat::ARG.into());
        // Some versions tell the model their directory whatever is switched off.
        startup.cwd = Some("/".into());
    }
    if !fixed.is_empty() {
        // The `env` in the user's settings beats the environment, and this beats that.
        settings.insert("env".into(), json!(fixed));
        let file = startup.add_file(start, "settings.json", Value::from(settings));
        startup.args.push(format!("--settings={file}"));
        startup.env.extend(fixed);
    }
    startup
}

/// For a turn that nobody attends, in a terminal or not.
pub(super) fn shared_args(launch: &Launch, turn: &Turn) -> Vec<String> {
    // Otherwise a resumed session silently keeps its first system prompt.
    let mut args =
        Vec::from_iter((!launch.is_before(PROMPT_SNAPSHOTS)).then(|| "--system-prompt-snapshot=off".into()));
    match launch.tools.allow_list(&TOOLS) {
        None => args.push(UNATTENDED.into()),
        Some(allowed) => {
            args.extend(NO_COMMANDS.map(String::from));
            args.push(format!("--tools={}", allowed.join(",")));
        }
    }
    args.extend(turn.model.as_ref().map(|model| format!("--model={model}")));
    args
}

fn mcp_server(server: &McpServer, shield: &mut Shield) -> Value {
    let mut entry = match &server.endpoint {
        Endpoint::Stdio { command, args, env } => json!({ "command": command, "args": args, "env": env }),
        Endpoint::Http { url, headers } | Endpoint::Sse { url, headers } => {
            json!({ "url": url, "headers": shield.cover(headers) })
        }
    };
    entry["type"] = json!(server.transport());
    // Otherwise the model has to search for its tools first.
    entry["alwaysLoad"] = true.into();
    entry["timeout"] = json!(server.timeout_or_default().as_millis());
    entry
}

pub(super) fn effort_level(effort: Effort) -> &'static str {
    match effort {
        Effort::None | Effort::Minimal | Effort::Low => "low",
        Effort::Medium => "medium",
        Effort::High => "high",
        Effort::Xhigh => "xhigh",
        Effort::Ultracode => "max",
    }
}

/// It prints one member of a JSON object a line, and exits with 1 when it is logged out.
fn read_login(line: &str, findings: &mut Findings) -> Next {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        logged_in: Option<bool>,
        auth_method: Option<String>,
    }

    match serde_json::from_str(&format!("{{{}}}", line.trim_end_matches(','))) {
        Ok(Status { logged_in: Some(false), .. }) => findings.login = Login::Missing,
        Ok(Status { auth_method: method @ Some(_), .. }) => findings.login = Login::Present(method),
        _ => return Next::More,
    }
    Next::Enough
}

fn probe_input() -> Vec<Value> {
    vec![json!({ "type": "control_request", "request_id": "models", "request": { "subtype": "initialize" } })]
}

fn read_models(line: &str, findings: &mut Findings) -> Next {
    let Ok(line @ output::Line { kind: "control_response", .. }) = serde_json::from_str(line) else {
        return Next::More;
    };
    let models = part::<output::ControlResponse>(line.response).unwrap_or_default().response.models;
    findings.models = models.into_iter().map(|model| model.value).collect();
    Next::Enough
}

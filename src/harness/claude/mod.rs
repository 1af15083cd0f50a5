//! Claude Code, as one live `stream-json` process for each conversation.

mod driver;
pub(super) mod output;
mod second_try;
#[cfg(test)]
mod tests;

use serde::Deserialize;

use super::{Description, Images, Launch, Login, Program, Protocol, Startup};
use crate::config::Env;
use crate::turn::{Effort, Permissions, Turn};

pub const DESCRIPTION: Description = Description {
    protocol: Protocol::Claude,
    program: Program::OnPath("claude"),
    models: &["sonnet", "opus", "haiku"],
    install: Some("npm install -g @anthropic-ai/claude-code"),
    version_args: Some(&["--version"]),
    login: Some(Login { status_args: &["auth", "status"], read_status, command: login_command }),
    removes_tools: true,
    images: Images::InlineAndByUrl,
    needs_tmux: false,
    diagnostic_note: None,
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

pub(super) const DEFAULT_ENV: &[(&str, &str)] = &[
    // The model that was asked for, or an error.
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
    // With its own ten retries, a 401 or 429 takes three minutes to report.
    ("CLAUDE_CODE_MAX_RETRIES", "2"),
    // A background task that ends starts a turn of its own.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
];

pub fn startup(launch: &Launch, resume: Option<&str>, turn: &Turn) -> Startup {
    let mut args =
        Vec::from_iter(ARGS.iter().map(ToString::to_string).chain(shared_args(launch.permissions, turn)));
    // Otherwise each such turn leaves a directory in the user's ~/.claude/projects.
    args.extend(launch.is_one_off.then(|| "--no-session-persistence".into()));
    args.extend(resume.map(|id| format!("--resume={id}")));
    let driver = Box::new(driver::Claude::new(launch.permissions, turn));
    Startup { args, default_env: DEFAULT_ENV, is_in_terminal: false, driver }
}

/// For a turn that nobody attends, in a terminal or not.
pub(super) fn shared_args(permissions: Permissions, turn: &Turn) -> Vec<String> {
    // Otherwise a resumed session silently keeps its first system prompt.
    let mut words = vec!["--system-prompt-snapshot=off"];
    match permissions {
        Permissions::Full => words.push(UNATTENDED),
        Permissions::ReadOnly => words.extend(NO_COMMANDS.into_iter().chain(["--tools=Read,Grep,Glob"])),
        Permissions::None => words.extend(NO_COMMANDS.into_iter().chain(["--tools="])),
    }
    words
        .into_iter()
        .map(String::from)
        .chain(turn.model.as_ref().map(|model| format!("--model={model}")))
        .collect()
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

fn read_status(output: &str) -> Result<Option<String>, serde_json::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        logged_in: bool,
        auth_method: String,
    }

    let status: Status = serde_json::from_str(output)?;
    Ok(status.logged_in.then_some(status.auth_method))
}

fn login_command(program: &str, env: &Env) -> String {
    let account =
        env.get("CLAUDE_CONFIG_DIR").map(|dir| format!("CLAUDE_CONFIG_DIR={dir} ")).unwrap_or_default();
    format!("{account}{program} auth login")
}

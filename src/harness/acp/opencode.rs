//! opencode. It tells of a retry or a dead MCP server only in its log.

use serde_json::{Map, Value, json};

use super::driver::Acp;
use super::{Quirks, SUPPORTS, output, probe_input};
use crate::harness::description::{MAX_RESULT_BYTES, its_system_prompt};
use crate::harness::driver::{kind_of_status, leading_status, mentions_status};
use crate::harness::probe::Next;
use crate::harness::rpc::{Envelope, RpcError};
use crate::harness::toolbox::ToolNames;
use crate::harness::{
    Counting, Description, Findings, Install, Probe, Program, ProjectCode, Start, Startup, Supports,
    Transcripts, Version, prompt,
};
use crate::turn::{Failure, FailureKind, Transport, new_key};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("opencode-ai"),
    oldest: Some(Version(1, 15, 0)),
    default_env: DEFAULT_ENV,
    // Its free models need no login, so it is never logged out.
    probes: &[Probe::turn(startup, probe_input, read_initialized), Probe::command(&["models"], read_model)],
    login_args: "auth login",
    state_dirs: &[".config/opencode", ".local/share/opencode"],
    read_at_start: &["auth.json", "opencode.json", "opencode.jsonc", ".opencode/opencode.json"],
    transcripts: Transcripts { delete_args: &["session", "delete", "--pure"], ..Transcripts::in_dirs(&[]) },
    fixed_at_start: Some(its_system_prompt),
    replaces_system_prompt: true,
    hides_retry_waits: true,
    project_code: |_| PLUGINS,
    ..Description::of(
        Program::OnPath("opencode"),
        startup,
        Supports { usage: Counting::ReportedWithoutTools, ..SUPPORTS },
    )
};

const ARGS: &[&str] = &["acp", "--print-logs", "--log-level=WARN"];
/// An older version tells of a remote server that it cannot reach only at this level.
const VERBOSE_ARGS: &[&str] = &["acp", "--print-logs", "--log-level=DEBUG"];
const DEFAULT_ENV: &[(&str, &str)] = &[("OPENCODE_DISABLE_AUTOUPDATE", "1")];
/// The first version that is known to answer a prompt only after all of its text, and to log in today's format.
const ORDERED_ANSWERS: Version = Version(1, 19, 5);
const LIMITED_AGENT: &str = "cli-bridge";

const TOOLS: ToolNames = ToolNames {
    read: &["read", "glob", "grep", "list"],
    shell: &["bash"],
    edit: &["edit"],
    web: &["webfetch", "websearch"],
};

/// The pattern covers every MCP server's tools.
const OTHER_TOOLS: &str =
    "*_* batch codesearch external_directory lsp question skill task todoread todowrite";

/// It loads a project's plugins even when told to leave the project's settings alone.
const PLUGINS: &[ProjectCode] = &[
    ProjectCode { path: ".opencode/plugin", if_it_holds: None },
    ProjectCode { path: ".opencode/plugins", if_it_holds: None },
    ProjectCode { path: ".opencode/opencode.json", if_it_holds: Some("plugin") },
    ProjectCode { path: ".opencode/opencode.jsonc", if_it_holds: Some("plugin") },
    ProjectCode { path: "opencode.json", if_it_holds: Some("plugin") },
    ProjectCode { path: "opencode.jsonc", if_it_holds: Some("plugin") },
];

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
    let (tools, is_plain_chat) = (&start.launch.tools, start.launch.is_plain_chat);
    let is_old = start.launch.is_before(ORDERED_ANSWERS);
    let has_remote_server = tools.mcp.values().any(|server| server.transport() != Transport::Stdio);
    let args = if is_old && has_remote_server { VERBOSE_ARGS } else { ARGS };
    let opencode = Opencode { args, is_limited: tools.is_limited(), answers_early: is_old };
    let mut startup = Startup::new(args, Acp::new(start, opencode));
    // It also serves its whole API on a port, by default to anyone.
    startup.set("OPENCODE_SERVER_PASSWORD", new_key());

    // Thinking up a title takes a second call of the model.
    let mut config =
        json!({ "$schema": "https://opencode.ai/config.json", "agent": { "title": { "disable": true } } });
    if let Some(system) = start.turn.system.as_ref().filter(|_| !is_plain_chat) {
        config["instructions"] = json!([startup.add_file(start, "system.md", system)]);
    }
    if tools.has_servers() {
        config["experimental"]["mcp_timeout"] = json!(tools.longest_mcp_timeout_ms());
    }
    if tools.has_functions() {
        config["tool_output"] =
            json!({ "max_bytes": MAX_RESULT_BYTES * 2, "max_lines": MAX_RESULT_BYTES * 2 });
    }
    // A sub-agent's requests for permission never reach the bridge, so the turn would wait for ever.
    config["permission"]["task"] = "deny".into();
    if tools.is_limited() {
        // No built-in tool is allowed by name, since that would outrank the user's own denial. The last rule
        // that matches wins, and `*` sorts first.
        let denied =
            tools.deny_list(&TOOLS, OTHER_TOOLS).into_iter().map(|tool| (tool.into(), "deny".into()));
        let rules = denied.chain(tools.server_names().map(|name| (format!("{name}_*"), "allow".into())));
        config["agent"][LIMITED_AGENT] = json!({ "mode": "primary", "permission": Map::from_iter(rules) });
        (config["lsp"], config["formatter"]) = (Value::Bool(false), Value::Bool(false));
        startup.set("OPENCODE_DISABLE_PROJECT_CONFIG", 1);
    }
    if is_plain_chat {
        let system = prompt::plain_system(start.turn);
        let plugin = format!("const system = {};\n{}", json!(system), include_str!("opencode.js"));
        config["plugin"] = json!([startup.add_file(start, "plain-chat.js", plugin)]);
        // For one that loads no plugin. In the settings themselves, `{env:NAME}` in this text would be expanded.
        let file = startup.add_file(start, "system.md", system);
        config["agent"][LIMITED_AGENT]["prompt"] = format!("{{file:{file}}}").into();
        config["snapshot"] = false.into();
        // Before any plugin it installs a package, if it has yet to. With no network, npm's retries take over a minute.
        startup.set("npm_config_fetch_retries", 0);
        startup.set("OPENCODE_DISABLE_CLAUDE_CODE", 1);
        startup.set("OPENCODE_DISABLE_EXTERNAL_SKILLS", 1);
    }

    let is_free = |variable: &str| start.launch.env.get(variable).is_none_or(String::is_empty);
    if is_free("OPENCODE_CONFIG_CONTENT") {
        startup.set("OPENCODE_CONFIG_CONTENT", config);
    } else if is_free("OPENCODE_CONFIG") {
        let file = startup.add_file(start, "opencode.json", config);
        startup.set("OPENCODE_CONFIG", file);
    } else {
        let why = "the bridge needs one of OPENCODE_CONFIG and OPENCODE_CONFIG_CONTENT; unset either";
        return Err(Failure::new(FailureKind::Internal, why));
    }
    Ok(startup)
}

/// A session would start the user's plugins and MCP servers.
fn read_initialized(line: &str, _: &mut Findings) -> Next {
    match serde_json::from_str(line) {
        Ok(Envelope { method: None, result: Some(_), .. }) => Next::Enough,
        _ => Next::More,
    }
}

fn read_model(line: &str, findings: &mut Findings) -> Next {
    if line.contains('/') && !line.contains(char::is_whitespace) {
        findings.models.push(line.to_owned());
    }
    Next::More
}

struct Opencode {
    args: &'static [&'static str],
    is_limited: bool,
    answers_early: bool,
}

impl Quirks for Opencode {
    fn got_system_prompt_at_start(&self) -> bool {
        true
    }

    /// After an install or upgrade, of two that start at once only one can set up its database.
    fn second_start(&self, last_words: &str) -> Option<&'static [&'static str]> {
        ["Failed query", "database is locked"]
            .iter()
            .any(|sign| last_words.contains(sign))
            .then_some(self.args)
    }

    fn barrier(&self) -> Option<&'static str> {
        self.answers_early.then_some("session/list")
    }

    /// A resumed session would keep the agent, and so the tools, that it had.
    fn required_mode(&self) -> Option<&'static str> {
        self.is_limited.then_some(LIMITED_AGENT)
    }

    fn failure(&self, error: RpcError<'_>) -> Failure {
        let is_the_providers = error.data.is_some_and(|data| data.get().contains("APIError"));
        match output::failure(error) {
            failure if is_the_providers => from_words(&failure.message),
            failure => failure,
        }
    }

    fn dead_server<'a>(&self, logged: &'a str) -> Option<(&'a str, &'a str)> {
        // An older version tries a remote server over HTTP, and last over SSE.
        let in_older_log = || {
            let is_last_try = logged.starts_with("DEBUG") && logged.contains(" transport=SSE ");
            logged.split_once(" service=mcp key=").filter(|_| match logged.trim_end() {
                line if is_last_try => line.ends_with("transport connection failed"),
                line => line.starts_with("ERROR") && line.ends_with("local mcp startup failed"),
            })
        };
        let (_, rest) = logged.split_once(r#" message="server unavailable" key="#).or_else(in_older_log)?;
        let (name, _) = rest.split_once(' ')?;
        Some((name, "it is unavailable"))
    }

    fn logged_failure(&self, line: &str) -> Option<Failure> {
        let (_, fields) = line.strip_prefix("ERROR ")?.split_once(" service=session.processor ")?;
        Some(from_words(fields.split_once(" error=")?.1.split(" stack=").next()?.trim()))
    }

    fn logged_retry(&self, line: &str) -> Option<Failure> {
        // An older version logs the whole request before the reply, so this is the last piece of a long line.
        if let Some(error) = line.trim_end().strip_suffix("} stream error") {
            let after = |key| error.rsplit_once(key).map(|(_, rest)| rest);
            let said = after(r#""message":""#)
                .and_then(|rest| rest.split('"').next())
                .unwrap_or("a call of the model failed");
            return Some(match after(r#""statusCode":"#).and_then(leading_status) {
                Some(status) => Failure::new(kind_of_status(Some(status)), said),
                None => from_words(said),
            });
        }
        let is_failed_call = line.contains(r#" message="stream error" "#) && line.contains(" small=false ");
        let (_, said) = line.split_once(" error.error=").filter(|_| is_failed_call)?;
        Some(from_words(said.trim().trim_matches('"')))
    }
}

/// It passes on what a provider said, but not the status.
fn from_words(said: &str) -> Failure {
    let words = said.to_lowercase().replace(['_', '-'], " ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let kind =
        if mentions_status(said, 429) || says(&["rate limit", "too many requests", "usage limit", "quota"]) {
            FailureKind::RateLimited
        } else if mentions_status(said, 401) || says(&["unauthorized", "authentication", "api key"]) {
            FailureKind::NotLoggedIn
        } else {
            FailureKind::Provider
        };
    Failure::new(kind, said)
}

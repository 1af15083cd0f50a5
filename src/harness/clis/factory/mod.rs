//! Factory's Droid, as one process for each conversation. It speaks a JSON-RPC of its own.

mod driver;
mod input;
mod output;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::config::{Env, Kind};
use crate::harness::description::only_system_prompt;
use crate::harness::json::part;
use crate::harness::shared::{mcp_config, rpc};
use crate::harness::{
    Description, Functions, Images, Install, Launch, Limits, Login, OwnFiles, Probe, ProbeResult, ProbeStep,
    Program, Search, SessionLog, StartContext, Startup, Supports, ToolSet, Transcripts, UsageSource, Version,
    by_hand,
};
use crate::model::{Endpoint, Failure, FailureKind, McpServer, Transport, new_key};
use input::{PLAIN_CHAT_DIR, TURN_EVENTS, request};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("droid"),
    oldest: Some(Version(0, 117, 0)),
    default_env: DEFAULT_ENV,
    probes: &[
        Probe {
            since: Some(TURN_EVENTS),
            ..Probe::command(&["doctor", "--auth", "--json", "--timeout=1000"], read_login)
        },
        Probe::turn(startup, probe_input, read_models),
    ],
    state_dirs: &[".factory"],
    own_files: OWN_FILES,
    by_hand: Some(by_hand::clis::DROID),
    read_at_start: &["auth.json", "auth.v2.file", "settings.json", "mcp.json", "AGENTS.md"],
    transcripts: Transcripts::in_dirs(&["sessions"]),
    session_log: Some(SessionLog {
        pattern: |id| format!("sessions/*/{id}.jsonl"),
        prompt: ("message.role", "user"),
    }),
    fixed_at_start: Some(only_system_prompt),
    supports_before: &[(
        TURN_EVENTS,
        Supports {
            limits: Limits::None,
            usage: UsageSource::Estimated,
            mcp: &[],
            mcp_with_limits: false,
            ..SUPPORTS
        },
    )],
    ..Description::of(
        Kind { variable_prefixes: Some(&["FACTORY", "DROID"]), ..Kind::named("factory") },
        Program::OnPath("droid"),
        startup,
        SUPPORTS,
    )
};

#[rustfmt::skip]
const OWN_FILES: OwnFiles = OwnFiles {
    settings: &[
        "AGENTS.md", "bin/", "commands/", "config.json", "droids/", "hooks/", "hooks.json", "mcp.json", "plugins/",
        "settings.json", "settings.local.json", "skills/",
    ],
    history: &["cache/", "history.json", "logs/", "snapshots/", "temp/"],
    read_in_home: &[".agents/"],
    in_project: &[".factory/"],
    variables: &["DROID_", "FACTORY_"],
    ..OwnFiles::NONE
};

const SUPPORTS: Supports = Supports {
    images: Images::Inline,
    mcp_timeout: false,
    functions: Functions::None,
    web_search: Search::Plain,
    ..Supports::EVERYTHING
};

const ARGS: &[&str] = &["exec", "--input-format=stream-jsonrpc", "--output-format=stream-jsonrpc"];
const DEFAULT_ENV: &[(&str, &str)] =
    &[("FACTORY_DROID_AUTO_UPDATE_ENABLED", "false"), ("FACTORY_DISABLE_SETTINGS_PERSISTENCE", "true")];

/// The user's instruction files and skills, which no setting keeps from the model.
const INSTRUCTION_FILES: [&str; 9] = [
    "AGENTS.md",
    "Agents.md",
    "agents.md",
    "CLAUDE.md",
    "Claude.md",
    "DESIGN.md",
    "Design.md",
    "design.md",
    "skills",
];

fn startup(start: &StartContext<'_>) -> Result<Startup, Failure> {
    let tools = &start.launch.tools;
    let is_expanded = |server: &McpServer| match &server.endpoint {
        Endpoint::Http { headers, .. } | Endpoint::Sse { headers, .. } => {
            headers.values().any(|value| value.contains("${"))
        }
        Endpoint::Stdio { .. } => false,
    };
    if let Some((name, _)) = tools.mcp.iter().find(|(_, server)| is_expanded(server)) {
        let why = format!(
            "the mcp server `{name}` cannot be used: this CLI would take `${{` in a header for a variable"
        );
        return Err(Failure::new(FailureKind::InvalidRequest, why));
    }
    let mut env = Env::new();
    let servers = Vec::from_iter(tools.mcp.iter().map(|(name, server)| {
        mcp_config::list_item(name, server, |values| match server.transport() {
            Transport::Stdio => mcp_config::prevent_expansion(values, &mut env),
            Transport::Http | Transport::Sse => mcp_config::pairs(values, str::to_owned),
        })
    }));
    let driver = driver::Droid::new(start, servers);
    let mut startup = Startup { env, ..Startup::new(ARGS, driver) };
    // This is a flag, since a session's setting is lost on resuming. The list of tools is what limits Droid.
    startup.args.push("--skip-permissions-unsafe".into());
    if start.launch.is_plain_chat {
        startup.cwd = Some(PLAIN_CHAT_DIR.into());
        startup.hidden_files = in_own_dirs(start.launch, &INSTRUCTION_FILES);
        // Droid lists these sub-agents for the model. It installs its own there too, so they are no reason to refuse.
        startup.hidden_if_possible = in_own_dirs(start.launch, &["droids"]);
    } else if let Some(system) = &start.turn.system {
        let file = startup.add_file(start, "system.md", system);
        startup.args.push(format!("--append-system-prompt-file={file}"));
    }
    if *tools != ToolSet::default() {
        let file = startup.add_file(start, "settings.json", process_settings(start.launch));
        startup.set("FACTORY_RUNTIME_SETTINGS_PATH", file);
    }
    Ok(startup)
}

/// The paths at which Droid looks for each of `names` in a plain chat.
fn in_own_dirs(launch: &Launch, names: &[&str]) -> Vec<PathBuf> {
    let home =
        launch.env.get("FACTORY_HOME_OVERRIDE").filter(|home| !home.is_empty()).or(launch.env.get("HOME"));
    let parents = home.map(Path::new).into_iter().chain([Path::new(PLAIN_CHAT_DIR)]);
    let dirs = parents.flat_map(|parent| [".factory", ".agents", ".agent"].map(|name| parent.join(name)));
    dirs.chain([PLAIN_CHAT_DIR.into()]).flat_map(|dir| names.iter().map(move |name| dir.join(name))).collect()
}

fn process_settings(Launch { tools, is_plain_chat, .. }: &Launch) -> Value {
    let mut settings = json!({ "blockOnMcpLoad": true });
    if *is_plain_chat {
        settings["outputStyle"] = "default".into();
    }
    if tools.is_limited() {
        // An entry admits a host, and also any command that contains the entry. The random path prevents the latter.
        let entry = |endpoint: &Endpoint| match endpoint {
            Endpoint::Stdio { command, .. } => command.clone(),
            Endpoint::Http { url, .. } | Endpoint::Sse { url, .. } => format!("{url}/{}", new_key()),
        };
        let allowed =
            Vec::from_iter(tools.mcp.values().map(|server| entry(&server.endpoint)).chain([new_key()]));
        settings["mcpPolicy"] = json!({ "enabled": true, "allowlist": allowed });
        settings["hooksDisabled"] = true.into();
        settings["hooks"]["hooksDisabled"] = true.into();
    }
    settings
}

/// The verdict of `droid doctor` also depends on the network, so only the part about stored credentials is read.
fn read_login(line: &str, result: &mut ProbeResult) -> ProbeStep {
    if line.contains("no stored login found") {
        result.login = Login::Missing;
    }
    if line == "}" || result.login == Login::Missing { ProbeStep::Done } else { ProbeStep::Continue }
}

fn probe_input() -> Vec<Value> {
    vec![request("models", "list_models", json!({}))]
}

/// A model that the user brings a key for works without a Factory login.
fn read_models(line: &str, result: &mut ProbeResult) -> ProbeStep {
    let Some(message) = rpc::parse_response(line) else { return ProbeStep::Continue };
    let has_login = result.login != Login::Missing;
    let models = part::<output::Opened>(message.result).unwrap_or_default().available_models.into_iter();
    let usable = models.filter(|model| !model.disabled && (has_login || model.is_custom));
    result.models = usable.map(|model| model.id).collect();
    if !has_login && !result.models.is_empty() {
        result.login = Login::Present(Some("custom models only".into()));
    }
    ProbeStep::Done
}

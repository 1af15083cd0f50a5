//! Factory's Droid, as one process for each conversation. It speaks a JSON-RPC of its own.

mod driver;
mod output;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::description::its_system_prompt;
use super::json::part;
use super::rpc::{self, Envelope};
use super::shield::Shield;
use super::toolbox::ToolNames;
use super::{
    Counting, Description, Findings, Functions, Images, Install, Launch, Limits, Login, Next, Probe, Program,
    SessionLog, Start, Startup, Supports, Toolbox, Transcripts, Version,
};
use crate::turn::{Endpoint, Failure, FailureKind, McpServer, new_key};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("droid"),
    oldest: Some(Version(0, 117, 0)),
    default_env: DEFAULT_ENV,
    probes: &[
        Probe {
            since: Some(TURNS),
            ..Probe::command(&["doctor", "--auth", "--json", "--timeout=1000"], read_login)
        },
        Probe::turn(startup, probe_input, read_models),
    ],
    state_dirs: &[".factory"],
    read_at_start: &["auth.json", "auth.v2.file", "settings.json", "mcp.json", "AGENTS.md"],
    transcripts: Transcripts::in_dirs(&["sessions"]),
    session_log: Some(SessionLog {
        pattern: |id| format!("sessions/*/{id}.jsonl"),
        prompt: ("/message/role", "user"),
    }),
    fixed_at_start: Some(its_system_prompt),
    supports_before: &[(
        TURNS,
        Supports {
            limits: Limits::None,
            usage: Counting::Estimated,
            mcp: &[],
            mcp_with_limits: false,
            ..SUPPORTS
        },
    )],
    ..Description::of(Program::OnPath("droid"), startup, SUPPORTS)
};

/// The first version that is known to tell when a turn ends, to take a prompt as blocks, and to heed a list of tools.
const TURNS: Version = Version(0, 215, 0);

const SUPPORTS: Supports = Supports {
    images: Images::Inline,
    mcp_timeout: false,
    functions: Functions::None,
    ..Supports::EVERYTHING
};

const ARGS: &[&str] = &["exec", "--input-format=stream-jsonrpc", "--output-format=stream-jsonrpc"];
const DEFAULT_ENV: &[(&str, &str)] =
    &[("FACTORY_DROID_AUTO_UPDATE_ENABLED", "false"), ("FACTORY_DISABLE_SETTINGS_PERSISTENCE", "true")];

const TOOLS: ToolNames = ToolNames {
    read: &["Read", "LS", "Grep", "Glob"],
    shell: &["Execute"],
    edit: &["Edit", "Create", "ApplyPatch", "MultiEdit"],
    web: &["WebSearch", "FetchUrl"],
};

/// Tools that wait for a person, or start a turn that no client asked for.
const UNATTENDED: [&str; 3] = ["AskUser", "ExitSpecMode", "Loop"];

/// It tells the model of its directory and lists it, whatever its prompt.
const PLAIN_CHAT_DIR: &str = "/";

/// No setting keeps these from the model.
const OWN_FILES: [&str; 9] = [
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

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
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
    let mut shield = Shield::default();
    let servers = Vec::from_iter(tools.mcp.iter().map(|(name, server)| match &server.endpoint {
        Endpoint::Stdio { command, args, env } => {
            json!({ "name": name, "command": command, "args": args, "env": shield.cover(env) })
        }
        Endpoint::Http { url, headers } | Endpoint::Sse { url, headers } => {
            let pair = |(name, value)| json!({ "name": name, "value": value });
            let headers = Vec::from_iter(headers.iter().map(pair));
            json!({ "type": server.transport(), "name": name, "url": url, "headers": headers })
        }
    }));
    let driver = driver::Droid::new(start, servers);
    let mut startup = Startup { env: shield.env, ..Startup::new(ARGS, driver) };
    // As a setting of the session it would be lost on resuming. What limits it is the list of tools.
    startup.args.push("--skip-permissions-unsafe".into());
    if start.launch.is_plain_chat {
        startup.cwd = Some(PLAIN_CHAT_DIR.into());
        startup.hidden_files = in_own_dirs(start.launch, &OWN_FILES);
        // It lists these sub-agents for the model. It also puts its own there, so they are no reason to refuse a turn.
        startup.hidden_if_possible = in_own_dirs(start.launch, &["droids"]);
    } else if let Some(system) = &start.turn.system {
        let file = startup.add_file(start, "system.md", system);
        startup.args.push(format!("--append-system-prompt-file={file}"));
    }
    if *tools != Toolbox::default() {
        let file = startup.add_file(start, "settings.json", process_settings(start.launch));
        startup.set("FACTORY_RUNTIME_SETTINGS_PATH", file);
    }
    Ok(startup)
}

/// Each of `names`, wherever it looks for such files in a plain chat.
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
        // An entry admits a host, and any command that holds it as a substring; the random path prevents that.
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

/// A session remembers these, so they are always sent. An empty `restrictToolIds` means every tool.
fn tool_settings(tools: &Toolbox) -> Value {
    let only = tools.allow_list(&TOOLS).map(|allowed| {
        let servers = tools.mcp.keys().map(|name| format!("MCP:{name}"));
        Vec::from_iter(allowed.into_iter().chain(["nothing"]).map(String::from).chain(servers))
    });
    json!({ "restrictToolIds": only.unwrap_or_default(), "disabledToolIds": UNATTENDED })
}

fn request(id: impl ToString, method: &str, params: Value) -> Value {
    in_envelope("request", rpc::request(id.to_string(), &format!("droid.{method}"), params))
}

fn in_envelope(kind: &str, mut message: Value) -> Value {
    (message["type"], message["factoryApiVersion"]) = (kind.into(), "1.0.0".into());
    message
}

/// Its verdict also depends on the network, so only the part about stored credentials is read.
fn read_login(line: &str, findings: &mut Findings) -> Next {
    if line.contains("no stored login found") {
        findings.login = Login::Missing;
    }
    if line == "}" || findings.login == Login::Missing { Next::Enough } else { Next::More }
}

fn probe_input() -> Vec<Value> {
    vec![request("models", "list_models", json!({}))]
}

/// A model that the user brings a key for works without a Factory login.
fn read_models(line: &str, findings: &mut Findings) -> Next {
    let Ok(message @ Envelope { method: None, .. }) = serde_json::from_str(line) else { return Next::More };
    let has_login = findings.login != Login::Missing;
    let models = part::<output::Opened>(message.result).unwrap_or_default().available_models.into_iter();
    let usable = models.filter(|model| !model.disabled && (has_login || model.is_custom));
    findings.models = usable.map(|model| model.id).collect();
    if !has_login && !findings.models.is_empty() {
        findings.login = Login::Present(Some("custom models only".into()));
    }
    Next::Enough
}

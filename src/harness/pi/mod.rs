//! pi, as one `--mode rpc` process for each conversation.

mod driver;
mod output;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

use super::description::its_system_prompt;
use super::functions::declare;
use super::json::part;
use super::toolbox::ToolNames;
use super::{
    Description, Findings, Images, Install, Login, Next, Probe, Program, ProjectCode, SessionLog, Start,
    Startup, Supports, Transcripts, Version, prompt,
};
use crate::config::Env;
use crate::turn::{Endpoint, Failure, McpServer, Transport, Turn};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@earendil-works/pi-coding-agent"),
    oldest: Some(Version(0, 75, 4)),
    probes: &[Probe::turn(startup, probe_input, read_probe)],
    account_variable: Some("PI_CODING_AGENT_DIR"),
    state_dirs: &[".pi/agent"],
    read_at_start: &[
        "auth.json",
        "models.json",
        "settings.json",
        "mcp.json",
        "AGENTS.md",
        "CLAUDE.md",
        "SYSTEM.md",
        "APPEND_SYSTEM.md",
    ],
    transcripts: Transcripts::in_dirs(&["sessions"]),
    session_log: Some(SessionLog {
        pattern: |id| format!("sessions/*/*_{id}.jsonl"),
        prompt: ("/message/role", "user"),
    }),
    fixed_at_start: Some(|launch, turn| Turn {
        model: turn.model.clone(),
        effort: turn.effort,
        ..its_system_prompt(launch, turn)
    }),
    project_code: |launch| if launch.is_before(since::PROJECT_TRUST) { PROJECT_SETTINGS } else { &[] },
    supports_before: &[(
        since::LENT_SERVERS,
        Supports { mcp: &[], mcp_timeout: false, mcp_with_limits: false, ..SUPPORTS },
    )],
    ..Description::of(Program::OnPath("pi"), startup, SUPPORTS)
};

/// The first version with each.
mod since {
    use super::Version;

    pub const CHOSEN_SESSION_IDS: Version = Version(0, 76, 0);
    pub const PROJECT_TRUST: Version = Version(0, 79, 0);
    pub const AGENT_SETTLED: Version = Version(0, 80, 4);
    pub const MAX_EFFORT: Version = Version(0, 80, 6);
    pub const LENT_SERVERS: Version = Version(1, 3, 0);
    pub const REMEMBERED_TOOLS: Version = Version(1, 3, 0);
}

/// They can name packages to install, and the program to install them with.
const PROJECT_SETTINGS: &[ProjectCode] = &[ProjectCode { path: ".pi/settings.json", if_it_holds: None }];

const SUPPORTS: Supports =
    Supports { images: Images::Inline, mcp: &[Transport::Stdio, Transport::Http], ..Supports::EVERYTHING };

const TOOLS: ToolNames =
    ToolNames { read: &["read", "grep", "find", "ls"], shell: &["bash"], edit: &["edit", "write"], web: &[] };

/// The title of the dialog by which `functions.js` asks for a result.
const CALL_DIALOG: &str = "cli-bridge: call";

const PLAIN_CHAT_ARGS: [&str; 3] = ["--no-context-files", "--no-skills", "--no-prompt-templates"];

const EFFORTS: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
    let Start { launch, resume, turn, .. } = *start;
    let mut startup = Startup::new(&["--mode", "rpc"], driver::Pi::new(start));
    startup.args.extend(launch.is_one_off.then(|| "--no-session".into()));
    let session_option =
        if launch.is_before(since::CHOSEN_SESSION_IDS) { "--session" } else { "--session-id" };
    let mut options = Vec::from_iter(resume.map(|id| (session_option, id.to_owned())));
    let efforts = &EFFORTS[..EFFORTS.len() - usize::from(launch.is_before(since::MAX_EFFORT))];
    options.extend(turn.model.clone().map(|model| ("--model", model)));
    options.extend(turn.effort.and_then(|effort| Some(("--thinking", effort.nearest(efforts)?.into()))));
    if launch.is_plain_chat {
        startup.args.extend(PLAIN_CHAT_ARGS.map(String::from));
    }
    let system = if launch.is_plain_chat { Some(prompt::plain_system(turn)) } else { turn.system.as_deref() };
    if let Some(system) = system {
        let (system, is_whole) = (json!(system), launch.is_plain_chat);
        let extension =
            format!("const system = {system}, isWhole = {is_whole};\n{}", include_str!("system.js"));
        options.push(("--extension", startup.add_file(start, "system.js", extension)));
    }
    if !launch.tools.mcp.is_empty() {
        let servers =
            Map::from_iter(launch.tools.mcp.iter().map(|(name, server)| (name.clone(), mcp_server(server))));
        let extension = format!(
            "const servers = {}, isLimited = {};\n{}",
            Value::from(servers),
            launch.tools.is_limited(),
            include_str!("mcp.js")
        );
        options.push(("--extension", startup.add_file(start, "mcp.js", extension)));
    }
    let functions = &launch.tools.functions;
    if !functions.is_empty() {
        // Parsed, since as a literal a key such as `__proto__` would be more than text.
        let list = Value::from(declare(functions, ""));
        let extension = format!(
            "const DIALOG = {CALL_DIALOG:?}, functions = JSON.parse({list});\n{}",
            include_str!("functions.js")
        );
        options.push(("--extension", startup.add_file(start, "functions.js", extension)));
    }
    let functions = Vec::from_iter(functions.iter().map(|function| function.name.as_str()));
    match launch.tools.allow_list(&TOOLS) {
        Some(allowed) => {
            startup.args.push("--no-extensions".into());
            startup.args.extend((!launch.is_before(since::PROJECT_TRUST)).then(|| "--no-approve".into()));
            options.push(("--tools", [&allowed[..], &["mcp__*"], &functions].concat().join(",")));
        }
        None if launch.is_before(since::REMEMBERED_TOOLS) => {}
        // A session remembers its tools, and an earlier turn may have had fewer.
        None => options.push((
            "--tools",
            format!("+{}", [&["read", "bash", "edit", "write"], &functions[..]].concat().join(",+")),
        )),
    }
    startup.args.extend(options.into_iter().flat_map(|(option, value)| [option.into(), value]));
    Ok(startup)
}

fn mcp_server(server: &McpServer) -> Value {
    // It expands `$NAME`, and runs a value that starts with `!` as a command.
    let escape = |value: &String| {
        format!("{}{}", if value.starts_with('!') { "$" } else { "" }, value.replace('$', "$$"))
    };
    let literal =
        |values: &Env| Env::from_iter(values.iter().map(|(name, value)| (name.clone(), escape(value))));
    let mut entry = match &server.endpoint {
        Endpoint::Stdio { command, args, env } => {
            json!({ "command": command, "args": args, "env": literal(env) })
        }
        Endpoint::Http { url, headers } | Endpoint::Sse { url, headers } => {
            json!({ "url": url, "headers": literal(headers) })
        }
    };
    entry["exposure"] = "direct".into();
    entry["timeout"] = server.timeout_or_default().as_secs_f64().into();
    entry
}

fn probe_input() -> Vec<Value> {
    vec![json!({ "type": "get_available_models" })]
}

/// It lists only the models that it has a key for.
fn read_probe(line: &str, findings: &mut Findings) -> Next {
    let Ok(response @ output::Line { kind: "response", .. }) = serde_json::from_str(line) else {
        return Next::More;
    };
    if let Some(output::Available { models }) = part(response.data) {
        findings.login = if models.is_empty() { Login::Missing } else { Login::Present(None) };
        findings.models = models.iter().map(|model| format!("{}/{}", model.provider, model.id)).collect();
    }
    Next::Enough
}

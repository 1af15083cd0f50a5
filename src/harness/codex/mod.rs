//! Codex, as one `app-server` process for each conversation.

mod driver;
mod functions;
mod output;
mod plain_chat;
mod rules;
#[cfg(test)]
mod tests;
mod thread;
mod turn;

use serde::Deserialize;
use serde_json::{Value, json};

use super::json::part;
use super::rpc::{self, Envelope};
use super::{
    Description, Findings, Functions, Images, Install, Limits, Login, Next, Probe, Program, SessionLog,
    Start, Startup, Supports, Transcripts, Version,
};
use crate::turn::{Failure, Transport};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@openai/codex"),
    oldest: Some(Version(0, 133, 0)),
    probes: &[Probe::turn(startup, probe_input, read_probe)],
    login_args: "login",
    account_variable: Some("CODEX_HOME"),
    state_dirs: &[".codex"],
    read_at_start: &["auth.json", "config.toml", "AGENTS.md", "AGENTS.override.md"],
    transcripts: Transcripts {
        delete_args: &["delete", "--force"],
        delete_since: Some(Version(0, 140, 0)),
        ..Transcripts::in_dirs(&["sessions", "shell_snapshots", "thread-writer-locks"])
    },
    session_log: Some(SessionLog {
        pattern: |id| format!("sessions/*/*/*/rollout-*-{id}.jsonl"),
        prompt: ("/payload/role", "user"),
    }),
    supports_before: &[(since::RESPONSE_ENDS, Supports { functions: Functions::OneByOne, ..SUPPORTS })],
    resumes_elsewhere: true,
    hides_retry_waits: true,
    // It passes every schema on as a strict one, and its provider refuses those that are not.
    takes_format: |format| format.is_strict,
    ..Description::of(Program::OnPath("codex"), startup, SUPPORTS)
};

/// The first version with each. An older one refuses to open a thread with most of these settings.
mod since {
    use super::Version;

    pub const FIRM_SANDBOX: Version = Version(0, 136, 0);
    pub const EXCLUDED_NAMESPACES: Version = Version(0, 138, 0);
    pub const NESTED_TOOLS: Version = Version(0, 141, 0);
    pub const DIRECT_NAMESPACES: Version = Version(0, 142, 0);
    pub const AGENTS_SWITCH: Version = Version(0, 145, 0);
    /// It tells where each reply of the model ends.
    pub const RESPONSE_ENDS: Version = Version(0, 145, 0);
    pub const IMAGE_TOOL_SWITCH: Version = Version(0, 147, 0);
}

const SUPPORTS: Supports = Supports {
    limits: Limits::ByLevel,
    images: Images::Inline,
    mcp: &[Transport::Stdio, Transport::Http],
    ..Supports::EVERYTHING
};

const ARGS: &[&str] = &["app-server"];

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
    let hidden_files =
        if start.launch.is_plain_chat { plain_chat::files_to_hide(start.launch) } else { Vec::new() };
    Ok(Startup { hidden_files, ..Startup::new(ARGS, driver::Codex::new(start)) })
}

fn initialize_params() -> Value {
    json!({ "clientInfo": rpc::client_info(), "capabilities": { "experimentalApi": true } })
}

fn probe_input() -> Vec<Value> {
    vec![rpc::request("initialize", "initialize", initialize_params())]
}

/// `codex login status` would call a working custom provider logged out.
fn read_probe(line: &str, findings: &mut Findings) -> Next {
    #[derive(Deserialize)]
    struct Models {
        data: Vec<Model>,
    }

    #[derive(Deserialize)]
    struct Model {
        id: String,
    }

    let Ok(message @ Envelope { method: None, .. }) = serde_json::from_str(line) else { return Next::More };
    match part(message.id) {
        Some("initialize") => Next::Send(rpc::request("account", "account/read", json!({}))),
        Some("account") => {
            findings.login = part(message.result).map_or(Login::Unknown, output::Account::login);
            Next::Send(rpc::request("models", "model/list", json!({})))
        }
        _ => {
            let models = part::<Models>(message.result).into_iter().flat_map(|models| models.data);
            findings.models = models.map(|model| model.id).collect();
            Next::Enough
        }
    }
}

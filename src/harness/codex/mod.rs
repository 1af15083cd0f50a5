//! Codex, as one `app-server` process for each conversation.

mod driver;
mod functions;
mod output;
#[cfg(test)]
mod tests;
mod thread;

use serde::Deserialize;
use serde_json::{Value, json};

use super::json::part;
use super::rpc::{self, Envelope};
use super::{
    Description, Findings, Images, Install, Limits, Login, Next, Probe, Program, Start, Startup, Supports,
    Transcripts, Version,
};
use crate::turn::{Failure, Transport};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@openai/codex"),
    oldest: Some(Version(0, 133, 0)),
    probes: &[Probe::turn(startup, probe_input, read_probe)],
    login_args: "login",
    account_variable: Some("CODEX_HOME"),
    state_dirs: &[".codex"],
    read_at_start: &["auth.json", "config.toml"],
    transcripts: Transcripts {
        delete_args: &["delete", "--force"],
        ..Transcripts::in_dirs(&["shell_snapshots", "thread-writer-locks"])
    },
    resumes_elsewhere: true,
    // It passes every schema on as a strict one, and its provider refuses those that are not.
    takes_format: |format| format.is_strict,
    ..Description::of(Program::OnPath("codex"), startup, SUPPORTS)
};

const SUPPORTS: Supports = Supports {
    limits: Limits::ByLevel,
    images: Images::Inline,
    mcp: &[Transport::Stdio, Transport::Http],
    ..Supports::EVERYTHING
};

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
    Ok(Startup::new(&["app-server"], driver::Codex::new(start)))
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

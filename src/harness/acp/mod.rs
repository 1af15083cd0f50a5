//! The Agent Client Protocol: JSON-RPC 2.0, one object a line, one session a process.

mod driver;
pub(super) mod gemini;
pub(super) mod kimi;
pub(super) mod opencode;
mod output;
mod session;
#[cfg(test)]
mod tests;
mod tools;

use std::path::PathBuf;

use serde_json::{Value, json};

use super::description::its_system_prompt;
use super::json::part;
use super::probe::Next;
use super::rpc::{self, Envelope, RpcError};
use super::{
    Description, Findings, Functions, Images, Launch, Limits, Login, Program, SessionFile, Startup, Step,
    Supports, prompt,
};
use crate::turn::{Failure, FailureKind, Part, Role, Timestamp, Transport, Turn, Usage};
use driver::Acp;

/// What it turns out to lack is refused once it has said so.
pub const ANY_AGENT: Description = Description::of(
    Program::Configured,
    |start| Ok(Startup::new(&[], Acp::new(start, AnyAgent))),
    Supports {
        limits: Limits::ByRefusal,
        mcp_timeout: false,
        mcp_with_limits: false,
        functions: Functions::None,
        ..SUPPORTS
    },
);

pub const ECHO: Description = Description {
    models: &["fast", "slow"],
    diagnostic_note: Some("a diagnostic that repeats the last user message; it needs no account"),
    ..Description::of(
        Program::BuiltIn("echo-agent"),
        |start| Ok(Startup::new(&[], Acp::new(start, Echo))),
        Supports {
            token_stream: true,
            limits: Limits::ByTool,
            images: Images::InlineAndByUrl,
            ..Supports::TEXT_ALONE
        },
    )
};

const SUPPORTS: Supports =
    Supports { images: Images::Inline, functions: Functions::ByRelay, ..Supports::EVERYTHING };

/// Where one agent departs from the protocol, or fills a gap in it.
trait Quirks {
    /// ACP has no place for a system prompt, so as a rule it leads the text when it is new.
    fn prompt(&self, turn: &Turn) -> Vec<Part> {
        prompt::without_commands(match self.got_system_prompt_at_start() {
            true => prompt::flatten(None, &turn.messages),
            false => prompt::with_new_system(turn),
        })
    }

    fn got_system_prompt_at_start(&self) -> bool {
        false
    }

    /// What to send so that an MCP server gets this value of a variable or header.
    fn escape(&self, value: &str, _: Transport) -> String {
        value.to_owned()
    }

    /// A step to take while the session is closed. A new session is then closed and resumed for it.
    fn before_resuming(&self, _session: &str) -> Option<Step> {
        None
    }

    /// For an agent that exited with these words before its first prompt: the arguments to start it again with.
    fn second_start(&self, _last_words: &str) -> Option<&'static [&'static str]> {
        None
    }

    /// For an agent that can answer a prompt before it has sent all of its output: a request that takes it about
    /// as long as sending one more piece.
    fn barrier(&self) -> Option<&'static str> {
        None
    }

    /// Whether it drops a prompt that got no answer by itself, so that there is nothing to take back.
    fn forgets_unanswered_prompts(&self) -> bool {
        false
    }

    fn required_mode(&self) -> Option<&'static str> {
        None
    }

    fn failure(&self, error: RpcError<'_>) -> Failure {
        output::failure(error)
    }

    /// For a thought that is no thought of the model's.
    fn retry_notice(&self, _thought: &str) -> Option<Failure> {
        None
    }

    /// Whether a line that is no JSON asks a person to log in.
    fn is_login_prompt(&self, _line: &str) -> bool {
        false
    }

    fn logged_retry(&self, _line: &str) -> Option<Failure> {
        None
    }

    /// For an agent that answers a failed turn as a finished one that used no tokens: why a call was given up.
    fn logged_failure(&self, _line: &str) -> Option<Failure> {
        None
    }

    /// A prompt that the agent answers itself, with a line for each MCP server that may say `pending`.
    fn server_status_command(&self) -> Option<&'static str> {
        None
    }

    /// An MCP server's name and why it did not start, from a line of that answer or of the log.
    fn dead_server<'a>(&self, _line: &'a str) -> Option<(&'a str, &'a str)> {
        None
    }

    /// Where the agent writes how a turn really ended.
    fn record(&self, _session: &str) -> Option<SessionFile> {
        None
    }

    /// `None` until the end of the turn that `began` then is in that file.
    fn read_record(&self, _tail: &[u8], _began: Timestamp) -> Option<Result<Option<Usage>, Failure>> {
        None
    }
}

struct AnyAgent;

impl Quirks for AnyAgent {}

struct Echo;

impl Quirks for Echo {
    fn prompt(&self, turn: &Turn) -> Vec<Part> {
        let last = turn.messages.iter().rfind(|message| message.role == Role::User);
        Vec::from_iter(last.map(|message| Part::Text(message.to_text())))
    }
}

/// For an agent that takes a plain chat's settings only from a project. The scratch directory itself would pass them on
/// to an agent's turn in the same session. This one repeats its name, by which the CLI's transcripts are found.
fn plain_chat_dir(launch: &Launch) -> PathBuf {
    launch.cwd.join(format!(".chat-{}", launch.cwd.file_name().unwrap_or_default().to_string_lossy()))
}

/// For [`Description::fixed_at_start`].
fn a_plain_chats_system_prompt(launch: &Launch, turn: &Turn) -> Turn {
    if launch.is_plain_chat { its_system_prompt(launch, turn) } else { Turn::default() }
}

fn initialize_params() -> Value {
    json!({ "protocolVersion": 1, "clientCapabilities": {}, "clientInfo": rpc::client_info() })
}

fn probe_input() -> Vec<Value> {
    vec![rpc::request("initialize", "initialize", initialize_params())]
}

/// Opens a session for its login and models, and deletes it if the agent can.
fn read_probe(line: &str, findings: &mut Findings) -> Next {
    let Ok(message @ Envelope { method: None, .. }) = serde_json::from_str(line) else { return Next::More };
    match (part(message.id), message.response()) {
        (Some("initialize"), Ok(_)) => {
            Next::Send(rpc::request("new", "session/new", json!({ "cwd": findings.dir, "mcpServers": [] })))
        }
        (Some("new"), Ok(result)) => {
            let opened = part::<output::Opened>(result).unwrap_or_default();
            let delete = rpc::request("delete", "session/delete", json!({ "sessionId": opened.session_id }));
            (findings.login, findings.models) = (Login::Present(None), opened.models());
            Next::Send(delete)
        }
        (Some("new"), Err(error)) => {
            if output::failure(error).kind == FailureKind::NotLoggedIn {
                findings.login = Login::Missing;
            }
            Next::Enough
        }
        _ => Next::Enough,
    }
}

//! The daemon's replies. Client and daemon may differ in version, so these types have only the fields that are shown.

use std::io;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::exit::Exit;
use crate::cli::output;
use crate::model::{Question, Status, Timestamp};

pub struct Reply<T> {
    pub body: T,
    /// The whole reply, for `--json`.
    pub json: Value,
}

#[derive(Deserialize)]
pub struct Deletion {
    pub deleted: usize,
}

#[derive(Deserialize)]
pub struct List<T> {
    pub data: Vec<T>,
    #[serde(default)]
    pub has_more: bool,
    pub last_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    pub harness: String,
    pub model: String,
    pub alias: Option<String>,
    pub session_id: Option<String>,
    pub status: Status,
    pub state: String,
    pub queued: bool,
    pub error: Option<Error>,
    pub usage: Option<Usage>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// `approval`, `question` or `limit`.
    waiting_for: Option<String>,
    pub resumes_at: Option<Timestamp>,
    pub limit_message: Option<String>,
    /// Only its start.
    pub prompt: Option<String>,
    pub cwd: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub external_id: String,
    pub harness: String,
    pub turns: u64,
    pub last_used_at: Timestamp,
    pub cwd: Option<String>,
}

/// An approval, or a set of questions.
#[derive(Deserialize)]
pub struct Interaction {
    pub id: String,
    pub run_id: String,
    pub session_id: Option<String>,
    pub kind: String,
    pub status: String,
    pub tool: Option<String>,
    pub scope: Option<String>,
    pub summary: Option<String>,
    #[serde(default)]
    pub input: Value,
    pub questions: Vec<Question>,
    pub message: Option<String>,
    pub answers: Option<Value>,
    pub created_at: Timestamp,
}

#[derive(Deserialize)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub cost: Option<f64>,
    #[serde(default)]
    pub estimated: bool,
}

#[derive(Deserialize)]
pub struct Envelope {
    pub error: Error,
}

/// An error of the bridge or of a provider.
#[derive(Deserialize)]
pub struct Error {
    pub message: String,
    #[serde(default)]
    pub code: Value,
}

/// A run's `/result`, whether it succeeded or not.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum RunResult {
    Done { choices: (Choice,) },
    Failed { error: Partial },
}

#[derive(Deserialize)]
pub struct Choice {
    message: Content,
}

#[derive(Default, Deserialize)]
pub struct Content {
    pub content: Option<String>,
}

#[derive(Deserialize)]
pub struct Partial {
    partial_content: Option<String>,
    #[serde(default)]
    agent_acted: bool,
}

impl<T> Reply<T> {
    pub fn print(&self, as_json: bool, for_people: impl FnOnce(&T) -> io::Result<()>) -> io::Result<()> {
        if as_json { output::json(&self.json) } else { for_people(&self.body) }
    }
}

impl Run {
    pub fn status_label(&self) -> &str {
        match self.status {
            Status::Running if matches!(&*self.state, "cancelling" | "waiting") => &self.state,
            Status::Running if self.queued => "queued",
            status => status.into_str(),
        }
    }

    pub fn is_parked(&self) -> bool {
        self.waiting_for.as_deref() == Some("limit")
    }

    /// Goes on a sentence that begins "the run".
    pub fn waiting_reason(&self) -> Option<String> {
        Some(match (self.waiting_for.as_deref()?, self.resumes_at) {
            ("limit", Some(at)) => format!("waits out a limit until {}", output::coming(at)),
            ("approval", _) => "waits for an approval".into(),
            ("question", _) => "waits for an answer".into(),
            (other, _) => format!("waits for a {other}"),
        })
    }
}

impl Interaction {
    /// The command, path or URL, or else the first question.
    pub fn headline(&self) -> &str {
        self.summary.as_deref().or(self.questions.first().map(|it| &*it.question)).unwrap_or_default()
    }
}

impl RunResult {
    pub fn failed_before_acting(&self) -> bool {
        matches!(self, Self::Failed { error } if !error.agent_acted)
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Done { choices: (choice,) } => choice.message.content.as_deref(),
            Self::Failed { error } => error.partial_content.as_deref(),
        }
        .unwrap_or_default()
    }
}

impl Error {
    pub fn into_error(self, status: Option<StatusCode>) -> anyhow::Error {
        let exit = match (self.code.as_str(), status.map(|status| status.as_u16())) {
            (Some("run_interrupted"), _) => Exit::Interrupted,
            (Some("run_cancelled"), _) => Exit::Cancelled,
            (Some("timeout"), _) => Exit::TimedOut,
            (Some("admission_rejected" | "executor_saturated"), _) => Exit::Unavailable,
            (Some("rate_limit_error"), _) | (_, Some(429)) => Exit::RateLimited,
            (Some("invalid_request_error" | "not_found_error"), _) | (_, Some(400..500)) => Exit::Refused,
            _ => Exit::Failed,
        };
        exit.with(self.message)
    }
}

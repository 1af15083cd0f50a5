//! The lines Claude Code prints, as far as the bridge reads them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::harness::json::{Text, text_of};
use crate::model::{Event, Failure, FailureKind, Finish, Timestamp, Usage};

/// Any line. Which fields it has depends on `kind`.
#[derive(Deserialize)]
pub struct Line<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub subtype: Option<&'a str>,
    pub session_id: Option<String>,
    /// Set on the lines of a sub-agent.
    pub parent_tool_use_id: Option<String>,
    pub command_uuid: Option<String>,
    /// On `init`: the names of the model's tools.
    #[serde(borrow)]
    pub tools: Option<&'a RawValue>,
    /// Set on the end of a message whose stream broke.
    pub abandoned_blocks: Option<&'a RawValue>,
    pub state: Option<&'a RawValue>,
    pub event: Option<&'a RawValue>,
    pub message: Option<&'a RawValue>,
    /// Set on an `assistant` line that is an error of the CLI's, and not the model's text.
    pub error: Option<&'a RawValue>,
    pub request_id: Option<&'a RawValue>,
    pub request: Option<&'a RawValue>,
    pub response: Option<&'a RawValue>,
    pub rate_limit_info: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct StreamEvent<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(default)]
    pub index: u64,
    pub delta: Option<Delta>,
    #[serde(borrow)]
    pub message: Option<&'a RawValue>,
    pub usage: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct AbandonedBlocks {
    #[serde(default)]
    pub from_block_index: u64,
}

#[derive(Deserialize)]
pub struct Delta {
    pub text: Option<Text>,
    pub thinking: Option<Text>,
}

#[derive(Deserialize)]
pub struct Message<'a> {
    pub id: Option<String>,
    pub model: Option<String>,
    #[serde(borrow)]
    pub content: Vec<Block<'a>>,
}

#[derive(Deserialize)]
pub struct Block<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub text: Option<Text>,
    pub thinking: Option<Text>,
    #[serde(default, alias = "tool_use_id")]
    pub id: String,
    #[serde(default)]
    pub name: String,
    pub input: Option<Box<RawValue>>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    pub is_error: Option<bool>,
}

impl Block<'_> {
    pub fn tool_event(&self) -> Option<Event> {
        let id = self.id.clone();
        match self.kind {
            "tool_use" => Some(Event::ToolUse { id, name: self.name.clone(), input: self.input.clone() }),
            "tool_result" => {
                Some(Event::tool_result(id, text_of(self.content), self.is_error.unwrap_or_default()))
            }
            _ => None,
        }
    }
}

#[derive(Deserialize)]
pub struct ControlRequest<'a> {
    pub subtype: &'a str,
    #[serde(borrow)]
    pub input: Option<&'a RawValue>,
    #[serde(default)]
    pub tool_name: String,
    /// An MCP message for the bridge's function server.
    pub message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct ControlResponse {
    pub request_id: String,
    pub error: Option<Text>,
    #[serde(default)]
    pub response: ControlResult,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ControlResult {
    /// Why MCP servers did not start, by name.
    pub errors: BTreeMap<String, Text>,
    /// Why a rewind did not happen.
    pub reason: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    status: String,
    resets_at: Option<i64>,
}

impl RateLimit {
    pub fn lifts_at(&self) -> Option<Timestamp> {
        self.resets_at.filter(|_| self.status == "rejected").map(|seconds| seconds.saturating_mul(1000))
    }
}

/// The `result` line, which ends a turn.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TurnResult {
    pub structured_output: Option<Box<RawValue>>,
    /// The only reliable sign of failure: a failed turn can have the subtype `success`.
    pub is_error: bool,
    api_error_status: Option<u16>,
    stop_reason: Option<String>,
    result: Option<Text>,
    errors: Vec<Text>,
    startup_failure_reason: Option<String>,
    /// This turn's usage, unlike `total_cost_usd` and `modelUsage`.
    usage: Option<Tokens>,
    model_usage_since_last_result: Option<BTreeMap<String, ModelUsage>>,
    /// The cost of the whole session.
    pub total_cost_usd: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tokens {
    pub input_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub output_tokens: u64,
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        let uncached = self.input_tokens.saturating_add(self.cache_creation_input_tokens);
        Usage::of_call(uncached, self.cache_read_input_tokens, self.output_tokens)
    }
}

#[derive(Deserialize)]
struct ModelUsage {
    #[serde(rename = "costUSD")]
    cost_usd: Option<f64>,
}

pub fn failure_kind(error_code: Option<&str>, status: Option<u16>) -> FailureKind {
    match (error_code, status) {
        (Some("authentication_failed"), _) | (_, Some(401)) => FailureKind::NotLoggedIn,
        (Some("rate_limit"), _) | (_, Some(429)) => FailureKind::RateLimited,
        (Some("model_not_found"), _) => FailureKind::UnknownModel,
        _ => FailureKind::Provider,
    }
}

impl TurnResult {
    pub fn is_lost_session(&self) -> bool {
        const ERRORS: [&str; 2] =
            ["No conversation found with session ID", "No message found with message.uuid"];
        self.startup_failure_reason.as_ref().is_some_and(|reason| reason.starts_with("resume_"))
            || self.errors.iter().any(|error| ERRORS.iter().any(|start| error.0.starts_with(start)))
    }

    pub fn finish(&self) -> Finish {
        match self.stop_reason.as_deref() {
            Some("max_tokens") => Finish::Length,
            Some("refusal") => Finish::Refusal,
            _ => Finish::Stop,
        }
    }

    /// An older CLI reports only the session's cost, so `cost_before` is that total before this turn, if known.
    pub fn usage(&self, cost_before: Option<f64>) -> Option<Usage> {
        let cost_usd = match &self.model_usage_since_last_result {
            Some(models) => models.values().filter_map(|model| model.cost_usd).reduce(|sum, cost| sum + cost),
            None => self.total_cost_usd.zip(cost_before).map(|(total, before)| (total - before).max(0.0)),
        };
        let cost_usd = cost_usd.filter(|sum| sum.is_finite());
        Some(Usage { cost_usd, ..self.usage.as_ref()?.usage() })
    }

    /// `error_code` is the `error` of the turn's last `assistant` line.
    pub fn failure(self, error_code: Option<&str>, limit_resets_at: Option<Timestamp>) -> Failure {
        let reasons: Vec<String> = self.result.into_iter().chain(self.errors).map(|text| text.0).collect();
        let message = if reasons.is_empty() {
            "the turn failed, with no reason given".into()
        } else {
            reasons.join("; ")
        };
        // The claudish proxy turns a provider's 401 into a 400.
        let is_refused_upstream = message.replace(' ', "").contains(r#""upstream_status":401"#);
        let kind =
            failure_kind(error_code, if is_refused_upstream { Some(401) } else { self.api_error_status });
        Failure {
            retry_at: limit_resets_at.filter(|_| kind == FailureKind::RateLimited),
            ..Failure::new(kind, message)
        }
    }
}

//! The lines Claude Code prints, as far as the bridge reads them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::harness::json::{Text, text_of};
use crate::harness::shared::errors::failure_of_status;
use crate::model::{Cause, Event, Failure, FailureKind, Finish, Timestamp, Usage};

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
    pub uuid: Option<String>,
    /// On an `assistant` line: the uuids of the earlier lines that it replaces.
    pub supersedes: Option<Vec<String>>,
    /// On a `user` line that asks the model again: the uuids of the lines that the CLI has dropped.
    pub retracted_message_uuids: Option<Vec<String>>,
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
    pub stop_reason: Option<String>,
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
    terminal_reason: Option<String>,
    /// This turn's usage, unlike `total_cost_usd` and `modelUsage`.
    usage: Option<Tokens>,
    model_usage_since_last_result: Option<BTreeMap<String, ModelUsage>>,
    /// The cost of the whole session.
    pub total_cost_usd: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tokens {
    // In a `message_delta`, any count of the input may be null.
    #[serde(deserialize_with = "zero_if_null")]
    pub input_tokens: u64,
    #[serde(deserialize_with = "zero_if_null")]
    pub cache_creation_input_tokens: u64,
    #[serde(deserialize_with = "zero_if_null")]
    pub cache_read_input_tokens: u64,
    pub output_tokens: u64,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}

fn zero_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        let uncached = self.input_tokens.saturating_add(self.cache_creation_input_tokens);
        let thinking = self.output_tokens_details.as_ref().and_then(|details| details.thinking_tokens);
        Usage::of_call(uncached, self.cache_read_input_tokens, self.output_tokens)
            .with_cache_writes(self.cache_creation_input_tokens)
            .with_reasoning(thinking.unwrap_or_default())
    }

    /// A message's usage, from these counts at its end and those at its `start`. A proxy knows the input only at the end.
    pub fn usage_since(&self, start: &Usage) -> Usage {
        let end = self.usage();
        let Usage { output_tokens, reasoning_tokens, .. } = end;
        if end.input_tokens > start.input_tokens {
            end
        } else {
            Usage { output_tokens, reasoning_tokens, ..start.clone() }
        }
    }
}

#[derive(Deserialize)]
struct ModelUsage {
    #[serde(rename = "costUSD")]
    cost_usd: Option<f64>,
}

/// `error_code` is the `error` of the `assistant` line that reports the failure.
pub fn failure_of(error_code: Option<&str>, status: Option<u16>, message: String) -> Failure {
    match error_code {
        Some("authentication_failed" | "cloud_credential_error") => {
            Failure::new(FailureKind::NotLoggedIn, message)
        }
        Some("rate_limit") if status != Some(529) => Failure::new(FailureKind::RateLimited, message),
        Some("model_not_found") => Failure::new(FailureKind::UnknownModel, message),
        Some("billing_error") => Failure::caused_by(Cause::Billing, message),
        Some("oauth_org_not_allowed" | "account_on_hold" | "verification_required") => {
            Failure::caused_by(Cause::Account, message)
        }
        Some("overloaded") => Failure::caused_by(Cause::Overloaded, message),
        _ => failure_of_status(status, message),
    }
}

/// What a message's `stop_reason` means, if the provider ended the message before the model did.
pub fn early_finish(stop_reason: Option<&str>) -> Option<Finish> {
    match stop_reason? {
        "max_tokens" | "model_context_window_exceeded" => Some(Finish::Length),
        "refusal" => Some(Finish::Refusal),
        _ => None,
    }
}

impl TurnResult {
    pub fn is_lost_session(&self) -> bool {
        const ERRORS: [&str; 2] =
            ["No conversation found with session ID", "No message found with message.uuid"];
        self.startup_failure_reason.as_ref().is_some_and(|reason| reason.starts_with("resume_"))
            || self.errors.iter().any(|error| ERRORS.iter().any(|start| error.0.starts_with(start)))
    }

    /// `error_code` is the `error` of the turn's last `assistant` line.
    pub fn finish(&self, error_code: Option<&str>) -> Finish {
        match error_code.filter(|_| self.is_error) {
            Some("max_output_tokens") => Finish::Length,
            // After another error, `stop_reason` may be that of an earlier message.
            _ if self.is_error && self.stop_reason.as_deref() == Some("max_tokens") => Finish::Stop,
            Some(code) if code != "invalid_request" => Finish::Stop,
            _ => early_finish(self.stop_reason.as_deref()).unwrap_or(Finish::Stop),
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
        let status = if is_refused_upstream { Some(401) } else { self.api_error_status };
        let failure = match self.startup_failure_reason.or(self.terminal_reason).as_deref() {
            Some("prompt_too_long" | "blocking_limit" | "rapid_refill_breaker") => {
                Failure::caused_by(Cause::PromptTooLong, message)
            }
            Some("image_error") => Failure::new(FailureKind::InvalidRequest, message),
            Some("structured_output_retry_exhausted") => Failure::new(FailureKind::FormatNotMet, message),
            Some("gateway_signin_required" | "org_signin_ended") => {
                Failure::new(FailureKind::NotLoggedIn, message)
            }
            Some(
                "consumer_terms_accept_on_web"
                | "consumer_terms_review_in_terminal"
                | "gateway_access_denied"
                | "org_pin_mismatch",
            ) => Failure::caused_by(Cause::Account, message),
            _ => failure_of(error_code, status, message),
        };
        Failure { retry_at: limit_resets_at.filter(|_| failure.kind == FailureKind::RateLimited), ..failure }
    }
}

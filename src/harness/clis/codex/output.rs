//! The messages that the app-server sends, as far as the bridge reads them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};

use super::quota::RateLimits;
use crate::harness::Login;
use crate::harness::json::{Text, field, field_of_each, part, text_of};
use crate::harness::shared::errors::failure_of_status;
use crate::model::{Cause, Event, Failure, FailureKind, Finish, Usage};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    account: Option<Method>,
    requires_openai_auth: bool,
}

#[derive(Deserialize)]
struct Method {
    #[serde(rename = "type")]
    kind: String,
}

impl Account {
    pub fn login(self) -> Login {
        match self.account {
            None if self.requires_openai_auth => Login::Missing,
            account => Login::Present(account.map(|method| method.kind)),
        }
    }
}

#[derive(Deserialize)]
pub struct Settings {
    pub config: Config,
    pub layers: Option<Vec<super::rules::Layer>>,
}

#[derive(Deserialize)]
pub struct Config {
    pub mcp_servers: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    pub thread: Thread,
    pub model: Option<String>,
    #[serde(default)]
    pub instruction_sources: Vec<String>,
}

#[derive(Deserialize)]
pub struct Thread {
    pub id: String,
}

/// The efforts that each model takes, from the answer to `model/list`.
pub fn efforts_by_model(answer: Option<&RawValue>) -> BTreeMap<String, Vec<String>> {
    let efforts = |model| field_of_each(Some(model), "supportedReasoningEfforts", "reasoningEffort");
    let models = field::<Vec<&RawValue>>(answer, "data").unwrap_or_default();
    models.into_iter().filter_map(|model| field(Some(model), "model").zip(efforts(model))).collect()
}

/// The parameters of any notification, and the answer to `turn/start`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice<'a> {
    pub thread_id: Option<String>,
    pub turn_id: Option<String>,
    pub turn: Option<TurnState>,
    pub delta: Option<Text>,
    #[serde(borrow)]
    pub item: Option<Item<'a>>,
    pub token_usage: Option<TokenUsage>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
    #[serde(default)]
    pub will_retry: bool,
    pub rate_limits: Option<RateLimits>,
    /// The request of Codex's that no longer waits for an answer.
    pub request_id: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
pub struct TurnState {
    pub id: String,
    pub status: String,
    pub error: Option<TurnError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnError {
    message: Text,
    codex_error_info: Option<Box<RawValue>>,
    additional_details: Option<Text>,
}

impl TurnError {
    /// Codex reports an answer that the provider cut or refused as an error.
    pub fn early_finish(&self) -> Option<Finish> {
        const POLICIES: [&str; 4] =
            ["cyberPolicy", "bioPolicy", "misalignmentPolicyViolation", "inferenceHookDenied"];
        let text = self.text();
        match text.split_once("Incomplete response returned, reason: ").map(|(_, reason)| reason) {
            Some("max_output_tokens") => Some(Finish::Length),
            Some("content_filter") => Some(Finish::Refusal),
            _ => (self.code().is_some_and(|code| POLICIES.contains(&code))
                || text.contains("flagged as potentially violating"))
            .then_some(Finish::Refusal),
        }
    }

    pub fn failure(self) -> Failure {
        let text = self.text();
        match self.code() {
            Some("unauthorized") => Failure::new(FailureKind::NotLoggedIn, text),
            // The plan does not include Codex.
            Some("usageLimitExceeded") if text.starts_with("To use Codex with") => {
                Failure::caused_by(Cause::Billing, text)
            }
            Some("usageLimitExceeded" | "rateLimitExceeded") => Failure::new(FailureKind::RateLimited, text),
            Some("modelNotFound") => Failure::new(FailureKind::UnknownModel, text),
            Some("contextWindowExceeded") => Failure::caused_by(Cause::PromptTooLong, text),
            Some(
                "apiKeySpendLimitExceeded" | "projectSpendLimitExceeded" | "organizationSpendLimitExceeded",
            ) => Failure::caused_by(Cause::Billing, text),
            Some("serverOverloaded" | "flexUnavailable" | "policyCapacityUnavailable") => {
                Failure::caused_by(Cause::Overloaded, text)
            }
            _ if text.starts_with("Missing environment variable") => {
                Failure::new(FailureKind::NotLoggedIn, text)
            }
            _ => {
                let causes = part::<BTreeMap<&str, &RawValue>>(self.codex_error_info.as_deref());
                let status =
                    causes.into_iter().flatten().find_map(|(_, it)| field(Some(it), "httpStatusCode"));
                failure_of_status(status, text)
            }
        }
    }

    fn code(&self) -> Option<&str> {
        part(self.codex_error_info.as_deref())
    }

    fn text(&self) -> &str {
        match &self.additional_details {
            Some(details) if self.message.0.starts_with("Reconnecting") => &details.0,
            _ => &self.message.0,
        }
    }
}

#[derive(Deserialize)]
pub struct TokenUsage {
    /// The usage of the whole thread. An update that leaves it unchanged is a repeat.
    pub total: Tokens,
    pub last: Tokens,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_input_tokens: u64,
    output_tokens: u64,
    reasoning_output_tokens: u64,
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        let uncached = self.input_tokens.saturating_sub(self.cached_input_tokens);
        Usage::of_call(uncached, self.cached_input_tokens, self.output_tokens)
            .with_cache_writes(self.cache_write_input_tokens)
            .with_reasoning(self.reasoning_output_tokens)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub id: String,
    pub text: Option<Text>,
    pub questions: Option<&'a RawValue>,
    status: Option<String>,
    command: Option<Text>,
    aggregated_output: Option<Text>,
    query: Option<Text>,
    server: Option<String>,
    tool: Option<String>,
    arguments: Option<Box<RawValue>>,
    #[serde(borrow)]
    pub changes: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

impl Item<'_> {
    /// `None` if the item is not a tool call.
    pub fn tool_use(self) -> Option<Event> {
        let one = |key: &str, text: Option<Text>| to_raw_value(&BTreeMap::from([(key, text?.0)])).ok();
        let (name, input) = match self.kind {
            "commandExecution" => ("shell".into(), one("command", self.command)),
            "fileChange" => {
                ("apply_patch".into(), to_raw_value(&BTreeMap::from([("changes", self.changes)])).ok())
            }
            "webSearch" => ("web_search".into(), one("query", self.query)),
            "mcpToolCall" => (format!("mcp__{}__{}", self.server?, self.tool?), self.arguments),
            // A sub-agent's own tools are in its thread, and are not seen.
            "collabAgentToolCall" => (self.tool?, None),
            _ => return None,
        };
        Some(Event::ToolUse { id: self.id, name, input })
    }

    pub fn tool_result(self) -> Option<Event> {
        let output = match self.kind {
            "commandExecution" | "fileChange" | "webSearch" | "collabAgentToolCall" => {
                self.aggregated_output.unwrap_or_default().0
            }
            "mcpToolCall" => {
                let reply = self.result.or(self.error);
                text_of(field(reply, "content").or_else(|| field(reply, "message")))
            }
            _ => return None,
        };
        Some(Event::tool_result(self.id, output, self.status.is_some_and(|status| status != "completed")))
    }
}

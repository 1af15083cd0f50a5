//! The messages an ACP agent sends, as far as the bridge reads them.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::harness::driver::kind_of_status;
use crate::harness::json::{Text, part};
use crate::harness::rpc::RpcError;
use crate::turn::{Failure, FailureKind, Finish, McpServers, Part, Transport, Usage};

pub fn failure(error: RpcError<'_>) -> Failure {
    #[derive(Deserialize)]
    struct Data {
        details: Text,
    }

    const AUTHENTICATION_REQUIRED: i64 = -32000;
    let kind = match error.code {
        AUTHENTICATION_REQUIRED => FailureKind::NotLoggedIn,
        status => kind_of_status(status.try_into().ok()),
    };
    match part::<Data>(error.data) {
        Some(data) => Failure::new(kind, format!("{}: {}", error.message.0, data.details.0)),
        None => Failure::new(kind, error.message.0),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Initialized {
    pub agent_capabilities: Capabilities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capabilities {
    load_session: bool,
    session_capabilities: SessionCapabilities,
    prompt_capabilities: PromptCapabilities,
    mcp_capabilities: McpCapabilities,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct McpCapabilities {
    http: bool,
    sse: bool,
}

#[derive(Default, Deserialize)]
struct SessionCapabilities {
    resume: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PromptCapabilities {
    image: bool,
}

impl Capabilities {
    /// `session/load` comes second because it replays the whole history.
    pub fn resume_method(&self) -> Option<&'static str> {
        match (self.session_capabilities.resume, self.load_session) {
            (Some(_), _) => Some("session/resume"),
            (None, true) => Some("session/load"),
            (None, false) => None,
        }
    }

    /// Why the agent cannot take this prompt with these servers.
    pub fn objection(&self, prompt: &[Part], servers: &McpServers) -> Option<String> {
        if !self.prompt_capabilities.image && prompt.iter().any(|part| matches!(part, Part::Image(_))) {
            return Some("this agent does not take images".into());
        }
        let (name, server) = servers.iter().find(|(_, server)| match server.transport() {
            Transport::Stdio => false,
            Transport::Http => !self.mcp_capabilities.http,
            Transport::Sse => !self.mcp_capabilities.sse,
        })?;
        let transport = server.transport().as_str();
        Some(format!("the mcp server `{name}` cannot be used: this agent has no {transport} transport"))
    }
}

/// The answer to `session/new`, `session/resume`, `session/load` and `session/set_config_option`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    pub session_id: Option<String>,
    pub config_options: Option<Vec<ConfigOption>>,
    pub models: Option<Models>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigOption {
    pub id: String,
    category: Option<String>,
    current_value: Option<Box<RawValue>>,
    #[serde(default)]
    options: Vec<OptionValue>,
}

/// A value, or a group of them.
#[derive(Deserialize)]
struct OptionValue {
    #[serde(alias = "modelId")]
    value: Option<String>,
    #[serde(default)]
    options: Vec<OptionValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Models {
    pub current_model_id: Option<String>,
    #[serde(default)]
    available_models: Vec<OptionValue>,
}

impl Opened {
    pub fn models(&self) -> Vec<String> {
        match (self.config_options.as_deref().and_then(|all| ConfigOption::find(all, "model")), &self.models)
        {
            (Some(option), _) => option.values(),
            (None, Some(models)) => values(&models.available_models),
            (None, None) => Vec::new(),
        }
    }
}

impl ConfigOption {
    pub fn find<'a>(options: &'a [Self], category: &str) -> Option<&'a Self> {
        options.iter().find(|option| option.id == category || option.category.as_deref() == Some(category))
    }

    pub fn current(&self) -> Option<String> {
        part(self.current_value.as_deref())
    }

    pub fn values(&self) -> Vec<String> {
        values(&self.options)
    }
}

fn values(options: &[OptionValue]) -> Vec<String> {
    options
        .iter()
        .flat_map(|option| option.value.clone().into_iter().chain(values(&option.options)))
        .collect()
}

#[derive(Deserialize)]
pub struct Notification<'a> {
    #[serde(borrow)]
    pub update: Update<'a>,
}

/// A session update, or the tool call that a permission request is about.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update<'a> {
    #[serde(default)]
    pub session_update: &'a str,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    pub tool_call_id: Option<String>,
    pub title: Option<Text>,
    pub kind: Option<String>,
    pub status: Option<&'a str>,
    pub raw_input: Option<Box<RawValue>>,
    #[serde(borrow, rename = "_meta")]
    meta: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Content {
    text: Option<Text>,
}

impl Update<'_> {
    pub fn chunk_text(&self) -> Option<String> {
        Some(part::<Content>(self.content)?.text?.0).filter(|text| !text.is_empty())
    }

    pub fn is_the_models_work(&self) -> bool {
        matches!(self.session_update, "agent_message_chunk" | "agent_thought_chunk" | "tool_call")
    }

    /// Gemini's sign that the message starts again.
    pub fn is_after_broken_stream(&self) -> bool {
        #[derive(Deserialize)]
        struct Meta {
            reset: bool,
        }

        part::<Meta>(self.meta).is_some_and(|meta| meta.reset)
    }

    pub fn tool_output(&self) -> String {
        #[derive(Deserialize)]
        struct Item {
            content: Option<Content>,
        }

        let items = part::<Vec<Item>>(self.content).unwrap_or_default();
        Vec::from_iter(items.into_iter().filter_map(|item| Some(item.content?.text?.0))).join("\n")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionRequest<'a> {
    #[serde(borrow)]
    pub tool_call: Update<'a>,
    pub options: Vec<PermissionOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionOption {
    pub option_id: String,
    pub kind: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompted {
    stop_reason: Option<String>,
    usage: Option<Tokens>,
    #[serde(rename = "_meta")]
    meta: Option<Box<RawValue>>,
}

/// Where an older Gemini tells its usage.
#[derive(Deserialize)]
struct Meta {
    quota: Quota,
}

#[derive(Deserialize)]
struct Quota {
    token_count: TokenCount,
}

#[derive(Deserialize)]
struct TokenCount {
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
    cached_read_tokens: Option<u64>,
}

impl Prompted {
    /// `None` if the agent gave the turn up.
    pub fn finish(&self) -> Option<Finish> {
        match self.stop_reason.as_deref() {
            Some("cancelled") => None,
            Some("max_tokens" | "max_turn_requests") => Some(Finish::Length),
            Some("refusal") => Some(Finish::Refusal),
            _ => Some(Finish::Stop),
        }
    }

    pub fn usage(&self) -> Option<Usage> {
        let Some(tokens) = &self.usage else {
            let count = part::<Meta>(self.meta.as_deref())?.quota.token_count;
            return Some(Usage::of_call(count.input_tokens, 0, count.output_tokens));
        };
        Some(Usage::of_call(
            tokens.input_tokens,
            tokens.cached_read_tokens.unwrap_or_default(),
            tokens.output_tokens,
        ))
    }
}

//! The messages an ACP agent sends, as far as the bridge reads them.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::harness::json::{Text, part};
use crate::turn::{Failure, FailureKind, Finish, Usage};

/// Agents number their requests from 0 as well, so only `method` tells a request from a response.
#[derive(Deserialize)]
pub struct Envelope<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    pub method: Option<String>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<RpcError<'a>>,
}

#[derive(Deserialize)]
pub struct RpcError<'a> {
    #[serde(default)]
    code: i64,
    #[serde(default)]
    message: Text,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

impl RpcError<'_> {
    pub fn failure(self) -> Failure {
        #[derive(Deserialize)]
        struct Data {
            details: Text,
        }

        const AUTHENTICATION_REQUIRED: i64 = -32000;
        let kind = match self.code {
            AUTHENTICATION_REQUIRED | 401 => FailureKind::NotLoggedIn,
            429 => FailureKind::RateLimited,
            _ => FailureKind::Provider,
        };
        match part::<Data>(self.data) {
            Some(data) => Failure::new(kind, format!("{}: {}", self.message.0, data.details.0)),
            None => Failure::new(kind, self.message.0),
        }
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

    pub fn takes_images(&self) -> bool {
        self.prompt_capabilities.image
    }
}

/// The answer to `session/new`, `session/resume` and `session/load`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    pub session_id: Option<String>,
    config_options: Option<Vec<ConfigOption>>,
    models: Option<Models>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConfigOption {
    id: String,
    category: Option<String>,
    current_value: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Models {
    current_model_id: Option<String>,
}

/// How an agent lets its model be chosen.
#[derive(Default)]
pub enum ModelSwitch {
    #[default]
    Absent,
    ConfigOption(String),
    SetModel,
}

impl Opened {
    /// With the model that the session starts on.
    pub fn model_switch(self) -> (ModelSwitch, Option<String>) {
        let is_model =
            |option: &ConfigOption| option.id == "model" || option.category.as_deref() == Some("model");
        match (self.config_options.into_iter().flatten().find(is_model), self.models) {
            (Some(option), _) => {
                (ModelSwitch::ConfigOption(option.id), part(option.current_value.as_deref()))
            }
            (None, Some(models)) => (ModelSwitch::SetModel, models.current_model_id),
            (None, None) => (ModelSwitch::Absent, None),
        }
    }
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
}

#[derive(Deserialize)]
struct Content {
    text: Option<Text>,
}

impl Update<'_> {
    pub fn chunk_text(&self) -> Option<String> {
        Some(part::<Content>(self.content)?.text?.0).filter(|text| !text.is_empty())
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
        let tokens = self.usage.as_ref()?;
        let cached_tokens = tokens.cached_read_tokens.unwrap_or_default();
        Some(Usage {
            input_tokens: tokens.input_tokens.saturating_add(cached_tokens),
            cached_tokens,
            output_tokens: tokens.output_tokens,
            ..Usage::default()
        })
    }
}

//! The messages that Droid sends, as far as the bridge reads them.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::harness::json::Text;
use crate::model::Usage;

/// The answer to `initialize_session`, `load_session` and `list_models`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Opened {
    pub session_id: Option<String>,
    pub settings: Settings,
    #[serde(alias = "models")]
    pub available_models: Vec<Model>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub model_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Model {
    pub id: String,
    pub is_custom: bool,
    pub disabled: bool,
    pub no_image_support: bool,
    pub supported_reasoning_efforts: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice<'a> {
    pub session_id: Option<String>,
    #[serde(borrow)]
    pub notification: Notification<'a>,
}

/// One notification. Which fields it has depends on `kind`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub text_delta: Option<Text>,
    #[serde(default)]
    pub tool_use_id: String,
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    #[serde(default)]
    pub is_error: bool,
    /// A message in Claude Code's form, or the text of an error.
    pub message: Option<&'a RawValue>,
    pub new_state: Option<&'a str>,
    pub reason: Option<&'a str>,
    /// Set on the message that a prompt became.
    pub request_id: Option<Text>,
    /// Of the turn at its end, and otherwise of the session.
    pub token_usage: Option<Tokens>,
    /// At a turn's end: the usage of the session.
    pub cumulative_token_usage: Option<Tokens>,
    /// The message that a delta belongs to.
    pub message_id: Option<String>,
    /// The MCP servers of the user and the project.
    #[serde(default)]
    pub servers: Vec<Server>,
}

#[derive(Deserialize)]
pub struct Server {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
    cache_creation_tokens: u64,
    cache_read_tokens: u64,
    thinking_tokens: u64,
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        let uncached = self.input_tokens.saturating_add(self.cache_creation_tokens);
        Usage::of_call(uncached, self.cache_read_tokens, self.output_tokens)
            .with_cache_writes(self.cache_creation_tokens)
            .with_reasoning(self.thinking_tokens)
    }
}

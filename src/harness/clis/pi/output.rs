//! The lines that pi prints, as far as the bridge reads them.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::harness::json::Text;
use crate::model::{Finish, Usage};

/// Any line. Which fields it has depends on `kind`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    pub command: Option<&'a str>,
    pub data: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
    pub error_message: Option<Text>,
    /// The kind of dialog or notice that an extension shows.
    pub method: Option<&'a str>,
    pub title: Option<Text>,
    pub placeholder: Option<Text>,
    pub message: Option<&'a RawValue>,
    pub assistant_message_event: Option<Delta>,
    #[serde(default)]
    pub tool_call_id: String,
    #[serde(default)]
    pub tool_name: String,
    pub args: Option<Box<RawValue>>,
    pub result: Option<&'a RawValue>,
    #[serde(default)]
    pub is_error: bool,
    #[serde(default)]
    pub will_retry: bool,
    #[serde(default)]
    pub success: bool,
}

#[derive(Deserialize)]
pub struct Delta {
    #[serde(rename = "type")]
    pub kind: String,
    pub delta: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message<'a> {
    pub role: Option<&'a str>,
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    pub usage: Option<Tokens>,
    pub stop_reason: Option<&'a str>,
    /// The provider's own word for it. An older version lacks this.
    raw_stop_reason: Option<&'a str>,
    pub error_message: Option<Text>,
}

impl Message<'_> {
    /// `None` if the call failed. pi counts a refusal as an error, and also a stop reason that it does not know.
    pub fn finish(&self) -> Option<Finish> {
        let error = self.error_message.as_ref().map_or("", |text| &text.0);
        let reason = self.raw_stop_reason.or(error.rsplit(": ").next()).unwrap_or_default();
        match (self.stop_reason, reason.trim_start_matches("incomplete.")) {
            (Some("length"), _) | (Some("error"), "model_context_window_exceeded") => Some(Finish::Length),
            (Some("error"), "refusal" | "sensitive" | "content_filter" | "SAFETY" | "PROHIBITED_CONTENT") => {
                Some(Finish::Refusal)
            }
            (Some("error" | "aborted"), _) => None,
            _ => Some(Finish::Stop),
        }
    }
}

/// A block of a message, or the call that `functions.js` sends. Only a call has a name.
#[derive(Deserialize)]
pub struct Call<'a> {
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(borrow)]
    pub arguments: Option<&'a RawValue>,
}

/// The usage of one model call.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
    reasoning: u64,
    cost: Cost,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cost {
    total: f64,
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        let usage = Usage::of_call(self.input.saturating_add(self.cache_write), self.cache_read, self.output)
            .with_cache_writes(self.cache_write)
            .with_reasoning(self.reasoning);
        // A cost of zero means that pi does not know the model's price.
        Usage { cost_usd: Some(self.cost.total).filter(|cost| *cost > 0.0), ..usage }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    pub session_id: Option<String>,
    pub is_streaming: bool,
    pub is_compacting: bool,
    pub message_count: u64,
    pub model: Option<Model>,
}

/// An item of the answer to `get_fork_messages`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    pub entry_id: String,
    pub text: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Model {
    pub id: String,
    pub provider: String,
    pub input: Vec<String>,
}

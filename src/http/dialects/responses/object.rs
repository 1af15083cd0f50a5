//! The JSON of a response object, and of the items of its output.

use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::usage::{Tokens, tokens};
use crate::http::error::{ApiError, ErrorBody};
use crate::model::{CallKind, Finish, FunctionCall, Outcome};
use crate::store::RunInfo;

/// Identifies an item of a response's output. The id's text also names the run, so that a later request can refer to it.
#[derive(Clone, Copy)]
pub enum ItemId {
    Reasoning(usize),
    Message,
    Call(usize),
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = OutputItem)]
pub enum Item {
    Reasoning {
        id: String,
        summary: Vec<Text>,
    },
    Message {
        id: String,
        role: &'static str,
        status: &'static str,
        content: Vec<Text>,
    },
    FunctionCall {
        #[serde(flatten)]
        call: Call,
        name: String,
        arguments: String,
        /// Empty. Without it, Codex takes the messages between its agents for ciphertext.
        #[serde(skip_serializing_if = "Option::is_none")]
        encrypted_function_args: Option<[u8; 0]>,
    },
    CustomToolCall {
        #[serde(flatten)]
        call: Call,
        name: String,
        input: String,
    },
    ToolSearchCall {
        #[serde(flatten)]
        call: Call,
        execution: &'static str,
        arguments: Value,
    },
}

#[derive(Serialize, ToSchema)]
#[schema(as = OutputCall)]
pub struct Call {
    id: String,
    status: &'static str,
    call_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type")]
#[schema(as = OutputText)]
pub enum Text {
    #[serde(rename = "summary_text")]
    Summary { text: String },
    #[serde(rename = "output_text")]
    Output { text: String, annotations: [u8; 0], logprobs: [u8; 0] },
}

/// Builds the objects of one response, for a stream or a JSON reply.
pub struct ResponseBuilder {
    pub run: RunInfo,
    pub settings: Map<String, Value>,
}

#[derive(Serialize, ToSchema)]
pub struct Response<'a> {
    pub id: String,
    object: &'static str,
    created_at: i64,
    model: &'a str,
    pub status: &'static str,
    output: &'a [Item],
    usage: Option<Tokens>,
    error: Option<Box<ErrorBody>>,
    incomplete_details: Option<Incomplete>,
    #[serde(flatten)]
    #[schema(value_type = HashMap<String, Value>)]
    settings: &'a Map<String, Value>,
}

#[derive(Serialize, ToSchema)]
struct Incomplete {
    reason: &'static str,
}

impl ItemId {
    /// Also returns the run's id.
    pub fn parse(id: &str) -> Option<(Self, &str)> {
        let (kind, rest) = id.split_once('_')?;
        let (index, run) = rest.split_once('_')?;
        let item = match (kind, index.parse().ok()?) {
            ("rs", index) => Self::Reasoning(index),
            ("msg", _) => Self::Message,
            ("fc", index) => Self::Call(index),
            _ => return None,
        };
        Some((item, run))
    }
}

impl ResponseBuilder {
    pub fn item_id(&self, item: ItemId) -> String {
        let (kind, index) = match item {
            ItemId::Reasoning(index) => ("rs", index),
            ItemId::Message => ("msg", 0),
            ItemId::Call(index) => ("fc", index),
        };
        format!("{kind}_{index}_{}", self.run.id)
    }

    /// `text` is `None` for an item that has just been opened, here and in `message`.
    pub fn reasoning(&self, index: usize, text: Option<String>) -> Item {
        let summary = Vec::from_iter(text.map(|text| Text::Summary { text }));
        Item::Reasoning { id: self.item_id(ItemId::Reasoning(index)), summary }
    }

    pub fn message(&self, text: Option<String>, outcome: Option<&Outcome>) -> Item {
        let status = match status(outcome) {
            status @ ("in_progress" | "completed") => status,
            _ => "incomplete",
        };
        let content = Vec::from_iter(text.map(Text::output));
        Item::Message { id: self.item_id(ItemId::Message), role: "assistant", status, content }
    }

    pub fn call(&self, index: usize, call: FunctionCall, status: &'static str) -> Item {
        let FunctionCall { id, name, arguments, namespace, kind } = call;
        let call = Call { id: self.item_id(ItemId::Call(index)), status, call_id: id, namespace };
        match kind {
            CallKind::Function => {
                let encrypted_function_args = call.namespace.as_ref().map(|_| []);
                Item::FunctionCall { call, name, arguments, encrypted_function_args }
            }
            CallKind::Custom => Item::CustomToolCall { call, name, input: arguments },
            CallKind::ToolSearch => {
                let arguments = serde_json::from_str(&arguments).unwrap_or(Map::new().into());
                Item::ToolSearchCall { call, execution: "client", arguments }
            }
        }
    }

    pub fn response<'a>(&'a self, output: &'a [Item], outcome: Option<&Outcome>) -> Response<'a> {
        let (finish, usage) = match outcome {
            Some(Outcome::Done { finish, usage }) => (Some(*finish), Some(tokens(usage))),
            _ => (None, None),
        };
        Response {
            id: format!("resp_{}", self.run.id),
            object: "response",
            created_at: self.run.started_at / 1000,
            model: &self.run.model,
            status: status(outcome),
            output,
            usage,
            error: outcome.and_then(Outcome::failure).map(|failure| ApiError::from(failure.clone()).body),
            incomplete_details: finish.and_then(why_incomplete).map(|reason| Incomplete { reason }),
            settings: &self.settings,
        }
    }
}

impl Text {
    pub fn output(text: String) -> Self {
        Self::Output { text, annotations: [], logprobs: [] }
    }
}

fn status(outcome: Option<&Outcome>) -> &'static str {
    match outcome {
        None => "in_progress",
        Some(Outcome::Done { finish, .. }) => why_incomplete(*finish).map_or("completed", |_| "incomplete"),
        Some(Outcome::Failed(_)) => "failed",
        Some(Outcome::Cancelled) => "cancelled",
    }
}

fn why_incomplete(finish: Finish) -> Option<&'static str> {
    match finish {
        Finish::Stop | Finish::Sequence(_) | Finish::Calls => None,
        Finish::Length => Some("max_output_tokens"),
        Finish::Refusal => Some("content_filter"),
    }
}

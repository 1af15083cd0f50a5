//! The JSON of a chat completion, and the parts that its chunks share with it.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::tool_call::ToolCall;
use super::usage::UsageBody;
use crate::http::json::raw;
use crate::model::{Finish, Usage};
use crate::store::Answer;

#[derive(Serialize, ToSchema)]
#[schema(as = ChatCompletion)]
pub struct Completion<'a> {
    #[serde(flatten)]
    metadata: Metadata,
    choices: [Choice<'a>; 1],
    usage: UsageBody,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ChatChoice)]
struct Choice<'a> {
    index: u8,
    message: Message<'a>,
    finish_reason: &'static str,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ChatAnswer)]
struct Message<'a> {
    role: &'static str,
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    reasoning_content: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall<'a>>,
}

/// The fields that open a completion and each of its chunks. They are the same at every reading.
#[derive(Clone, Serialize, ToSchema)]
#[schema(as = ChatHeading)]
pub struct Metadata {
    pub id: String,
    pub object: &'static str,
    pub created: i64,
    pub model: String,
}

pub fn finish_reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop | Finish::Sequence(_) => "stop",
        Finish::Calls => "tool_calls",
        Finish::Length => "length",
        Finish::Refusal => "content_filter",
    }
}

/// The completion of a run on a CLI or in the sandbox.
pub fn of_agent(metadata: Metadata, answer: &Answer, finish: Finish, usage: &Usage) -> String {
    let Answer { text, reasoning, calls, .. } = answer;
    let message = Message {
        role: "assistant",
        content: (calls.is_empty() || !text.is_empty()).then_some(text),
        reasoning_content: reasoning,
        tool_calls: calls.iter().map(ToolCall::whole).collect(),
    };
    let choices = [Choice { index: 0, message, finish_reason: finish_reason(finish) }];
    raw(&Completion { metadata, choices, usage: usage.into() }).to_string()
}

/// A provider's own completion, or one joined from its chunks if it streamed.
pub fn of_provider(answer: Answer, usage: &Usage) -> String {
    answer.completion.unwrap_or_else(|| {
        let mut completion = answer.chunks.into_completion();
        if usage.estimated {
            completion.insert("usage".into(), json!(UsageBody::from(usage)));
        }
        raw(&completion).to_string()
    })
}

//! A run as one chat completion.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{Heading, ToolCall, UsageBody, finish_reason};
use crate::http::extract::raw;
use crate::store::Answer;
use crate::turn::{Finish, Usage};

#[derive(Serialize, ToSchema)]
#[schema(as = ChatCompletion)]
pub struct Completion<'a> {
    #[serde(flatten)]
    heading: Heading,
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

pub fn own(heading: Heading, answer: &Answer, finish: Finish, usage: &Usage) -> String {
    let Answer { text, reasoning, calls, .. } = answer;
    let message = Message {
        role: "assistant",
        content: (calls.is_empty() || !text.is_empty()).then_some(text),
        reasoning_content: reasoning,
        tool_calls: calls.iter().map(|call| ToolCall::new(None, call)).collect(),
    };
    let choices = [Choice { index: 0, message, finish_reason: finish_reason(finish) }];
    raw(&Completion { heading, choices, usage: usage.into() }).to_string()
}

/// A provider's own.
pub fn relayed(answer: Answer, usage: &Usage) -> String {
    answer.completion.unwrap_or_else(|| {
        let mut completion = answer.chunks.into_completion();
        if usage.estimated {
            completion.insert("usage".into(), json!(UsageBody::from(usage)));
        }
        raw(&completion).to_string()
    })
}

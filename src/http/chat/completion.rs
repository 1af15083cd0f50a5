//! A run as one chat completion.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{Heading, ToolCall, UsageBody, finish_reason};
use crate::http::error::ErrorBody;
use crate::http::extract::raw;
use crate::http::reply::Whole;
use crate::store::Answer;
use crate::turn::Outcome;

#[derive(Serialize, ToSchema)]
#[schema(as = ChatCompletion)]
pub struct Completion<'a> {
    #[serde(flatten)]
    heading: Heading,
    choices: [Choice<'a>; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<UsageBody>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Box<ErrorBody>>,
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

pub fn own(heading: Heading, whole: &Whole) -> String {
    let (finish_reason, usage) = match &whole.outcome {
        Some(Outcome::Done { finish, usage }) => (finish_reason(*finish), Some(usage.into())),
        _ => ("error", None),
    };
    let Answer { text, reasoning, calls, .. } = &whole.answer;
    let message = Message {
        role: "assistant",
        content: (calls.is_empty() || !text.is_empty()).then_some(text),
        reasoning_content: reasoning,
        tool_calls: calls.iter().map(|call| ToolCall::new(None, call)).collect(),
    };
    let (choices, error) =
        ([Choice { index: 0, message, finish_reason }], whole.error().map(|error| error.body));
    raw(&Completion { heading, choices, usage, error }).to_string()
}

/// A provider's own.
pub fn relayed(whole: Whole) -> String {
    let Some(Outcome::Done { usage, .. }) = &whole.outcome else {
        return whole.error().map(|error| error.to_json()).unwrap_or_default().to_string();
    };
    whole.answer.completion.unwrap_or_else(|| {
        let mut completion = whole.answer.chunks.into_completion();
        if usage.estimated {
            completion.insert("usage".into(), json!(UsageBody::from(usage)));
        }
        raw(&completion).to_string()
    })
}

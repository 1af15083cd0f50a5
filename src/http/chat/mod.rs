//! `POST /v1/chat/completions`.

mod chunks;
mod completion;
pub(super) mod messages;
mod request;
#[cfg(test)]
mod tests;

use axum::http::HeaderMap;
use axum::response::Response;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

pub use chunks::Chat;
pub use completion::Completion;

use super::error::Result;
use super::extract::JsonBytes;
use super::openapi::TurnFailures;
use super::{State, reply};
use crate::store::RunHead;
use crate::turn::{Finish, FunctionCall, Usage};

/// Start a run as a chat completion, or attach to the run with this id
#[utoipa::path(
    post, path = "/v1/chat/completions",
    request_body = request::Body,
    responses((status = 200, content((Completion = "application/json"), ("text/event-stream"))), TurnFailures),
)]
pub async fn complete(api: State, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (arrival, backends) = (Instant::now(), api.backends());
    let ask = body.parse_with(move |body| request::parse(&backends, &headers, body)).await?;
    reply::run(&api, ask, arrival, Chat::new).await
}

/// The fields that open a completion and each of its chunks. They are the same at every reading.
#[derive(Clone, Serialize, ToSchema)]
#[schema(as = ChatHeading)]
struct Heading {
    id: String,
    object: &'static str,
    created: i64,
    model: String,
}

impl Heading {
    fn new(run: &RunHead, object: &'static str) -> Self {
        Self {
            id: format!("chatcmpl-{}", run.key),
            object,
            created: run.started_at / 1000,
            model: run.model.clone(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Usage)]
pub struct UsageBody {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
    prompt_tokens_details: PromptTokens,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
}

#[derive(Serialize, ToSchema)]
struct PromptTokens {
    cached_tokens: u64,
}

impl From<&Usage> for UsageBody {
    fn from(usage: &Usage) -> Self {
        Self {
            prompt_tokens: usage.input_tokens,
            completion_tokens: usage.output_tokens,
            total_tokens: usage.input_tokens.saturating_add(usage.output_tokens),
            prompt_tokens_details: PromptTokens { cached_tokens: usage.cached_tokens },
            cost: usage.cost_usd,
            estimated: usage.estimated,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct ToolCall<'a> {
    /// In a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    id: &'a str,
    #[serde(rename = "type")]
    kind: &'static str,
    function: Invocation<'a>,
}

#[derive(Serialize, ToSchema)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl<'a> ToolCall<'a> {
    fn new(index: Option<usize>, FunctionCall { id, name, arguments }: &'a FunctionCall) -> Self {
        Self { index, id, kind: "function", function: Invocation { name, arguments } }
    }
}

fn finish_reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop | Finish::Sequence(_) => "stop",
        Finish::Calls => "tool_calls",
        Finish::Length => "length",
        Finish::Refusal => "content_filter",
    }
}

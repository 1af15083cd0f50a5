//! `POST /v1/chat/completions`: OpenAI's Chat Completions.

mod completion;
mod encoder;
mod request;
#[cfg(test)]
mod tests;
mod tool_call;
mod usage;

use axum::http::HeaderMap;
use axum::response::Response;
use tokio::time::Instant;

pub use completion::Completion;
pub use encoder::ChatEncoder;
pub use request::parse;
pub use usage::UsageBody;

use super::relay::{self, run_turn};
use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract::JsonBytes;
use crate::http::openapi::{CursorHeader, TurnFailures, TurnHeaders};

/// Start a run as a chat completion, or attach to the run with this id
#[utoipa::path(
    post, path = "/v1/chat/completions", tag = "chat", params(TurnHeaders, CursorHeader),
    request_body = request::Body,
    responses((status = 200, content((Completion = "application/json"), ("text/event-stream"))), TurnFailures),
)]
pub async fn complete(caller: Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (received_at, backends) = (Instant::now(), caller.backends());
    let mut turn = body.parse_with(move |body| request::parse(&backends, &headers, body)).await?;
    if let Some(call) = relay::provider_call(&mut turn) {
        relay::check_key(&caller, &call.body).await?;
    }
    run_turn(&caller.api, turn, received_at, ChatEncoder::new).await
}

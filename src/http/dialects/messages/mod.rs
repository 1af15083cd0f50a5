//! `/v1/messages`: Anthropic's Messages API.

mod block;
mod encoder;
mod error;
mod request;
mod usage;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::Response;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

pub use block::Block;
pub use error::reshape_errors;

use super::reply::run_turn;
use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract::{self, JsonBytes};
use crate::http::openapi::{TurnFailures, TurnHeaders};
use crate::http::request::{Dialect, TurnRequest};
use crate::model::{Usage, prompt_chars};
use encoder::{MessagesEncoder, ReplyOptions};

/// Start a run as one of Anthropic's messages
#[utoipa::path(
    post, path = "/v1/messages", tag = "messages", params(TurnHeaders),
    request_body = request::Body,
    responses((status = 200, content((encoder::Message = "application/json"), ("text/event-stream"))), TurnFailures),
)]
pub async fn create(caller: Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (received_at, backends) = (Instant::now(), caller.backends());
    let parse = move |bytes: &[u8]| {
        let mut options = ReplyOptions::default();
        let turn = TurnRequest::parse(Dialect::Messages, &backends, &headers, bytes, |fields| {
            let body: request::Body = extract::typed(fields)?;
            let (shows_thinking, prompt) = (body.shows_thinking(), body.into_prompt(bytes)?);
            options = ReplyOptions { shows_thinking, stop: prompt.cutoff.stop.clone() };
            Ok(prompt)
        })?;
        Ok((turn, options))
    };
    let (turn, options) = body.parse_with(parse).await?;
    run_turn(&caller.api, turn, received_at, |run| MessagesEncoder::new(run, options)).await
}

#[derive(Serialize, ToSchema)]
pub struct TokenCount {
    input_tokens: u64,
    estimated: bool,
}

/// Estimate a request's tokens
#[utoipa::path(
    post, path = "/v1/messages/count_tokens", tag = "messages",
    request_body = request::Body,
    responses((status = 200, body = TokenCount)),
)]
pub async fn count_tokens(_: Caller, body: JsonBytes) -> Result<Json<TokenCount>> {
    body.parse_with(|bytes| {
        let prompt = extract::body::<request::Body>(bytes)?.into_prompt(bytes)?;
        let functions = prompt.tools.functions;
        let usage = Usage::estimate(prompt_chars(prompt.system.as_deref(), &prompt.messages, &functions), 0);
        Ok(Json(TokenCount { input_tokens: usage.input_tokens, estimated: true }))
    })
    .await
}

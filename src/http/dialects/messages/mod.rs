//! `/v1/messages`: Anthropic's Messages API.

mod block;
mod encoder;
mod error;
mod relayed;
mod request;
mod usage;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

pub use block::Block;
pub use error::reshape_errors;

use super::relay::{self, run_turn};
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{self, JsonBytes};
use crate::http::openapi::{TurnFailures, TurnHeaders};
use crate::http::request::{Dialect, TurnRequest};
use crate::model::{Usage, prompt_chars};
use crate::runs::Work;
use encoder::{MessagesEncoder, ReplyOptions};
use relayed::RelayedEncoder;

/// Start a run as one of Anthropic's messages
#[utoipa::path(
    post, path = "/v1/messages", tag = "messages", params(TurnHeaders),
    request_body = request::Body,
    responses((status = 200, content((encoder::Message = "application/json"), ("text/event-stream"))), TurnFailures),
)]
pub async fn create(caller: Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (received_at, backends) = (Instant::now(), caller.backends());
    let sent_headers = headers.clone();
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
    let (mut turn, options) = body.parse_with(parse).await?;
    if let Some(call) = relay::provider_call(&mut turn) {
        relayed::prepare(&caller, &sent_headers, call).await?;
        return run_turn(&caller.api, turn, received_at, |_| RelayedEncoder::default()).await;
    }
    run_turn(&caller.api, turn, received_at, |run| MessagesEncoder::new(run, options)).await
}

#[derive(Serialize, ToSchema)]
pub struct TokenCount {
    input_tokens: u64,
    /// Absent from a provider's own count.
    #[schema(required = false)]
    estimated: bool,
}

/// Estimate a request's tokens, or have its provider count them
#[utoipa::path(
    post, path = "/v1/messages/count_tokens", tag = "messages",
    request_body = request::Body,
    responses((status = 200, body = TokenCount), TurnFailures),
)]
pub async fn count_tokens(caller: Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let model = body.clone().parse_with(|bytes| Ok(relay::model_of(bytes))).await?;
    if relay::names_provider(&caller.backends(), &model) {
        return count_at_provider(&caller, headers, body).await;
    }
    body.parse_with(|bytes| {
        let prompt = extract::body::<request::Body>(bytes)?.into_prompt(bytes)?;
        let functions = prompt.tools.functions;
        let usage = Usage::estimate(prompt_chars(prompt.system.as_deref(), &prompt.messages, &functions), 0);
        Ok(Json(TokenCount { input_tokens: usage.input_tokens, estimated: true }).into_response())
    })
    .await
}

/// Falls back on an estimate for a provider that cannot count.
async fn count_at_provider(caller: &Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (backends, sent_headers) = (caller.backends(), headers.clone());
    let no_provider = || ApiError::invalid_param("model", "is not a provider's");
    let parse = move |bytes: &[u8]| {
        TurnRequest::parse(Dialect::Messages, &backends, &headers, bytes, |_| Err(no_provider()))
    };
    let Work::Upstream(mut call) = body.parse_with(parse).await?.submission.work else {
        return Err(no_provider());
    };
    relayed::prepare(caller, &sent_headers, &mut call).await?;
    let _admitted = caller.admit(async { Ok(()) }).await?;
    let input_tokens = Usage::estimate(call.prompt_chars, 0).input_tokens;
    Ok(match caller.api.upstreams.client.count_tokens(call).await? {
        Some((headers, count)) => crate::http::error::relay(200, &headers, count),
        None => Json(TokenCount { input_tokens, estimated: true }).into_response(),
    })
}

//! `POST /v1/embeddings`, which is passed on to a provider. The call is a run, so that a key's tokens are counted.

use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::chat::ChatEncoder;
use super::relay;
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result, require};
use crate::http::extract::{self, JsonBytes};
use crate::http::openapi::TurnFailures;
use crate::http::request::{Backends, Dialect, TurnRequest};
use crate::runs::ReadMode;

/// Any other field is passed on unread.
#[derive(Deserialize, ToSchema)]
struct EmbeddingRequest {
    /// `<provider>/<model>`.
    #[schema(example = "openai/text-embedding-3-small")]
    model: String,
    #[expect(dead_code, reason = "the provider reads it")]
    input: Value,
}

/// Have a provider make embeddings
#[utoipa::path(
    post, path = "/v1/embeddings", tag = "embeddings",
    request_body = EmbeddingRequest,
    responses((status = 200, description = "The provider's reply, whose errors are passed on too"), TurnFailures),
)]
pub async fn create(caller: Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (received_at, backends) = (Instant::now(), caller.backends());
    let mut turn = body.parse_with(move |bytes| parse(&backends, &headers, bytes)).await?;
    if let Some(call) = relay::provider_call(&mut turn) {
        relay::check_key(&caller, &call.body).await?;
    }
    // For a provider's run, this encoder gives the reply unchanged.
    relay::run_turn(&caller.api, turn, received_at, ChatEncoder::new).await
}

fn parse(backends: &Backends, headers: &HeaderMap, bytes: &[u8]) -> Result<TurnRequest> {
    let EmbeddingRequest { model, .. } = extract::body(bytes)?;
    if !relay::names_provider(backends, &model) {
        return Err(needs_provider(backends, &model));
    }
    let no_prompt = |_: &_| Err(needs_provider(backends, &model));
    let mut turn = TurnRequest::parse(Dialect::Embeddings, backends, headers, bytes, no_prompt)?;
    require(turn.read_mode == ReadMode::Answer, "stream", "embeddings are not streamed")?;
    // The vectors are large, and their client keeps them.
    turn.submission.is_stored = false;
    Ok(turn)
}

fn needs_provider(backends: &Backends, model: &str) -> ApiError {
    let is_offered = |name: &&str| backends.upstreams.provider(name).is_some() && backends.shows(name);
    let providers = match Vec::from_iter(backends.upstreams.names().filter(is_offered)).join(", ") {
        none if none.is_empty() => "You have no provider; docs/upstreams.md shows how to add one".into(),
        names => format!("The providers are: {names}"),
    };
    let problem = format!(
        "{model:.100} is not a provider's model, and no CLI makes embeddings. Write <provider>/<model>, such as \
         openai/text-embedding-3-small or ollama/nomic-embed-text. {providers}"
    );
    ApiError::invalid_param("model", problem)
}

//! `/v1/messages`, Anthropic's dialect.

mod request;
mod voice;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use utoipa::ToSchema;

pub use request::Block as InputBlock;

use super::ask::{Ask, Dialect};
use super::error::{ErrorBody, Result};
use super::extract::{self, JsonBytes};
use super::openapi::TurnFailures;
use super::{State, reply};
use crate::turn::{Usage, prompt_chars};
use voice::{Anthropic, Wishes};

/// Start a run as one of Anthropic's messages
#[utoipa::path(
    post, path = "/v1/messages",
    request_body = request::Body,
    responses((status = 200, content((voice::Message = "application/json"), ("text/event-stream"))), TurnFailures),
)]
pub async fn create(api: State, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (arrival, backends) = (Instant::now(), api.backends());
    let parse = move |bytes: &[u8]| {
        let mut wishes = Wishes::default();
        let ask = Ask::parse(Dialect::Messages, &backends, &headers, bytes, |fields| {
            let body: request::Body = extract::typed(fields)?;
            let (shows_thinking, prompt) = (body.shows_thinking(), body.into_prompt(bytes)?);
            wishes = Wishes { shows_thinking, stop: prompt.cutoff.stop.clone() };
            Ok(prompt)
        })?;
        Ok((ask, wishes))
    };
    let (ask, wishes) = body.parse_with(parse).await?;
    reply::run(&api, ask, arrival, |run| Anthropic::new(run, wishes)).await
}

#[derive(Serialize, ToSchema)]
pub struct TokenCount {
    input_tokens: u64,
    estimated: bool,
}

/// Estimate a request's tokens
#[utoipa::path(
    post, path = "/v1/messages/count_tokens",
    request_body = request::Body,
    responses((status = 200, body = TokenCount)),
)]
pub async fn count_tokens(body: JsonBytes) -> Result<Json<TokenCount>> {
    body.parse_with(|bytes| {
        let prompt = extract::typed::<request::Body>(&extract::object(bytes)?)?.into_prompt(bytes)?;
        let functions = prompt.offer.functions;
        let usage = Usage::estimate(prompt_chars(prompt.system.as_deref(), &prompt.messages, &functions), 0);
        Ok(Json(TokenCount { input_tokens: usage.input_tokens, estimated: true }))
    })
    .await
}

/// Gives Anthropic's shape to every error on its routes, whichever layer it is from.
pub async fn reshape_errors(request: Request, next: Next) -> Response {
    let is_ours = request.uri().path().starts_with("/v1/messages");
    let (mut head, body) = next.run(request).await.into_parts();
    match head.extensions.remove::<Box<ErrorBody>>().filter(|_| is_ours) {
        Some(said) => {
            head.headers.remove(CONTENT_LENGTH);
            let body = json!({ "type": "error", "error": error(head.status, &said) });
            Response::from_parts(head, Body::from(body.to_string()))
        }
        None => Response::from_parts(head, body),
    }
}

/// The bridge's own `code` and details stay beside Anthropic's `type`.
fn error(status: StatusCode, said: &ErrorBody) -> Value {
    let mut error = json!(said);
    error["type"] = json!(match status.as_u16() {
        424 => match said.code {
            "rate_limit_error" => "rate_limit_error",
            "timeout" => "timeout_error",
            _ => "api_error",
        },
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        400..500 => "invalid_request_error",
        503 if said.code == "admission_rejected" => "overloaded_error",
        504 => "timeout_error",
        _ => "api_error",
    });
    error
}

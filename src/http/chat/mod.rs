//! `POST /v1/chat/completions`.

mod digest;
mod mcp;
mod messages;
mod passthrough;
mod profile;
mod prompt;
mod request;
mod sandbox;
mod stream;
#[cfg(test)]
mod tests;
mod whole;

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::time::{Instant, timeout};

pub use stream::stream;
pub use whole::Whole;

use super::error::{ApiError, Result};
use super::extract::JsonBytes;
use super::runs::identity_headers;
use super::{Api, State};
use crate::runs::{Reader, Reading, Snapshot};
use crate::store::RunHead;
use crate::turn::{Failure, FailureKind, Finish, Outcome, Route, Usage};
use request::Chat;

/// How long a stream's headers wait for the CLI to take the turn, so that a refusal can be a status.
const HEADER_WAIT: Duration = Duration::from_secs(10);

pub async fn complete(api: State, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let pad_from = Instant::now() + api.settings.pad_json_after.get();
    let (catalog, upstreams) = (Arc::clone(&api.catalog), Arc::clone(&api.upstreams));
    let Chat { submission, reading, mode } =
        body.parse_with(move |body| Chat::parse(&catalog, &upstreams, &headers, body)).await?;
    let has_run_id = submission.run_id.is_some();

    let reader = api.runs.submit(submission, reading).await?;
    let run = Arc::clone(&reader.run);
    let reply = match reading {
        Reading::Answer => whole::reply(reader, pad_from, api.settings.heartbeat.get()).await,
        Reading::EventsAfter(cursor) => reply_as_stream(&api, reader, cursor).await,
    };
    let run = run.snapshot();
    let reply = reply.map_err(|mut error| {
        // With a run id, a retry would only read this same failure again. In a resumed session the CLI
        // keeps the refused prompt, so the model would get it twice.
        let is_harmless =
            |why: &Failure| why.kind == FailureKind::RateLimited && run.progress.resumed != Some(true);
        // A provider's call has no side effects, so there the SDK's own judgement stands.
        error.may_retry =
            !has_run_id && (run.head.route == Route::Provider || turned_away(&run).is_some_and(is_harmless));
        error
    });
    Ok((identity_headers(&run), [("x-bridge-mode", mode.as_str())], reply).into_response())
}

async fn reply_as_stream(api: &Api, reader: Reader, cursor: u64) -> Result<Response> {
    let heartbeat = api.settings.heartbeat.get();
    // An upstream's status is its own to give, and a local one may first have to load its model.
    let wait = if reader.run.head.route == Route::Cli {
        HEADER_WAIT.min(heartbeat)
    } else {
        api.settings.pad_json_after.get()
    };
    let _ = timeout(wait, reader.run.under_way()).await;
    match turned_away(&reader.run.snapshot()) {
        Some(failure) if cursor == 0 => Err(ApiError::from(failure.clone())),
        _ => Ok(stream(reader, heartbeat)),
    }
}

/// The failure of a run that was refused before the agent did anything.
fn turned_away(run: &Snapshot) -> Option<&Failure> {
    use FailureKind::{CliMissing, InvalidRequest, McpServer, NotLoggedIn, RateLimited, UnknownModel};

    let Outcome::Failed(failure) = &run.progress.end.as_ref()?.outcome else { return None };
    let is_refusal = matches!(
        failure.kind,
        CliMissing | InvalidRequest | McpServer | NotLoggedIn | RateLimited | UnknownModel
    );
    ((is_refusal || run.head.route != Route::Cli) && run.progress.events == 0).then_some(failure)
}

/// The fields that open a completion and each of its chunks. They are the same at every reading.
#[derive(Serialize)]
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

#[derive(Serialize)]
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

#[derive(Serialize)]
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

fn finish_reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "stop",
        Finish::Length => "length",
        Finish::Refusal => "content_filter",
    }
}

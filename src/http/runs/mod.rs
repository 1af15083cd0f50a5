//! `/v1/runs`: looking at runs, reading them back and cancelling them.

mod describe;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub use describe::identity_headers;

use super::error::{ApiError, Result};
use super::extract::{self, Id, Query};
use super::list::{Page, page_size};
use super::openapi::TurnFailures;
use super::reply::{self, Voice, Whole};
use super::{Api, State, chat};
use crate::config::canonical_name;
use crate::runs::{Reading, Run, Snapshot};
use crate::store::RunFilter;
use crate::turn::Status;
use describe::{RunBody, state_headers};

pub const MAX_WAIT_MS: u64 = 30_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    status: Option<Status>,
    #[serde(alias = "backend")]
    harness: Option<String>,
    session_id: Option<String>,
    /// The last page's `last_id`.
    after: Option<String>,
    limit: Option<i64>,
}

/// List runs, newest first
#[utoipa::path(get, path = "/v1/runs", params(ListQuery), responses((status = 200, body = Page<RunBody>)))]
pub async fn list(api: State, Query(query): Query<ListQuery>) -> Result<Json<Page<RunBody>>> {
    let unknown = || ApiError::invalid_param("after", "there is no run with this id");
    let before = match &query.after {
        Some(id) => Some(api.runs.find(id).await?.ok_or_else(unknown)?.num),
        None => None,
    };
    let size = page_size(query.limit);
    let harness = query.harness.as_deref().map(canonical_name);
    let filter =
        RunFilter { status: query.status, harness, session_name: query.session_id, before, limit: size + 1 };
    let runs = api.runs.list(filter).await?;
    Ok(Json(Page::new(runs.iter().map(|run| (run.head.id.clone(), run.into())), size)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// How long to wait for the run to end.
    #[param(value_type = Option<u64>, maximum = 30000)]
    wait_ms: Option<String>,
}

impl WaitQuery {
    fn duration(&self) -> Result<Duration> {
        let millis =
            self.wait_ms.as_deref().unwrap_or("0").parse().ok().filter(|millis| *millis <= MAX_WAIT_MS);
        let out_of_range =
            || ApiError::invalid_param("wait_ms", format!("must be an integer from 0 to {MAX_WAIT_MS}"));
        millis.map(Duration::from_millis).ok_or_else(out_of_range)
    }
}

/// Show a run
#[utoipa::path(
    get, path = "/v1/runs/{id}", params(("id" = String, Path), WaitQuery),
    responses((status = 200, body = RunBody), (status = 404)),
)]
pub async fn show(api: State, Id(id): Id, Query(wait): Query<WaitQuery>) -> Result<Response> {
    let (wait, run) = (wait.duration()?, find(&api, &id).await?);
    run.ended_within(wait).await;
    let run = run.snapshot();
    Ok((state_headers(&run), Json(RunBody::from(&run))).into_response())
}

#[derive(Serialize, ToSchema)]
struct Cancellation {
    cancelled: bool,
    /// Whether this request was the one that began it.
    cancel_requested: bool,
    terminal: bool,
    run: RunBody,
}

/// Cancel a run
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", params(("id" = String, Path), WaitQuery),
    responses((status = 200, body = Cancellation), (status = 202, body = Cancellation), (status = 404)),
)]
pub async fn cancel(api: State, Id(id): Id, Query(wait): Query<WaitQuery>) -> Result<Response> {
    let wait = wait.duration()?;
    // Else a client that has just given up on its request would be told that there is no such run.
    let _ = tokio::time::timeout(wait, api.runs.claim_settled(&id)).await;
    let run = find(&api, &id).await?;
    let began = api.runs.cancel(&run).await?;
    run.ended_within(wait).await;
    let run = run.snapshot();
    let body = Cancellation {
        cancelled: run.status() == Status::Cancelled,
        cancel_requested: began,
        terminal: run.progress.end.is_some(),
        run: RunBody::from(&run),
    };
    Ok(accepted_until_ended(&run, body))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// The id of the last event that the client has. `Last-Event-ID` beats it.
    after: Option<u64>,
}

/// Read a run's stream
#[utoipa::path(
    get, path = "/v1/runs/{id}/events", params(("id" = String, Path), EventsQuery),
    responses((status = 200, content_type = "text/event-stream"), (status = 404), (status = 409), (status = 410)),
)]
pub async fn events(
    api: State,
    Id(id): Id,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    // A browser's EventSource reconnects to the same URL, with a newer cursor in the header.
    let cursor = extract::cursor(&headers)?.or(query.after).unwrap_or(0);
    let reader = api.runs.attach(find(&api, &id).await?, Reading::EventsAfter(cursor))?;
    let voice = chat::Chat::new(&reader.run.head);
    Ok((identity_headers(&reader.run.snapshot()), reply::stream(reader, voice, api.settings.heartbeat.get()))
        .into_response())
}

/// Read a run's whole answer, or its failure
#[utoipa::path(
    get, path = "/v1/runs/{id}/result", params(("id" = String, Path), WaitQuery),
    responses((status = 200, body = chat::Completion), (status = 202, body = RunBody), TurnFailures),
)]
pub async fn result(api: State, Id(id): Id, Query(wait): Query<WaitQuery>) -> Result<Response> {
    let (wait, run) = (wait.duration()?, find(&api, &id).await?);
    run.ended_within(wait).await;
    let snapshot = run.snapshot();
    if snapshot.progress.end.is_none() {
        return Ok(accepted_until_ended(&snapshot, RunBody::from(&snapshot)));
    }
    let whole = Whole::so_far(&api.runs.attach(run, Reading::Answer)?).await;
    // Reading this again repeats nothing, so a failure keeps its cause's status even if the agent has acted.
    let reply = match whole.error() {
        Some(error) => Err(error),
        None => Ok(reply::as_json(chat::Chat::new(&snapshot.head).whole(whole))),
    };
    Ok((state_headers(&snapshot), reply).into_response())
}

async fn find(api: &Api, id: &str) -> Result<Arc<Run>> {
    api.runs.find(id).await?.ok_or_else(|| ApiError::not_found("run not found"))
}

fn accepted_until_ended(run: &Snapshot, body: impl Serialize) -> Response {
    match run.progress.end {
        Some(_) => (state_headers(run), Json(body)).into_response(),
        None => (StatusCode::ACCEPTED, state_headers(run), [(RETRY_AFTER, "1")], Json(body)).into_response(),
    }
}

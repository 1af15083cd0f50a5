//! `/v1/runs`: lists runs, shows their state, reads their output, and cancels them.

use std::time::Duration;

use axum::Json;
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::run_body::{RunBody, state_headers};
use super::run_ids;
use crate::harness::canonical_name;
use crate::http::api::Caller;
use crate::http::dialects::chat::{ChatEncoder, Completion};
use crate::http::dialects::reply::{self, identity_headers};
use crate::http::error::{ApiError, Result};
use crate::http::extract::{self, Id, Query};
use crate::http::list::{Page, page_size};
use crate::http::openapi::{CursorHeader, TurnFailures};
use crate::model::{KeyId, Status};
use crate::runs::{ReadMode, RunSnapshot};
use crate::store::RunFilter;

pub const MAX_WAIT_MS: u64 = 30_000;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Waiting {
    Waiting,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    status: Option<Status>,
    /// Only the runs that wait for a person, or for the end of a limit.
    #[param(inline)]
    state: Option<Waiting>,
    id_prefix: Option<String>,
    #[serde(alias = "backend")]
    harness: Option<String>,
    session_id: Option<String>,
    /// For the owner: only the runs of the key with this name, or of `owner`.
    key: Option<String>,
    /// The last page's `last_id`.
    after: Option<String>,
    limit: Option<i64>,
}

/// List runs, newest first
#[utoipa::path(get, path = "/v1/runs", tag = "runs", params(ListQuery), responses((status = 200, body = Page<RunBody>)))]
pub async fn list(caller: Caller, Query(query): Query<ListQuery>) -> Result<Json<Page<RunBody>>> {
    let unknown = || ApiError::invalid_param("after", "there is no run with this id");
    let before = match &query.after {
        Some(id) => Some(run_ids::find(&caller, id).await?.ok_or_else(unknown)?.num),
        None => None,
    };
    let size = page_size(query.limit);
    let harness = query.harness.as_deref().map(canonical_name);
    // Each key has its own session names, so a name alone means the caller's session.
    let api_key =
        caller.chosen_key(query.key.as_deref())?.or(query.session_id.is_some().then_some(KeyId::OWNER));
    let filter = RunFilter {
        api_key,
        status: query.status,
        harness,
        session_name: query.session_id,
        id_prefix: query.id_prefix,
        only_waiting: query.state.is_some(),
        before,
        limit: size + 1,
    };
    let runs = caller.api.runs.list(filter).await?;
    let bodies = runs.iter().map(|run| RunBody::new(&caller, run));
    Ok(Json(Page::new(bodies.map(|body| (body.id.clone(), body)), size)))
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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UntilQuery {
    /// `wait_ms` is also over as soon as the run waits for a person, or for the end of a limit.
    #[param(inline)]
    until: Option<Waiting>,
}

/// Show a run
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "runs", params(("id" = String, Path), WaitQuery, UntilQuery),
    responses((status = 200, body = RunBody), (status = 404)),
)]
pub async fn show(
    caller: Caller,
    Id(id): Id,
    Query(wait): Query<WaitQuery>,
    Query(UntilQuery { until }): Query<UntilQuery>,
) -> Result<Response> {
    let (wait, run) = (wait.duration()?, run_ids::require(&caller, &id).await?);
    match until {
        Some(Waiting::Waiting) => drop(tokio::time::timeout(wait, run.ended_or_waiting()).await),
        None => drop(run.ended_within(wait).await),
    }
    let run = run.snapshot();
    Ok((state_headers(&run), Json(RunBody::new(&caller, &run))).into_response())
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
    post, path = "/v1/runs/{id}/cancel", tag = "runs", params(("id" = String, Path), WaitQuery),
    responses((status = 200, body = Cancellation), (status = 202, body = Cancellation), (status = 404)),
)]
pub async fn cancel(caller: Caller, Id(id): Id, Query(wait): Query<WaitQuery>) -> Result<Response> {
    let wait = wait.duration()?;
    // The run's own request may still be in admission. A client that just gave up on it should not get a 404.
    let _ =
        tokio::time::timeout(wait, caller.api.runs.wait_for_submission(&run_ids::parse(&caller, &id))).await;
    let run = run_ids::require(&caller, &id).await?;
    let cancel_requested = caller.api.runs.cancel(&run).await?;
    run.ended_within(wait).await;
    let run = run.snapshot();
    let body = Cancellation {
        cancelled: run.status() == Status::Cancelled,
        cancel_requested,
        terminal: run.state.end.is_some(),
        run: RunBody::new(&caller, &run),
    };
    Ok(poll_response(&run, body))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// The id of the last event that the client has. `Last-Event-ID` beats it.
    after: Option<u64>,
}

/// Read a run's stream
#[utoipa::path(
    get, path = "/v1/runs/{id}/events", tag = "runs", params(("id" = String, Path), EventsQuery, CursorHeader),
    responses((status = 200, content_type = "text/event-stream"), (status = 404), (status = 409), (status = 410)),
)]
pub async fn events(
    caller: Caller,
    Id(id): Id,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    // A browser's EventSource reconnects to the same URL, with a newer cursor in the header.
    let cursor = extract::cursor(&headers)?.or(query.after).unwrap_or(0);
    let reader =
        caller.api.runs.attach(run_ids::require(&caller, &id).await?, ReadMode::EventsAfter(cursor))?;
    let (headers, encoder) = (identity_headers(&reader.run.snapshot()), ChatEncoder::new(&reader.run.info()));
    Ok((headers, reply::sse_response(reader, encoder, caller.api.settings.heartbeat.get())).into_response())
}

/// Read a run's whole answer, or its failure
#[utoipa::path(
    get, path = "/v1/runs/{id}/result", tag = "runs", params(("id" = String, Path), WaitQuery),
    responses((status = 200, body = Completion), (status = 202, body = RunBody), TurnFailures),
)]
pub async fn result(caller: Caller, Id(id): Id, Query(wait): Query<WaitQuery>) -> Result<Response> {
    let (wait, run) = (wait.duration()?, run_ids::require(&caller, &id).await?);
    run.ended_within(wait).await;
    let snapshot = run.snapshot();
    if snapshot.state.end.is_none() {
        return Ok(poll_response(&snapshot, RunBody::new(&caller, &snapshot)));
    }
    let reader = caller.api.runs.attach(run, ReadMode::Answer)?;
    // Reading this again repeats nothing, so a failure keeps its cause's status even if the agent has acted.
    let reply = reply::final_response(reader, ChatEncoder::new(&snapshot.info)).await;
    Ok((state_headers(&snapshot), reply).into_response())
}

/// 200 once the run has ended, and 202 until then.
pub(super) fn poll_response(run: &RunSnapshot, body: impl Serialize) -> Response {
    match run.state.end {
        Some(_) => (state_headers(run), Json(body)).into_response(),
        None => (StatusCode::ACCEPTED, state_headers(run), [(RETRY_AFTER, "1")], Json(body)).into_response(),
    }
}

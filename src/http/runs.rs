//! `/v1/runs`: looking at runs, reading them back and cancelling them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::extract::{self, Id, Query, page_size};
use super::reply::{self, Voice, Whole};
use super::{Api, State, chat};
use crate::config::canonical_name;
use crate::runs::{Reading, Run, Snapshot};
use crate::store::RunFilter;
use crate::turn::clock::for_people;
use crate::turn::{Outcome, Status};

const MAX_WAIT_MS: u64 = 30_000;

#[derive(Deserialize)]
pub struct ListQuery {
    status: Option<Status>,
    #[serde(alias = "backend")]
    harness: Option<String>,
    session_id: Option<String>,
    after: Option<String>,
    limit: Option<i64>,
}

pub async fn list(api: State, Query(query): Query<ListQuery>) -> Result<Json<Value>> {
    let unknown = || ApiError::invalid_param("after", "there is no run with this id");
    let before = match &query.after {
        Some(id) => Some(api.runs.find(id).await?.ok_or_else(unknown)?.num),
        None => None,
    };
    let size = page_size(query.limit);
    let harness = query.harness.as_deref().map(canonical_name);
    let filter =
        RunFilter { status: query.status, harness, session_name: query.session_id, before, limit: size + 1 };
    let mut runs = api.runs.list(filter).await?;
    let has_more = runs.len() > size;
    runs.truncate(size);
    Ok(Json(json!({
        "object": "list",
        "data": Vec::from_iter(runs.iter().map(describe)),
        "first_id": runs.first().map(|run| &run.head.id),
        "last_id": runs.last().map(|run| &run.head.id),
        "has_more": has_more,
    })))
}

#[derive(Deserialize)]
pub struct WaitQuery {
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

pub async fn show(api: State, Id(id): Id, Query(wait): Query<WaitQuery>) -> Result<Response> {
    let (wait, run) = (wait.duration()?, find(&api, &id).await?);
    run.ended_within(wait).await;
    let run = run.snapshot();
    Ok((state_headers(&run), Json(describe(&run))).into_response())
}

pub async fn cancel(api: State, Id(id): Id, Query(wait): Query<WaitQuery>) -> Result<Response> {
    let (wait, run) = (wait.duration()?, find(&api, &id).await?);
    let began = api.runs.cancel(&run).await?;
    run.ended_within(wait).await;
    let run = run.snapshot();
    let body = json!({
        "cancelled": run.status() == Status::Cancelled,
        "cancel_requested": began,
        "terminal": run.progress.end.is_some(),
        "run": describe(&run),
    });
    Ok(accepted_until_ended(&run, body))
}

#[derive(Deserialize)]
pub struct EventsQuery {
    after: Option<u64>,
}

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

pub async fn result(api: State, Id(id): Id, Query(wait): Query<WaitQuery>) -> Result<Response> {
    let (wait, run) = (wait.duration()?, find(&api, &id).await?);
    run.ended_within(wait).await;
    let snapshot = run.snapshot();
    if snapshot.progress.end.is_none() {
        return Ok(accepted_until_ended(&snapshot, describe(&snapshot)));
    }
    let whole = Whole::so_far(&api.runs.attach(run, Reading::Answer)?).await;
    // A failure is an error status even after some output, which then rides in the error.
    let reply = match whole.error() {
        Some(error) => Err(error.with("partial_content", whole.answer.text)),
        None => Ok(reply::as_json(chat::Chat::new(&snapshot.head).whole(whole))),
    };
    Ok((state_headers(&snapshot), reply).into_response())
}

async fn find(api: &Api, id: &str) -> Result<Arc<Run>> {
    api.runs.find(id).await?.ok_or_else(|| ApiError::not_found("run not found"))
}

fn accepted_until_ended(run: &Snapshot, body: Value) -> Response {
    match run.progress.end {
        Some(_) => (state_headers(run), Json(body)).into_response(),
        None => (StatusCode::ACCEPTED, state_headers(run), [(RETRY_AFTER, "1")], Json(body)).into_response(),
    }
}

fn state(run: &Snapshot) -> &'static str {
    match (&run.progress.end, run.progress.cancel_requested_at, run.readers) {
        (Some(_), ..) => "terminal",
        (None, Some(_), _) => "cancelling",
        (None, None, 0) => "detached",
        (None, None, _) => "running",
    }
}

fn describe(run: &Snapshot) -> Value {
    let Snapshot { head, progress, .. } = run;
    let end = progress.end.as_ref();
    let usage = end.and_then(|end| match &end.outcome {
        Outcome::Done { usage, .. } => Some(chat::UsageBody::from(usage)),
        Outcome::Failed(_) | Outcome::Cancelled => None,
    });
    json!({
        "id": head.id,
        "requestDigest": head.digest,
        "harness": head.harness,
        "model": head.model,
        "sessionId": head.session_name,
        "sessionResumed": progress.resumed,
        "slot": progress.slot,
        "status": run.status(),
        "state": state(run),
        "terminal": end.is_some(),
        "queued": end.is_none() && head.is_waiting(progress),
        "attachedReaders": run.readers,
        "cancelRequestedAt": progress.cancel_requested_at,
        "lastSeq": run.last_seq(),
        "replay": {
            "firstAvailableSeq": run.first_available_seq(),
            "lastSeq": run.last_seq(),
            "retainedDeltas": (run.last_seq() + 1).saturating_sub(run.first_available_seq()),
            "maxRetainedDeltas": run.max_replay,
            "expiresAt": end.map(|end| for_people(end.replay_expires_at)),
            "expired": run.output_expired(),
        },
        "error": end.and_then(|end| ApiError::of_outcome(&end.outcome)).map(|error| error.body),
        "usage": usage,
        "startedAt": head.started_at,
        "endedAt": end.map(|end| end.at),
        "identityExpiresAt": end.map(|end| for_people(end.identity_expires_at)),
    })
}

pub fn identity_headers(run: &Snapshot) -> HeaderMap {
    present([
        ("x-run-id", Some(run.head.id.clone())),
        ("x-run-request-digest", Some(run.head.digest.clone())),
        ("x-session-resumed", run.progress.resumed.map(|resumed| resumed.to_string())),
    ])
}

fn state_headers(run: &Snapshot) -> HeaderMap {
    let end = run.progress.end.as_ref();
    let mut headers = identity_headers(run);
    headers.extend(present([
        ("x-run-status", Some(run.status().as_str().into())),
        ("x-run-state", Some(state(run).into())),
        ("x-run-terminal", Some(end.is_some().to_string())),
        ("x-last-event-id", Some(run.last_seq().to_string())),
        ("x-run-replay-expires-at", end.map(|end| for_people(end.replay_expires_at).to_string())),
    ]));
    headers
}

fn present<const N: usize>(values: [(&'static str, Option<String>); N]) -> HeaderMap {
    let header = |(name, value): (&str, Option<String>)| {
        Some((name.parse().ok()?, HeaderValue::try_from(value?).ok()?))
    };
    values.into_iter().filter_map(header).collect()
}

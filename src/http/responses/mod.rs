//! `/v1/responses`. A response is a run, and its id is the run's behind `resp_`.

mod object;
mod recall;
mod request;
mod voice;

use std::sync::Arc;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

pub use request::Item as InputItem;

use super::error::{ApiError, Result};
use super::extract::{Id, JsonBytes, Query};
use super::openapi::TurnFailures;
use super::reply::{self, Voice, Whole, as_json};
use super::runs::identity_headers;
use super::{Api, State};
use crate::runs::{Reading, Run};
use crate::turn::clock::steady_now;
use recall::Recalled;
use voice::Responses;

/// Start a run as a response
#[utoipa::path(
    post, path = "/v1/responses",
    request_body = request::Body,
    responses((status = 200, content((object::Response = "application/json"), ("text/event-stream"))), TurnFailures),
)]
pub async fn create(api: State, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (arrival, backends) = (Instant::now(), api.backends());
    let recalled = Recalled::load(&api, body.clone()).await?;
    let (ask, settings) =
        body.parse_with(move |bytes| request::parse(&backends, &headers, bytes, recalled)).await?;
    reply::run(&api, ask, arrival, |run| Responses::new(run, settings, None)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ShowQuery {
    #[serde(default)]
    stream: bool,
    starting_after: Option<u64>,
}

/// Read a response, whole or as a stream
#[utoipa::path(
    get, path = "/v1/responses/{id}", params(("id" = String, Path), ShowQuery),
    responses((status = 200, content((object::Response = "application/json"), ("text/event-stream"))), (status = 404), (status = 410)),
)]
pub async fn show(api: State, Id(id): Id, Query(query): Query<ShowQuery>) -> Result<Response> {
    let (run, settings) = find(&api, &id).await?;
    if !query.stream {
        return as_it_stands(&api, run, settings).await;
    }
    // An item's last events repeat all its text, so even a later part of the stream is made from the start.
    let (voice, headers) =
        (Responses::new(&run.head, settings, query.starting_after), identity_headers(&run.snapshot()));
    let reader = api.runs.attach(run, Reading::EventsAfter(0))?;
    Ok((headers, reply::stream(reader, voice, api.settings.heartbeat.get())).into_response())
}

/// Cancel a response
#[utoipa::path(
    post, path = "/v1/responses/{id}/cancel", params(("id" = String, Path)),
    responses((status = 200, body = object::Response), (status = 404), (status = 410)),
)]
pub async fn cancel(api: State, Id(id): Id) -> Result<Response> {
    let (run, settings) = find(&api, &id).await?;
    api.runs.cancel(&run).await?;
    run.ended().await;
    as_it_stands(&api, run, settings).await
}

#[derive(Serialize, ToSchema)]
pub struct DeletedResponse {
    id: String,
    object: &'static str,
    deleted: bool,
}

/// Cancel a response, and delete its output
#[utoipa::path(
    delete, path = "/v1/responses/{id}", params(("id" = String, Path)),
    responses((status = 200, body = DeletedResponse), (status = 404)),
)]
pub async fn delete(api: State, Id(id): Id) -> Result<Json<DeletedResponse>> {
    let (run, _) = find(&api, &id).await?;
    api.runs.cancel(&run).await?;
    run.ended().await;
    // Its idle worker has the text too, and would hold up the deletion of the CLI's transcript.
    if let Some(ended) = api.sessions.store.delete_response(run.num, steady_now()).await? {
        api.sessions.executor.dismiss(&ended);
    }
    Ok(Json(DeletedResponse { id, object: "response.deleted", deleted: true }))
}

async fn as_it_stands(api: &Api, run: Arc<Run>, settings: Map<String, Value>) -> Result<Response> {
    let (mut voice, headers) = (Responses::new(&run.head, settings, None), identity_headers(&run.snapshot()));
    let whole = Whole::so_far(&api.runs.attach(run, Reading::Answer)?).await;
    Ok((headers, as_json(voice.so_far(whole))).into_response())
}

/// With the fields that it repeats.
async fn find(api: &Api, id: &str) -> Result<(Arc<Run>, Map<String, Value>)> {
    if let Some(run_id) = id.strip_prefix("resp_")
        && let Some(run) = api.runs.find(run_id).await?.filter(|run| !run.snapshot().result_expired())
        && let Some(settings) = api.sessions.store.response_settings(run.num).await?
    {
        return Ok((run, settings));
    }
    Err(missing(id))
}

fn missing(id: &str) -> ApiError {
    ApiError::not_found(format!("there is no response {id:.160}; it may have expired, or was not stored"))
}

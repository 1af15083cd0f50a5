//! `/v1/responses`: OpenAI's Responses API. A response is a run, and its id is `resp_` followed by the run's id.

mod encoder;
mod input;
mod object;
mod prior;
mod request;
mod usage;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

pub use input::InputItem;

use super::reply::{self, DialectEncoder, RunOutput, identity_headers};
use crate::http::api::{Api, Caller};
use crate::http::error::Result;
use crate::http::extract::{Id, JsonBytes, Query};
use crate::http::openapi::{TurnFailures, TurnHeaders};
use crate::runs::{ReadMode, ResponseRun};
use encoder::ResponsesEncoder;
use prior::{PriorResponses, find};

/// Start a run as a response
#[utoipa::path(
    post, path = "/v1/responses", tag = "responses", params(TurnHeaders),
    request_body = request::Body,
    responses((status = 200, content((object::Response = "application/json"), ("text/event-stream"))), TurnFailures),
)]
pub async fn create(caller: Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let (received_at, backends) = (Instant::now(), caller.backends());
    let prior = PriorResponses::load(&caller, body.clone()).await?;
    let (turn, settings) =
        body.parse_with(move |bytes| request::parse(&backends, &headers, bytes, prior)).await?;
    reply::run_turn(&caller.api, turn, received_at, |run| ResponsesEncoder::new(run, settings, None)).await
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
    get, path = "/v1/responses/{id}", tag = "responses", params(("id" = String, Path), ShowQuery),
    responses((status = 200, content((object::Response = "application/json"), ("text/event-stream"))), (status = 404), (status = 410)),
)]
pub async fn show(caller: Caller, Id(id): Id, Query(query): Query<ShowQuery>) -> Result<Response> {
    let (api, response) = (&caller.api, find(&caller, &id).await?);
    if !query.stream {
        return current_json(api, response).await;
    }
    let ResponseRun { run, settings } = response;
    let headers = identity_headers(&run.snapshot());
    let encoder = ResponsesEncoder::new(&run.info(), settings, query.starting_after);
    // An item's last events repeat all its text, so even a later part of the stream is encoded from the start.
    let reader = api.runs.attach(run, ReadMode::EventsAfter(0))?;
    Ok((headers, reply::sse_response(reader, encoder, api.settings.heartbeat.get())).into_response())
}

/// Cancel a response
#[utoipa::path(
    post, path = "/v1/responses/{id}/cancel", tag = "responses", params(("id" = String, Path)),
    responses((status = 200, body = object::Response), (status = 404), (status = 410)),
)]
pub async fn cancel(caller: Caller, Id(id): Id) -> Result<Response> {
    let (api, response) = (&caller.api, find(&caller, &id).await?);
    api.runs.cancel(&response.run).await?;
    response.run.ended().await;
    current_json(api, response).await
}

#[derive(Serialize, ToSchema)]
pub struct DeletedResponse {
    id: String,
    object: &'static str,
    deleted: bool,
}

/// Cancel a response, and delete its output
#[utoipa::path(
    delete, path = "/v1/responses/{id}", tag = "responses", params(("id" = String, Path)),
    responses((status = 200, body = DeletedResponse), (status = 404)),
)]
pub async fn delete(caller: Caller, Id(id): Id) -> Result<Json<DeletedResponse>> {
    caller.api.runs.delete_response(&find(&caller, &id).await?.run).await?;
    Ok(Json(DeletedResponse { id, object: "response.deleted", deleted: true }))
}

async fn current_json(api: &Api, ResponseRun { run, settings }: ResponseRun) -> Result<Response> {
    let headers = identity_headers(&run.snapshot());
    let mut encoder = ResponsesEncoder::new(&run.info(), settings, None);
    let output = RunOutput::read(&api.runs.attach(run, ReadMode::Answer)?).await;
    Ok((headers, reply::json_response(encoder.current_json(output))).into_response())
}

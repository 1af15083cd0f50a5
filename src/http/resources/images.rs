//! `POST /v1/images/generations`, which is passed on to the image router or to OpenAI. It creates no run.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use futures_util::stream;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use crate::http::api::Caller;
use crate::http::error::{self, ApiError, Result, require};
use crate::http::extract::{self, JsonBytes};
use crate::http::json::raw;
use crate::model::{Failure, FailureKind};
use crate::upstream::{Outgoing, forwarded_headers, with_subject};

const DEFAULT_MODEL: &str = "gpt-image-2";
const MAX_IMAGES: u64 = 10;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Limits the requests in progress, since each holds its body and a connection to the upstream.
static PERMITS: Semaphore = Semaphore::const_new(32);

/// Any other field is passed on unread.
#[derive(Deserialize, ToSchema)]
struct ImageRequest {
    prompt: String,
    model: Option<String>,
    size: Option<String>,
    n: Option<u64>,
}

/// Have an upstream make images
#[utoipa::path(
    post, path = "/v1/images/generations", tag = "images",
    request_body = ImageRequest,
    responses((status = 200, description = "The upstream's reply, whose errors are passed on too"), (status = 429), (status = 502), (status = 503), (status = 504), (status = 508)),
)]
pub async fn generate(caller: Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    caller.require_grant("images", |limits| limits.images)?;
    let Caller { principal, api, .. } = &caller;
    extract::refuse_own_request(&headers)?;
    let (request, body) = body.parse_with(parse).await?;
    let upstream = api.upstreams.images.as_ref().ok_or_else(|| {
        let message = "no service makes images; set TANGLE_API_KEY or OPENAI_API_KEY. \
                       `openai` also needs a place in `backends` if that is set";
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", message)
            .with_code("no_image_backend")
    })?;
    let busy = |_| ApiError::busy("queue_full", "too many images are being made");
    let permit = caller.admit(async { PERMITS.try_acquire().map_err(busy) }).await?;

    let started = Instant::now();
    let deadline = started + upstream.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let sending = api.upstreams.client.send(upstream, Outgoing::post(&["images", "generations"], body));
    let timed_out = Failure::new(FailureKind::TimedOut, "gave no answer in time");
    let reply =
        timeout_at(deadline, sending).await.map_or(Err(timed_out), |sent| sent.map_err(|it| it.failure));
    tracing::info!(
        caller = %principal,
        model = format!("{:.100}", request.model.as_deref().unwrap_or(DEFAULT_MODEL)),
        size = request.size.map(|size| format!("{size:.100}")),
        n = request.n.unwrap_or(1),
        route = upstream.name,
        status = reply.as_ref().ok().map(|reply| reply.status().as_u16()),
        duration_ms = started.elapsed().as_millis(),
        "images were asked for"
    );
    let reply = reply.map_err(|failure| with_subject(&upstream.name, failure))?;
    let (status, headers) = (reply.status().as_u16(), forwarded_headers(&reply));
    // An error breaks the connection, which is the only way left to say that the body is incomplete.
    let chunks = stream::try_unfold((reply, permit), move |(mut reply, permit)| async move {
        let chunk = timeout_at(deadline, reply.chunk()).await?.map_err(io::Error::other)?;
        io::Result::Ok(chunk.map(|chunk| (chunk, (reply, permit))))
    });
    Ok(error::relay(status, &headers, Body::from_stream(chunks)))
}

/// Also returns the body to send, in which each value has the bytes that the client gave it.
fn parse(bytes: &[u8]) -> Result<(ImageRequest, String)> {
    let request: ImageRequest = extract::body(bytes)?;
    require(!request.prompt.trim().is_empty(), "prompt", "is blank")?;
    let is_in_range = request.n.is_none_or(|n| (1..=MAX_IMAGES).contains(&n));
    require(is_in_range, "n", format_args!("must be from 1 to {MAX_IMAGES}"))?;
    let default_model = raw(&DEFAULT_MODEL);
    let mut fields: BTreeMap<String, &RawValue> = extract::object(bytes)?;
    if request.model.is_none() {
        fields.insert("model".into(), &default_model);
    }
    Ok((request, raw(&fields).to_string()))
}

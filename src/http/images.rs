//! `POST /v1/images/generations`, passed on to the image router or to OpenAI. It is no run, and nothing is kept.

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

use super::State;
use super::error::{self, ApiError, Result};
use super::extract::{self, JsonBytes};
use crate::turn::{Failure, FailureKind};
use crate::upstream::{Client, passed_on_headers};

const DEFAULT_MODEL: &str = "gpt-image-2";
const MAX_IMAGES: u64 = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Each holds a request's body, and a connection to the upstream.
static UNDER_WAY: Semaphore = Semaphore::const_new(32);

/// Any other field is passed on unread.
#[derive(Deserialize, ToSchema)]
#[schema(as = ImageRequest)]
struct Order {
    prompt: String,
    model: Option<String>,
    size: Option<String>,
    n: Option<u64>,
}

/// Have an upstream make images
#[utoipa::path(
    post, path = "/v1/images/generations",
    request_body = Order,
    responses((status = 200, description = "The upstream's reply, whose errors are passed on too"), (status = 502), (status = 503), (status = 504), (status = 508)),
)]
pub async fn generate(api: State, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    if Client::is_own(&headers) {
        return Err(ApiError::calls_itself());
    }
    let (order, body) = body.parse_with(parse).await?;
    let upstream = api.upstreams.images.as_ref().ok_or_else(|| {
        let message = "no service makes images; set TANGLE_API_KEY or OPENAI_API_KEY";
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", message)
            .with_code("no_image_backend")
    })?;
    let place = UNDER_WAY
        .try_acquire()
        .map_err(|_| ApiError::busy("queue_full", "too many images are being made"))?;

    let began = Instant::now();
    let deadline = began + upstream.timeout.unwrap_or(LONGEST_WAIT);
    let sent =
        timeout_at(deadline, api.upstreams.client.send(upstream, &["images", "generations"], Some(body)))
            .await;
    let reply = sent.unwrap_or(Err(Failure::new(FailureKind::TimedOut, "gave no answer in time")));
    tracing::info!(
        model = format!("{:.100}", order.model.as_deref().unwrap_or(DEFAULT_MODEL)),
        size = order.size.map(|size| format!("{size:.100}")),
        n = order.n.unwrap_or(1),
        route = upstream.name,
        status = reply.as_ref().ok().map(|reply| reply.status().as_u16()),
        duration_ms = began.elapsed().as_millis(),
        "images were asked for"
    );
    let reply = reply.map_err(|failure| Failure {
        message: format!("{} {}", upstream.name, failure.message),
        ..failure
    })?;
    let (status, headers) = (reply.status().as_u16(), passed_on_headers(&reply));
    // Breaking the connection is the only way left to say that the body is not whole.
    let pieces = stream::try_unfold((reply, place), move |(mut reply, place)| async move {
        let piece = timeout_at(deadline, reply.chunk()).await?.map_err(io::Error::other)?;
        io::Result::Ok(piece.map(|piece| (piece, (reply, place))))
    });
    Ok(error::relay(status, &headers, Body::from_stream(pieces)))
}

/// Also returns the body to send, in which each value has the bytes that the client gave it.
fn parse(bytes: &[u8]) -> Result<(Order, String)> {
    let order: Order = extract::typed(&extract::object(bytes)?)?;
    if order.prompt.trim().is_empty() {
        return Err(ApiError::invalid_param("prompt", "is blank"));
    }
    if order.n.is_some_and(|n| !(1..=MAX_IMAGES).contains(&n)) {
        return Err(ApiError::invalid_param("n", format!("must be from 1 to {MAX_IMAGES}")));
    }
    let default_model = extract::raw(&DEFAULT_MODEL);
    let mut fields: BTreeMap<String, &RawValue> = extract::object(bytes)?;
    if order.model.is_none() {
        fields.insert("model".into(), &default_model);
    }
    Ok((order, extract::raw(&fields).to_string()))
}

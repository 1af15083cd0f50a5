//! Reads an upstream's HTTP response: its status, its headers, and a bounded amount of its body.

use std::future::ready;
use std::io;

use axum::body::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::Response;
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};

use crate::model::{Failure, FailureKind, RelayedError, now};
use crate::os::net::tls::describe;

const MAX_ERROR_BYTES: usize = 1 << 20;

pub type Headers = Vec<(String, String)>;

/// The headers that a client can act on.
pub fn forwarded_headers(response: &Response) -> Headers {
    const NAMES: [&str; 6] =
        ["content-type", "request-id", "retry-after", "retry-after-ms", "x-request-id", "x-should-retry"];
    const RATE_LIMITS: [&str; 4] =
        ["anthropic-priority-", "anthropic-ratelimit-", "ratelimit", "x-ratelimit-"];
    let is_forwarded =
        |name: &str| NAMES.contains(&name) || RATE_LIMITS.iter().any(|start| name.starts_with(start));
    let headers = response.headers().iter().filter(|(name, _)| is_forwarded(name.as_str()));
    headers.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned()))).collect()
}

/// Turns any status but a success into a failure.
pub async fn check_status(response: Response) -> Result<Response, Failure> {
    let (status, headers) = (response.status(), forwarded_headers(&response));
    if status.is_success() {
        return Ok(response);
    }
    if status.is_redirection() {
        return Err(failure(format!("answered {status}; set its base_url to where that leads")));
    }
    let body = String::from_utf8_lossy(&read_up_to(response, MAX_ERROR_BYTES).await).into_owned();
    Err(relayed_failure(
        &format!("answered {status}"),
        RelayedError { status: status.as_u16(), headers, body },
    ))
}

/// Whether a refusal says that the server has no such route. A 404 can also be about a model or a response, and
/// then has an error with a message of its own.
pub fn lacks_route(failure: &Failure) -> bool {
    const NO_ROUTE: [&str; 3] = ["invalid url", "unknown request url", "there is no route"];
    let Some(RelayedError { status, body, .. }) = failure.relayed.as_deref() else { return false };
    let body: Value = serde_json::from_str(body).unwrap_or_default();
    let message =
        [&body["error"]["message"], &body["error"], &body["message"]].into_iter().find_map(Value::as_str);
    let is_about_route = |message: &str| {
        let message = message.trim().trim_end_matches('.').to_lowercase();
        ["not found", "file not found"].contains(&message.as_str())
            || NO_ROUTE.iter().any(|start| message.starts_with(start))
    };
    *status == 405 || matches!(status, 404 | 501) && message.is_none_or(is_about_route)
}

/// As much of the body as arrives, cut at `max_bytes`.
pub async fn read_up_to(mut response: Response, max_bytes: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < max_bytes
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend(chunk.iter().take(max_bytes - bytes.len()));
    }
    bytes
}

pub async fn text(response: Response, max_bytes: u64) -> Result<String, Failure> {
    let bytes = limited(response, max_bytes).map_ok(Vec::from).try_concat().await.map_err(read_failure)?;
    String::from_utf8(bytes).map_err(read_failure)
}

/// The body's server-sent events, each as its name and its data. Events with no data are skipped.
pub fn events(response: Response, max_bytes: u64) -> impl Stream<Item = Result<NamedData, Failure>> + Unpin {
    // Some servers leave out the blank line after their last event.
    let body = limited(response, max_bytes).chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]));
    // In JSON a line break can only be white space, and it would end the frame in which the bridge forwards the data.
    let with_data = |Sse { event, data, .. }| ready(Ok(data.map(|data| (event, data.replace('\n', " ")))));
    SseByteStream::new(body).try_filter_map(with_data).map_err(|error| match error {
        sse_stream::Error::Body(cause) => read_failure(cause),
        other => read_failure(other),
    })
}

pub type NamedData = (Option<String>, String);

/// Fails with `FileTooLarge` after `max_bytes`.
fn limited(response: Response, max_bytes: u64) -> impl Stream<Item = io::Result<Bytes>> + Unpin {
    let mut total = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(describe(error)))?;
        total += chunk.len() as u64;
        if total > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(chunk) }
    })
}

fn read_failure(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Failure {
    let error = error.into();
    match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::FileTooLarge) => {
            Failure::new(FailureKind::OutputTooLarge, "sent more than runs.max_output_bytes")
        }
        _ => failure(format!("broke off its reply: {error}")),
    }
}

/// A failure whose status, headers and body the client gets unchanged.
pub fn relayed_failure(what: &str, error: RelayedError) -> Failure {
    let message = format!("{what}: {:.500}", error.body.trim());
    let kind = if error.status == 429 { FailureKind::RateLimited } else { FailureKind::Provider };
    let wait = error.headers.iter().find(|(name, _)| name == "retry-after" && error.status == 429);
    let seconds = wait.and_then(|(_, seconds)| seconds.parse::<u32>().ok());
    let retry_at = seconds.map(|seconds| now() + i64::from(seconds) * 1000);
    Failure { kind, retry_at, relayed: Some(Box::new(error)), ..failure(message) }
}

/// The message has no subject: the caller puts the upstream's name before it.
pub fn failure(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Provider, message)
}

/// Puts the upstream's name before the message of a [`failure`].
pub fn with_subject(name: &str, failure: Failure) -> Failure {
    Failure { message: format!("{name} {}", failure.message), ..failure }
}

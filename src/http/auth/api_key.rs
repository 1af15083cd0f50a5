//! Finds the API key that a request sends, and breaks the request off when that key ends.

use std::io;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::principal::{AuthError, Authentication, Principal};
use crate::http::error::ApiError;
use crate::keys::{ApiKey, KeyState, Keys};
use crate::model::api_key::mentions_key;

/// Anthropic's clients send their key in this header.
pub const API_KEY_HEADER: &str = "x-api-key";

/// `None` if the request sends nothing that looks like a key. A request that does is never taken for the owner's,
/// whatever else it sends, and whichever account it comes from.
pub fn authenticate(headers: &HeaderMap, keys: &Keys) -> Option<Authentication> {
    let values = headers.get_all(AUTHORIZATION).into_iter().chain(headers.get_all(API_KEY_HEADER));
    let values =
        values.map(|value| value.as_bytes()).filter(|value| mentions_key(&String::from_utf8_lossy(value)));
    let mut secrets = values.map(|value| without_scheme(value).unwrap_or(value).trim_ascii());
    let secret = secrets.next()?;
    let key = keys.by_secret(secret).filter(|_| secrets.all(|other| other == secret));
    Some(match key {
        Some(key) if key.state() == KeyState::Active => Ok(Principal::Key(key)),
        Some(key) => Err(AuthError::KeyEnded(key.state())),
        None => Err(AuthError::UnknownKey),
    })
}

/// The token of an `Authorization` header.
pub fn without_scheme(header: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = header.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then_some(token)
}

/// Serves a request for as long as its key lasts. After that a request that is still waiting gets a 401, and a reply
/// that has begun is broken off, so that no client takes it for complete.
pub async fn serve_until_ended(key: Arc<ApiKey>, request: Request, next: Next) -> Response {
    let response = tokio::select! {
        biased;
        () = key.ended() => return ApiError::from(AuthError::KeyEnded(key.state())).into_response(),
        response = next.run(request) => response,
    };
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), key)), |state| async move {
            let (mut chunks, key) = state?;
            tokio::select! {
                biased;
                () = key.ended() => Some((Err(io::Error::other("its key has ended")), None)),
                chunk = chunks.next() => Some((chunk?.map_err(io::Error::other), Some((chunks, key)))),
            }
        }))
    })
}

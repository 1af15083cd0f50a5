//! `POST /v1/backup`.

use std::io;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::sync::Semaphore;
use tokio_util::io::ReaderStream;

use super::State;
use super::error::{ApiError, Result};
use crate::process::blocking;
use crate::store;

/// Each takes as much disk as the database, until it has been sent.
static UNDER_WAY: Semaphore = Semaphore::const_new(1);

/// Download the database as it is at one moment
#[utoipa::path(
    post, path = "/v1/backup",
    responses((status = 200, content_type = "application/vnd.sqlite3"), (status = 503)),
)]
pub async fn take(api: State) -> Result<Response> {
    let place =
        UNDER_WAY.try_acquire().map_err(|_| ApiError::busy("queue_full", "another backup is under way"))?;
    let copy = move || {
        let failed = |error| io::Error::other(format!("cannot copy the database: {error:#}"));
        let file = store::snapshot(&api.database).map_err(failed)?;
        Ok((file.metadata()?.len(), file, place))
    };
    let (length, file, place) = blocking(copy).await?;
    let pieces =
        ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18).inspect(move |_| _ = &place);
    Ok(([(CONTENT_TYPE, "application/vnd.sqlite3")], [(CONTENT_LENGTH, length)], Body::from_stream(pieces))
        .into_response())
}

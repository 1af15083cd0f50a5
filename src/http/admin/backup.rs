//! `POST /v1/backup`: downloads a copy of the database.

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::fs::File;
use tokio::sync::Semaphore;
use tokio_util::io::ReaderStream;

use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::os::blocking;

/// One backup at a time, since each takes as much disk as the database until it has been sent.
static PERMITS: Semaphore = Semaphore::const_new(1);

/// Download the database as it is at one moment
#[utoipa::path(
    post, path = "/v1/backup", tag = "backup",
    responses((status = 200, content_type = "application/vnd.sqlite3"), (status = 503)),
)]
pub async fn take(Caller { principal, api, .. }: Caller) -> Result<Response> {
    let busy = |_| ApiError::busy("queue_full", "another backup is under way");
    let permit = PERMITS.try_acquire().map_err(busy)?;
    tracing::info!(caller = %principal, "a backup was asked for");
    let copy = move || api.admin.backup().and_then(|file| Ok((file.metadata()?.len(), file, permit)));
    let (length, file, permit) = blocking(copy).await?;
    // The closure keeps the permit until the body is dropped.
    let chunks = ReaderStream::with_capacity(File::from_std(file), 1 << 18).inspect(move |_| _ = &permit);
    let content_type = [(CONTENT_TYPE, "application/vnd.sqlite3")];
    Ok((content_type, [(CONTENT_LENGTH, length)], Body::from_stream(chunks)).into_response())
}

//! `/v1/sessions/{id}/files` and `/v1/runs/{id}/files`: lists, downloads and uploads in an agent's directory.

use std::error::Error;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_SECURITY_POLICY,
    CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio_util::codec::{BytesCodec, FramedRead};
use tower_http::timeout::TimeoutError;
use utoipa::{IntoParams, IntoResponses, ToSchema};

use super::diff::{find, unexpired};
use crate::harness::canonical_name;
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{Id, Query, header};
use crate::http::list::Page;
use crate::model::KeyId;
use crate::workdirs::{Directory, Entry, FileError, Found, MAX_UPLOAD_MIB};

const MAX_ENTRIES: i64 = 1000;
const CHUNK_BYTES: usize = 256 * 1024;

/// The id of the session or the run, and the file's path.
type Target = Result<Path<(String, String)>, PathRejection>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SessionQuery {
    /// Without it, the session of that name that was used last.
    harness: Option<String>,
    /// For the owner: the name of the key whose session is meant. Without it, the caller's own.
    key: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The last page's `last_id`, which is a name.
    after: Option<String>,
    /// At most 1000, which is the default.
    limit: Option<i64>,
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct FileBytes(Vec<u8>);

#[derive(IntoResponses)]
#[expect(dead_code, reason = "it only describes replies")]
enum Refusals {
    /// There is no such session, run or file
    #[response(status = 404)]
    NotFound,
    /// It is not a regular file, or its directory cannot be reached
    #[response(status = 409)]
    Conflict,
    /// The file is too large
    #[response(status = 413)]
    TooLarge,
}

/// List a session's directory
#[utoipa::path(
    get, path = "/v1/sessions/{id}/files", tag = "files", params(("id" = String, Path), SessionQuery, PageQuery),
    responses((status = 200, body = Page<Entry>), Refusals),
)]
pub async fn list_files(
    caller: Caller,
    Id(id): Id,
    Query(session): Query<SessionQuery>,
    Query(page): Query<PageQuery>,
) -> Result<Response> {
    read(of_session(&caller, id, session).await?, String::new(), page).await
}

/// Download a session's file, or list a directory
#[utoipa::path(
    get, path = "/v1/sessions/{id}/files/{*path}", tag = "files",
    params(("id" = String, Path), ("path" = String, Path), SessionQuery, PageQuery),
    responses(
        (status = 200, content((FileBytes = "application/octet-stream"), (Page<Entry> = "application/json"))),
        Refusals,
    ),
)]
pub async fn read_file(
    caller: Caller,
    target: Target,
    Query(session): Query<SessionQuery>,
    Query(page): Query<PageQuery>,
) -> Result<Response> {
    let (id, path) = parts(target)?;
    read(of_session(&caller, id, session).await?, path, page).await
}

/// Upload a file to a session's directory
#[utoipa::path(
    put, path = "/v1/sessions/{id}/files/{*path}", tag = "files",
    params(("id" = String, Path), ("path" = String, Path), SessionQuery),
    request_body(content = FileBytes, content_type = "application/octet-stream"),
    responses((status = 200, body = Entry), Refusals, (status = 507)),
)]
pub async fn upload_file(
    caller: Caller,
    target: Target,
    Query(session): Query<SessionQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Entry>> {
    let (id, path) = parts(target)?;
    if header(&headers, CONTENT_ENCODING.as_str())?.is_some_and(|it| !it.eq_ignore_ascii_case("identity")) {
        let message = "an upload takes no Content-Encoding";
        return Err(ApiError::invalid(message).with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
    }
    check_size(header(&headers, CONTENT_LENGTH.as_str())?.and_then(|text| text.parse().ok()).unwrap_or(0))?;
    let (mut upload, path) = of_session(&caller, id, session).await?.begin_upload(path).await?;
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| broken_body(&error))?;
        size += chunk.len() as u64;
        check_size(size)?;
        upload.write(&chunk).await.map_err(FileError::from)?;
    }
    Ok(Json(Entry::new(&path, &upload.finish().await.map_err(FileError::from)?)))
}

/// List a run's directory
#[utoipa::path(
    get, path = "/v1/runs/{id}/files", tag = "files", params(("id" = String, Path), PageQuery),
    responses((status = 200, body = Page<Entry>), Refusals, (status = 410)),
)]
pub async fn list_run_files(caller: Caller, Id(id): Id, Query(page): Query<PageQuery>) -> Result<Response> {
    read(of_run(&caller, &id).await?, String::new(), page).await
}

/// Download a run's file, or list a directory
#[utoipa::path(
    get, path = "/v1/runs/{id}/files/{*path}", tag = "files",
    params(("id" = String, Path), ("path" = String, Path), PageQuery),
    responses(
        (status = 200, content((FileBytes = "application/octet-stream"), (Page<Entry> = "application/json"))),
        Refusals, (status = 410),
    ),
)]
pub async fn read_run_file(
    caller: Caller,
    target: Target,
    Query(page): Query<PageQuery>,
) -> Result<Response> {
    let (id, path) = parts(target)?;
    read(of_run(&caller, &id).await?, path, page).await
}

fn parts(target: Target) -> Result<(String, String)> {
    Ok(target.map_err(|error| ApiError::invalid(error.body_text()))?.0)
}

async fn of_session(caller: &Caller, name: String, query: SessionQuery) -> Result<Directory> {
    let api_key = caller.chosen_key(query.key.as_deref())?.unwrap_or(KeyId::OWNER);
    let (key, harness) =
        (caller.principal.key().map(AsRef::as_ref), query.harness.as_deref().map(canonical_name));
    Ok(caller.api.workdirs.files.of_session(key, api_key, name, harness).await?)
}

async fn of_run(caller: &Caller, id: &str) -> Result<Directory> {
    let run = unexpired(&*find(caller, id).await?)?;
    Ok(caller.api.workdirs.files.of_run(caller.principal.key().map(AsRef::as_ref), &run).await?)
}

async fn read(directory: Directory, path: String, page: PageQuery) -> Result<Response> {
    let size = page.limit.unwrap_or(MAX_ENTRIES).clamp(1, MAX_ENTRIES).unsigned_abs() as usize;
    let name = path.rsplit('/').find(|name| !name.is_empty()).unwrap_or_default().to_owned();
    Ok(match directory.read(path, page.after, size + 1).await? {
        Found::Entries(all) => {
            Json(Page::new(all.into_iter().map(|it| (it.name.clone(), it)), size)).into_response()
        }
        Found::File(file, length) => download(file, length, &name),
    })
}

/// An agent wrote the file, so a browser must never render it. Its scripts would run with the status page's rights.
fn download(file: std::fs::File, length: u64, name: &str) -> Response {
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_LENGTH, length.to_string()),
        (CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{}", encode_name(name))),
        (X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox".to_owned()),
        (CACHE_CONTROL, "no-store".to_owned()),
    ];
    let bytes = tokio::fs::File::from_std(file).take(length);
    (headers, Body::from_stream(FramedRead::with_capacity(bytes, BytesCodec::new(), CHUNK_BYTES)))
        .into_response()
}

fn encode_name(name: &str) -> String {
    utf8_percent_encode(name, const { &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_') }).to_string()
}

fn check_size(bytes: u64) -> Result<()> {
    match bytes > MAX_UPLOAD_MIB << 20 {
        true => Err(too_large(format!("the file is larger than the limit of {MAX_UPLOAD_MIB} MiB"))),
        false => Ok(()),
    }
}

fn too_large(message: String) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
}

fn broken_body(error: &(dyn Error + 'static)) -> ApiError {
    match std::iter::successors(Some(error), |error| (*error).source()).any(|it| it.is::<TimeoutError>()) {
        true => ApiError::invalid("the upload was too slow for http.stalled_client_ms; nothing was stored")
            .with_status(StatusCode::REQUEST_TIMEOUT),
        false => ApiError::invalid("the upload broke off; nothing was stored"),
    }
}

impl From<FileError> for ApiError {
    fn from(error: FileError) -> Self {
        let message = error.to_string();
        match error {
            FileError::NotFound(_) => Self::not_found(message),
            FileError::BadPath(_) => Self::invalid_param("path", message),
            FileError::Forbidden(_) => Self::forbidden(message),
            FileError::Conflict(_) => Self::new(StatusCode::CONFLICT, "file_unavailable", message),
            FileError::TooLarge => too_large(message),
            FileError::DiskFull => Self::new(StatusCode::INSUFFICIENT_STORAGE, "server_error", message),
            FileError::Failure(failure) => failure.into(),
            FileError::Io(error) => error.into(),
        }
    }
}

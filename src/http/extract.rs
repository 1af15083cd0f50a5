//! Extractors and parsers for the parts of a request, with errors in the API's own shape.

use std::error::Error;

use axum::body::Bytes;
use axum::extract::{self, DefaultBodyLimit, FromRequest, FromRequestParts, Request};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use tower_http::timeout::TimeoutError;

use super::encoding::Encoding;
use super::error::{ApiError, Result};
use crate::model::profile::is_label;
use crate::upstream::Client;

pub const MAX_BODY_MIB: usize = 32;
/// Sending a whole body may take this many times `http.stalled_client_ms`.
pub const STALLS_PER_BODY: u32 = 10;
/// Bounds memory: once parsed, a JSON value of a few bytes can take several hundred.
const MAX_JSON_VALUES: usize = 200_000;

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query =
            extract::Query::try_from_uri(&parts.uri).map_err(|error| ApiError::invalid(error.body_text()))?;
        Ok(Self(query.0))
    }
}

/// The one variable part of a route's path.
pub struct Id(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| ApiError::invalid(error.body_text()))?.0))
    }
}

/// A body that claims to be JSON. It is left encoded and unparsed, since a large one should not hold up the runtime.
#[derive(Clone)]
pub struct JsonBytes(Bytes, Encoding);

impl JsonBytes {
    /// Runs `parse` on a blocking thread, with the decoded body less any byte order mark.
    pub async fn parse_with<T: Send + 'static>(
        self,
        parse: impl FnOnce(&[u8]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        /// Parsing takes several times a body's decoded size in memory, so few bodies are decoded and parsed at once.
        static PARSING: Semaphore = Semaphore::const_new(2);

        let permit = PARSING.acquire().await;
        let parse = move || {
            let (_permit, Self(body, encoding)) = (permit, self);
            let too_large =
                || too_large(format!("the decoded body is larger than the limit of {MAX_BODY_MIB} MiB"));
            let bytes = encoding.decode(body, MAX_BODY_MIB << 20)?.ok_or_else(too_large)?;
            parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        };
        tokio::task::spawn_blocking(parse).await?
    }
}

impl From<String> for JsonBytes {
    fn from(json: String) -> Self {
        Self(json.into(), Encoding::Identity)
    }
}

impl<S: Send + Sync> FromRequest<S> for JsonBytes {
    type Rejection = ApiError;

    async fn from_request(mut request: Request, state: &S) -> Result<Self> {
        // A web page could post some other media types without a CORS preflight.
        let media_type =
            header(request.headers(), CONTENT_TYPE.as_str())?.and_then(|text| text.split(';').next());
        if !media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json")) {
            let message = "the body must be JSON, sent with the header Content-Type: application/json";
            return Err(ApiError::invalid(message).with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
        }
        let encoding = Encoding::of(request.headers())?;
        let too_large = || too_large(format!("the body is larger than the limit of {MAX_BODY_MIB} MiB"));
        let length =
            header(request.headers(), CONTENT_LENGTH.as_str())?.and_then(|text| text.parse::<usize>().ok());
        if length > Some(MAX_BODY_MIB << 20) {
            return Err(too_large());
        }
        DefaultBodyLimit::max(MAX_BODY_MIB << 20).apply(&mut request);
        Bytes::from_request(request, state).await.map(|body| Self(body, encoding)).map_err(|error| match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => too_large(),
            _ if has_stalled(&error) => {
                let message = format!("the body paused for longer than http.stalled_client_ms, or took {STALLS_PER_BODY} times that");
                ApiError::invalid(message).with_status(StatusCode::REQUEST_TIMEOUT)
            }
            _ => ApiError::invalid(error.body_text()),
        })
    }
}

fn too_large(message: String) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
}

fn has_stalled(error: &(dyn Error + 'static)) -> bool {
    error.is::<TimeoutError>() || error.source().is_some_and(has_stalled)
}

/// Parses a whole body, with an error that names the wrong field.
pub fn body<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    typed(&object(bytes)?)
}

/// Parses a body into a map of its fields.
pub fn object<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    limit_json_values(bytes)?;
    serde_json::from_slice(bytes).map_err(|error| ApiError::invalid(format!("invalid JSON body: {error}")))
}

/// Deserialises the fields, with an error that names the wrong one.
pub fn typed<T: DeserializeOwned>(fields: &Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(fields).map_err(|error| match error.path().to_string() {
        path if path == "." => ApiError::invalid(format!("invalid request: {}", error.inner())),
        path if path.starts_with("mcp") || path.starts_with("agent_profile") => {
            let (path, problem) = without_values(&error);
            ApiError::invalid_param(path, problem)
        }
        // The message may quote a long value.
        path => ApiError::invalid_param(path, format!("{:.500}", error.inner().to_string())),
    })
}

/// An error's path and message with no value quoted, for input in which any value may be a secret.
pub fn without_values(error: &serde_path_to_error::Error<serde_json::Error>) -> (String, String) {
    let mut path = error.path().to_string();
    // A list of variables or headers that was taken for an object has its values in its keys.
    for key in
        error.path().iter().map(ToString::to_string).filter(|key| !is_label(key) && !key.starts_with('['))
    {
        path = path.replace(&key, "***");
    }
    let message = error.inner().to_string();
    let names_a_field =
        message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected "));
    let problem = match message.rsplit_once(", expected ") {
        Some((_, expected)) if !names_a_field.is_some_and(|(field, _)| is_label(field)) => {
            format!("expected {expected}")
        }
        _ => message,
    };
    (path, format!("{problem:.500}"))
}

fn limit_json_values(json: &[u8]) -> Result<()> {
    let (mut values, mut in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
    }
    if values < MAX_JSON_VALUES {
        return Ok(());
    }
    Err(too_large(format!("the body holds more than the limit of {MAX_JSON_VALUES} JSON values")))
}

/// An empty header counts as absent.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    Ok(text.map_err(|_| ApiError::invalid_param(name, "is not UTF-8"))?.filter(|text| !text.is_empty()))
}

/// A value that can be given in two places, which must agree.
pub fn either<T: PartialEq>(names: [&str; 2], values: [Option<T>; 2]) -> Result<Option<T>> {
    match values {
        [Some(one), Some(other)] if one != other => {
            Err(ApiError::invalid_param(names[0], format!("differs from {}", names[1])))
        }
        [one, other] => Ok(one.or(other)),
    }
}

/// Refuses a request that this bridge sent to what it took for an upstream.
pub fn refuse_own_request(headers: &HeaderMap) -> Result<()> {
    if !Client::is_own_request(headers) {
        return Ok(());
    }
    let message = "an upstream's address is this bridge's own; unset OPENAI_BASE_URL, or change its base_url";
    Err(ApiError::new(StatusCode::LOOP_DETECTED, "server_error", message))
}

/// The number of the last event that the client has received.
pub fn cursor(headers: &HeaderMap) -> Result<Option<u64>> {
    let names = ["Last-Event-ID", "X-Last-Event-Id"];
    let [one, other] = names.map(|name| {
        let number =
            |text: &str| text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()));
        let not_a_number = || ApiError::invalid_param(name, "must be the decimal id of an event");
        header(headers, name)?.map(|text| number(text).ok_or_else(not_a_number)).transpose()
    });
    either(names, [one?, other?])
}

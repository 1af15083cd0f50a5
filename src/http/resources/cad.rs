//! `POST /cad/render`: renders OpenSCAD source. The work is done in `crate::cad`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use crate::cad::{Busy, Define, Dependency, Format, ModelError, RenderError, Report, Request};
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result, require};
use crate::http::extract::{self, JsonBytes};

const MAX_SOURCE_MIB: usize = 4;
/// Defines are appended to the source, but do not count towards [`MAX_SOURCE_MIB`].
const MAX_DEFINES_KIB: usize = 64;
const MAX_IMAGE_SIDE: u32 = 4096;
const DEFAULT_IMAGE_SIZE: [u32; 2] = [800, 600];
const DEFAULT_OUTPUTS: [Format; 2] = [Format::Stl, Format::Png];

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RenderRequest {
    /// OpenSCAD source.
    #[schema(value_type = String, required, example = "cube(10);")]
    code: Option<String>,
    outputs: Option<Vec<Format>>,
    /// Width and height.
    image_size: Option<Vec<f64>>,
    #[schema(value_type = Option<Object>)]
    defines: Option<Map<String, Value>>,
    #[serde(flatten)]
    #[schema(value_type = HashMap<String, Value>)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Render {
    ok: bool,
    #[serde(flatten)]
    outcome: RenderOutcome,
    duration_ms: u128,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    echoes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum RenderOutcome {
    Rendered { artifacts: BTreeMap<Format, String> },
    Failed { error: String, code: &'static str },
}

/// Render OpenSCAD source
#[utoipa::path(
    post, path = "/cad/render", tag = "cad",
    request_body = RenderRequest,
    responses((status = 200, body = Render), (status = 422, body = Render), (status = 504, body = Render), (status = 404), (status = 429), (status = 503)),
)]
pub async fn render(caller: Caller, body: JsonBytes) -> Result<Response> {
    caller.require_grant("cad", |limits| limits.cad)?;
    let (api, started) = (&caller.api, Instant::now());
    if !api.cad.is_enabled() {
        return Err(ApiError::not_found("CAD renders are turned off; set `cad.enabled = true`"));
    }
    let (request, ignored) = body.parse_with(parse).await?;
    let (slot, _ticket) = caller.admit(async { api.cad.acquire_slot().await.map_err(overloaded) }).await?;
    let mut report = api.cad.render(slot, request).await;
    report.warnings.extend(ignored);
    // Encoding tens of megabytes would hold up the runtime.
    spawn_blocking(move || reply(report, started)).await.map_err(internal)?
}

/// Also returns a warning that names any unknown fields.
fn parse(body: &[u8]) -> Result<(Request, Option<String>)> {
    let given: RenderRequest = extract::body(body)?;
    let request = Request {
        source: source(given.code.unwrap_or_default())?,
        formats: formats(given.outputs)?,
        image_size: image_size(given.image_size)?,
        defines: defines(given.defines.unwrap_or_default())?,
    };
    let unknown = Vec::from_iter(given.unknown.keys().map(String::as_str)).join(", ");
    let warning = format!("only code, outputs, imageSize and defines are read; ignored: {unknown:.200}");
    Ok((request, (!given.unknown.is_empty()).then_some(warning)))
}

fn source(code: String) -> Result<String> {
    let too_large = format_args!("is larger than the limit of {MAX_SOURCE_MIB} MiB");
    require(code.len() <= MAX_SOURCE_MIB << 20, "code", too_large)?;
    require(!code.contains('\0'), "code", "holds the character U+0000, where OpenSCAD would stop reading")?;
    require(!code.trim().is_empty(), "code", "must hold OpenSCAD source, such as \"cube(10);\"")?;
    // Editors on Windows begin a file with a byte order mark, which OpenSCAD calls a syntax error.
    Ok(code.trim_start_matches('\u{feff}').into())
}

fn formats(outputs: Option<Vec<Format>>) -> Result<BTreeSet<Format>> {
    let outputs = outputs.as_deref().unwrap_or(&DEFAULT_OUTPUTS);
    require(!outputs.is_empty(), "outputs", "must name at least one of stl, png and glb")?;
    Ok(outputs.iter().copied().collect())
}

/// The sides are read as floats, since some languages write 800 as `800.0`.
fn image_size(size: Option<Vec<f64>>) -> Result<[u32; 2]> {
    let is_side = |side: f64| side.fract() == 0.0 && (1.0..=MAX_IMAGE_SIDE.into()).contains(&side);
    match size.as_deref() {
        None => Ok(DEFAULT_IMAGE_SIZE),
        Some(&[width, height]) if is_side(width) && is_side(height) => Ok([width as u32, height as u32]),
        Some(_) => Err(ApiError::invalid_param(
            "imageSize",
            format!("must be [width, height], each a whole number from 1 to {MAX_IMAGE_SIDE}"),
        )),
    }
}

fn defines(given: Map<String, Value>) -> Result<Vec<Define>> {
    let define = |(name, value): (&String, _)| {
        Define::new(name, value).map_err(|why| ApiError::invalid_param(format!("defines.{name:.200}"), why))
    };
    let defines = given.iter().map(define).collect::<Result<Vec<_>>>()?;
    let bytes: usize = defines.iter().map(|define| define.as_str().len()).sum();
    let problem =
        format!("are larger than the limit of {MAX_DEFINES_KIB} KiB in all; put large data in `code`");
    require(bytes <= MAX_DEFINES_KIB << 10, "defines", problem)?;
    Ok(defines)
}

fn reply(Report { outcome, warnings, echoes }: Report, started: Instant) -> Result<Response> {
    let (status, outcome) = match outcome {
        Ok(artifacts) => {
            let encoded =
                artifacts.into_iter().map(|(format, bytes)| (format, BASE64_STANDARD.encode(bytes)));
            (StatusCode::OK, RenderOutcome::Rendered { artifacts: encoded.collect() })
        }
        Err(RenderError::Model(kind, error)) => {
            let (status, code) = match kind {
                ModelError::Invalid => (StatusCode::UNPROCESSABLE_ENTITY, "invalid_model"),
                ModelError::TooLarge => (StatusCode::UNPROCESSABLE_ENTITY, "output_too_large"),
                ModelError::OutOfMemory => (StatusCode::UNPROCESSABLE_ENTITY, "out_of_memory"),
                ModelError::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
            };
            (status, RenderOutcome::Failed { error, code })
        }
        Err(RenderError::Host(missing, message)) => return Err(unavailable(missing, message)),
        Err(RenderError::Internal(error)) => return Err(internal(error)),
    };
    let duration_ms = started.elapsed().as_millis();
    Ok((status, Json(Render { ok: status.is_success(), outcome, duration_ms, warnings, echoes }))
        .into_response())
}

fn unavailable(missing: Dependency, message: String) -> ApiError {
    tracing::warn!("cannot render: {message}");
    let reason = match missing {
        Dependency::OpenScad => "openscad",
        Dependency::Display => "display",
        Dependency::Sandbox => "sandbox",
    };
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "cad_unavailable", message).with("reason", reason)
}

fn overloaded(busy: Busy) -> ApiError {
    let (reason, problem) = match busy {
        Busy::QueueFull => ("queue_full", "too many renders are waiting"),
        Busy::QueueTimeout => ("queue_timeout", "other renders kept this one waiting for too long"),
    };
    ApiError::busy(reason, &format!("{problem}, as `cad.max_renders` allows only so many"))
}

fn internal(error: impl std::error::Error) -> ApiError {
    tracing::error!("a render failed: {error}");
    ApiError::internal(format!("cannot render: {error}"))
}

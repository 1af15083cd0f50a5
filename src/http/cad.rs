//! `POST /cad/render`.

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

use super::State;
use super::error::{ApiError, Result};
use super::extract::{self, JsonBytes};
use crate::cad::{Busy, Define, Failure, Flaw, Format, Lack, Report, Request};

const MAX_SOURCE_MIB: usize = 4;
/// They go on a command line, where the kernel takes 128 KiB for one argument.
const MAX_DEFINES_KIB: usize = 64;
const MAX_IMAGE_SIDE: u32 = 4096;
const DEFAULT_IMAGE_SIZE: [u32; 2] = [800, 600];
const DEFAULT_OUTPUTS: [Output; 2] = [Output::Stl, Output::Png];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = CadOutput)]
enum Output {
    Stl,
    Png,
    Glb,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = RenderRequest)]
struct Order {
    /// OpenSCAD source.
    #[schema(value_type = String, required, example = "cube(10);")]
    code: Option<String>,
    outputs: Option<Vec<Output>>,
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
#[schema(as = Render)]
struct Reply {
    ok: bool,
    #[serde(flatten)]
    outcome: Outcome,
    duration_ms: u128,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    echoes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = RenderOutcome)]
enum Outcome {
    Made { artifacts: BTreeMap<Output, String> },
    Failed { error: String, code: &'static str },
}

/// Render OpenSCAD source
#[utoipa::path(
    post, path = "/cad/render",
    request_body = Order,
    responses((status = 200, body = Reply), (status = 422, body = Reply), (status = 504, body = Reply), (status = 404), (status = 503)),
)]
pub async fn render(api: State, body: JsonBytes) -> Result<Response> {
    let started = Instant::now();
    if !api.cad.is_enabled() {
        return Err(ApiError::not_found("CAD renders are turned off; set `cad.enabled = true`"));
    }
    let (request, ignored) = body.parse_with(parse).await?;
    match api.cad.render(request).await {
        Ok(mut report) => {
            report.warnings.extend(ignored);
            // Encoding tens of megabytes would hold up the runtime.
            spawn_blocking(move || reply(report, started)).await.map_err(internal)?
        }
        Err(busy) => Err(overloaded(busy)),
    }
}

/// Also returns a warning about the fields that mean nothing here, if there are any.
fn parse(body: &[u8]) -> Result<(Request, Option<String>)> {
    let order: Order = extract::typed(&extract::object(body)?)?;
    let request = Request {
        source: source(order.code)?,
        formats: formats(order.outputs)?,
        image_size: image_size(order.image_size)?,
        defines: defines(order.defines.unwrap_or_default())?,
    };
    let unknown = Vec::from_iter(order.unknown.keys().map(String::as_str)).join(", ");
    let warning = format!("only code, outputs, imageSize and defines are read; ignored: {unknown:.200}");
    Ok((request, (!order.unknown.is_empty()).then_some(warning)))
}

fn source(code: Option<String>) -> Result<String> {
    let problem = match code {
        Some(code) if code.len() > MAX_SOURCE_MIB << 20 => {
            format!("is larger than the limit of {MAX_SOURCE_MIB} MiB")
        }
        Some(code) if code.contains('\0') => {
            "holds the character U+0000, where OpenSCAD would stop reading".into()
        }
        // Editors on Windows begin a file with a byte order mark, which OpenSCAD calls a syntax error.
        Some(code) if !code.trim().is_empty() => return Ok(code.trim_start_matches('\u{feff}').into()),
        _ => "must hold OpenSCAD source, such as \"cube(10);\"".into(),
    };
    Err(ApiError::invalid_param("code", problem))
}

fn formats(outputs: Option<Vec<Output>>) -> Result<BTreeSet<Format>> {
    match outputs.as_deref().unwrap_or(&DEFAULT_OUTPUTS) {
        [] => Err(ApiError::invalid_param("outputs", "must name at least one of stl, png and glb")),
        outputs => Ok(outputs.iter().map(|output| Format::from(*output)).collect()),
    }
}

/// Read as floats, since some languages write 800 as `800.0`.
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
    if defines.iter().map(|define| define.as_str().len()).sum::<usize>() > MAX_DEFINES_KIB << 10 {
        let problem =
            format!("are larger than the limit of {MAX_DEFINES_KIB} KiB in all; put large data in `code`");
        return Err(ApiError::invalid_param("defines", problem));
    }
    Ok(defines)
}

fn reply(Report { outcome, warnings, echoes }: Report, started: Instant) -> Result<Response> {
    let (status, outcome) = match outcome {
        Ok(artifacts) => {
            let encoded =
                artifacts.into_iter().map(|(format, bytes)| (format.into(), BASE64_STANDARD.encode(bytes)));
            (StatusCode::OK, Outcome::Made { artifacts: encoded.collect() })
        }
        Err(Failure::Model(flaw, error)) => {
            let (status, code) = match flaw {
                Flaw::Invalid => (StatusCode::UNPROCESSABLE_ENTITY, "invalid_model"),
                Flaw::TooLarge => (StatusCode::UNPROCESSABLE_ENTITY, "output_too_large"),
                Flaw::OutOfMemory => (StatusCode::UNPROCESSABLE_ENTITY, "out_of_memory"),
                Flaw::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
            };
            (status, Outcome::Failed { error, code })
        }
        Err(Failure::Host(lack, message)) => return Err(unavailable(lack, message)),
        Err(Failure::Internal(error)) => return Err(internal(error)),
    };
    let duration_ms = started.elapsed().as_millis();
    Ok((status, Json(Reply { ok: status.is_success(), outcome, duration_ms, warnings, echoes }))
        .into_response())
}

fn unavailable(lack: Lack, message: String) -> ApiError {
    tracing::warn!("cannot render: {message}");
    let reason = match lack {
        Lack::OpenScad => "openscad",
        Lack::Display => "display",
        Lack::Sandbox => "sandbox",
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
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "server_error", format!("cannot render: {error}"))
}

impl From<Output> for Format {
    fn from(output: Output) -> Self {
        match output {
            Output::Stl => Self::Stl,
            Output::Png => Self::Png,
            Output::Glb => Self::Glb,
        }
    }
}

impl From<Format> for Output {
    fn from(format: Format) -> Self {
        match format {
            Format::Stl => Self::Stl,
            Format::Png => Self::Png,
            Format::Glb => Self::Glb,
        }
    }
}

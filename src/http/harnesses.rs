//! `/health` and `/v1/models`: what can be served right now.

use std::time::{Duration, UNIX_EPOCH};

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::State;
use super::error::{self, ApiError, Result};
use super::extract::{Id, Query};
use crate::config::backend_name;
use crate::executor::{self, Verdict};
use crate::harness::{Catalog, Harness};
use crate::turn::{Timestamp, now};

#[derive(Deserialize)]
pub struct HealthQuery {
    force: Option<String>,
}

#[derive(Serialize)]
struct Backend<'a> {
    name: &'a str,
    harness: &'a str,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    login_method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
    diagnostic: bool,
    probed_at: String,
    cached: bool,
}

pub async fn health(api: State, Query(query): Query<HealthQuery>) -> (StatusCode, Json<Value>) {
    let asked_at = now();
    let verdicts = match query.force.as_deref() {
        None | Some("0" | "false") => api.readiness.verdicts().await,
        Some(_) => api.readiness.fresh_verdicts().await,
    };
    let backends = Vec::from_iter(verdicts.iter().map(|verdict| backend(verdict, asked_at)));
    let is_ok =
        backends.iter().any(|backend| !backend.diagnostic && matches!(backend.state, "ready" | "checking"));
    let report = json!({
        "status": if is_ok { "ok" } else { "degraded" },
        "cached_verdicts": backends.iter().any(|backend| backend.cached),
        "oldest_probed_at": verdicts.iter().map(|verdict| verdict.probed_at).min().map(iso_time),
        "backends": backends,
        "admission": error::admission(api.runs.load()),
        "ts": iso_time(now()),
    });
    (if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(report))
}

fn backend(verdict: &Verdict, asked_at: Timestamp) -> Backend<'_> {
    use executor::State::{Broken, Checking, LoggedOut, LoginRefused, Missing, Ready, Slow};

    let note = verdict.harness.description.diagnostic_note;
    Backend {
        name: backend_name(verdict.harness.name()),
        harness: verdict.harness.name(),
        state: match verdict.state {
            Checking => "checking",
            Ready => "ready",
            Missing | LoggedOut | LoginRefused => "unavailable",
            Slow | Broken => "error",
        },
        version: verdict.version.as_deref(),
        login_method: verdict.login_method.as_deref(),
        detail: verdict.detail.as_deref().or(note),
        diagnostic: note.is_some(),
        probed_at: iso_time(verdict.probed_at),
        cached: verdict.probed_at < asked_at,
    }
}

#[derive(Serialize)]
pub struct Model {
    id: String,
    object: &'static str,
    /// Required by OpenAI's SDKs; no CLI tells it.
    created: u8,
    owned_by: String,
    backend: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

impl Model {
    fn new(id: String, harness: &Harness) -> Self {
        Self {
            id,
            object: "model",
            created: 0,
            owned_by: harness.name().to_owned(),
            backend: backend_name(harness.name()).to_owned(),
            note: harness.description.diagnostic_note,
        }
    }
}

pub async fn models(api: State) -> Json<Value> {
    let verdicts = api.readiness.verdicts().await;
    let harnesses =
        verdicts.iter().filter(|verdict| verdict.is_worth_trying()).map(|verdict| &verdict.harness);
    let models =
        harnesses.flat_map(|harness| harness.model_ids().into_iter().map(|id| Model::new(id, harness)));
    Json(json!({ "object": "list", "data": Vec::from_iter(models) }))
}

/// Any id that would be routed, listed or not: only the CLI knows which models it takes.
pub async fn model(api: State, Id(id): Id) -> Result<Json<Model>> {
    let (harness, _) = api.catalog.resolve(&id).ok_or_else(|| unknown_model(&api.catalog, &id))?;
    Ok(Json(Model::new(id, harness)))
}

pub fn unknown_model(catalog: &Catalog, id: &str) -> ApiError {
    let names = Vec::from_iter(catalog.all().iter().map(|harness| harness.name())).join(", ");
    ApiError::not_found(format!(
        "no backend matches model {id:?}; a model is <harness>/<model>, and the harnesses are: {names}"
    ))
}

fn iso_time(at: Timestamp) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at.cast_unsigned())).to_string()
}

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
use crate::executor::pool::Occupancy;
use crate::executor::{self, Verdict};
use crate::harness::{Catalog, Harness, Supports};
use crate::turn::{Timestamp, now};

#[derive(Deserialize)]
pub struct Freshness {
    force: Option<String>,
}

impl Freshness {
    async fn verdicts(&self, api: &State) -> Vec<Verdict> {
        match self.force.as_deref() {
            None | Some("0" | "false") => api.readiness.verdicts().await,
            Some(_) => api.readiness.fresh_verdicts().await,
        }
    }
}

/// Why a harness is unavailable.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Missing,
    LoggedOut,
}

#[derive(Serialize)]
pub struct Backend<'a> {
    name: &'a str,
    pub harness: &'a str,
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login_method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'a str>,
    /// How many `/v1/models` lists.
    pub models: usize,
    supports: &'static Supports,
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<PoolLoad>,
    diagnostic: bool,
    probed_at: String,
    cached: bool,
}

#[derive(Serialize)]
struct PoolLoad {
    executor: &'static str,
    size: usize,
    busy: usize,
    queued: usize,
}

pub async fn health(api: State, Query(freshness): Query<Freshness>) -> (StatusCode, Json<Value>) {
    let asked_at = now();
    let verdicts = freshness.verdicts(&api).await;
    let backends = Vec::from_iter(verdicts.iter().map(|verdict| {
        let pool = api.sessions.executor.pools.get(verdict.harness.name()).map(|pool| pool.occupancy());
        let pool = pool.map(|Occupancy { executor, size, busy, queued, .. }| PoolLoad {
            executor: executor.as_str(),
            size,
            busy,
            queued,
        });
        Backend { pool, ..Backend::of(verdict, asked_at) }
    }));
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

impl<'a> Backend<'a> {
    pub fn of(verdict: &'a Verdict, asked_at: Timestamp) -> Self {
        use executor::State::{Broken, Checking, LoggedOut, LoginRefused, Missing, Ready, Slow};

        let note = verdict.harness.description.diagnostic_note;
        Self {
            name: backend_name(verdict.harness.name()),
            harness: verdict.harness.name(),
            state: match verdict.state {
                Checking => "checking",
                Ready => "ready",
                Missing | LoggedOut | LoginRefused => "unavailable",
                Slow | Broken => "error",
            },
            reason: match verdict.state {
                Missing => Some(Reason::Missing),
                LoggedOut | LoginRefused => Some(Reason::LoggedOut),
                Checking | Ready | Slow | Broken => None,
            },
            models: if verdict.is_worth_trying() { verdict.model_ids().len() } else { 0 },
            supports: &verdict.harness.description.supports,
            version: verdict.findings.version.as_deref(),
            login_method: verdict.login_method(),
            detail: verdict.detail.as_deref().or(note),
            pool: None,
            diagnostic: note.is_some(),
            probed_at: iso_time(verdict.probed_at),
            cached: verdict.probed_at < asked_at,
        }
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

pub async fn models(api: State, Query(freshness): Query<Freshness>) -> Json<Value> {
    let verdicts = freshness.verdicts(&api).await;
    let usable = verdicts.iter().filter(|verdict| verdict.is_worth_trying());
    let models =
        usable.flat_map(|verdict| verdict.model_ids().into_iter().map(|id| Model::new(id, &verdict.harness)));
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

//! `/health`: what can be served right now.

use std::time::{Duration, UNIX_EPOCH};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::Admission;
use super::extract::Query;
use super::guard::Access;
use crate::config::backend_name;
use crate::executor::pool::Occupancy;
use crate::executor::{self, Verdict};
use crate::harness::Supports;
use crate::turn::{Timestamp, now};
use crate::upstream::{Listing, Trouble};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Freshness {
    /// `1` waits for new probes. It is only for a caller who may run turns.
    force: Option<String>,
}

impl Freshness {
    fn is_forced(&self) -> bool {
        !matches!(self.force.as_deref(), None | Some("0" | "false"))
    }

    pub async fn findings(&self, api: &State) -> (Vec<Verdict>, Vec<Listing>) {
        let afresh = self.is_forced();
        let verdicts = async {
            if afresh { api.readiness.fresh_verdicts().await } else { api.readiness.verdicts().await }
        };
        tokio::join!(verdicts, api.upstreams.listings(afresh))
    }
}

/// Why a harness is unavailable.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Missing,
    TooOld,
    LoggedOut,
}

#[derive(Serialize, ToSchema)]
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
    #[serde(skip_serializing_if = "Option::is_none")]
    supports: Option<&'static Supports>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pool: Option<PoolLoad>,
    diagnostic: bool,
    probed_at: String,
    cached: bool,
}

#[derive(Serialize, ToSchema)]
struct PoolLoad {
    executor: &'static str,
    size: usize,
    busy: usize,
    queued: usize,
}

#[derive(Serialize, ToSchema)]
struct Health<'a> {
    /// `ok` or `degraded`.
    status: &'static str,
    /// Why the database is damaged or takes no writes, if so.
    #[serde(skip_serializing_if = "Option::is_none")]
    store: Option<String>,
    cached_verdicts: bool,
    oldest_probed_at: Option<String>,
    backends: Vec<Backend<'a>>,
    admission: Admission,
    ts: String,
}

/// What can be served right now
#[utoipa::path(
    get, path = "/health",
    params(Freshness),
    security(("bearer" = []), ()),
    responses((status = 200, body = Health), (status = 503, body = Health, description = "Only `echo` is usable, or the database is damaged or takes no writes")),
)]
pub async fn health(
    api: State,
    Extension(access): Extension<Access>,
    Query(freshness): Query<Freshness>,
) -> Response {
    let asked_at = now();
    let (verdicts, listings) = match access.refusal() {
        None => freshness.findings(&api).await,
        Some(refusal) if freshness.is_forced() => return refusal,
        // A stranger starts no CLI, and has each provider called at most once.
        Some(_) => (api.readiness.last_verdicts(), api.upstreams.last_listings().await),
    };
    let mut backends = Vec::from_iter(verdicts.iter().map(|verdict| {
        let pool = api.sessions.executor.pools.get(verdict.harness.name()).map(|pool| pool.occupancy());
        let pool = pool.map(|Occupancy { executor, size, busy, queued, .. }| PoolLoad {
            executor: executor.as_str(),
            size,
            busy,
            queued,
        });
        Backend { pool, ..Backend::of(verdict, asked_at) }
    }));
    backends.extend(listings.iter().map(|listing| Backend::of_upstream(listing, asked_at)));
    if !matches!(access, Access::Granted) {
        backends.iter_mut().for_each(Backend::keep_private);
    }
    let store = api.sessions.store.trouble().await.map(|error| error.to_string());
    let is_ok = store.is_none()
        && backends
            .iter()
            .any(|backend| !backend.diagnostic && matches!(backend.state, "ready" | "checking"));
    let report = Health {
        status: if is_ok { "ok" } else { "degraded" },
        store,
        cached_verdicts: backends.iter().any(|backend| backend.cached),
        oldest_probed_at: verdicts.iter().map(|verdict| verdict.probed_at).min().map(iso_time),
        backends,
        admission: api.runs.load().into(),
        ts: iso_time(now()),
    };
    (if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(report)).into_response()
}

impl<'a> Backend<'a> {
    /// Removes what tells of the machine and its accounts. A detail can hold paths, addresses and a CLI's output.
    fn keep_private(&mut self) {
        (self.version, self.login_method, self.detail) = (None, None, None);
    }

    fn of_upstream(listing: &'a Listing, asked_at: Timestamp) -> Self {
        let (state, reason) = match listing.trouble {
            None => ("ready", None),
            Some((Trouble::KeyRefused, _)) => ("unavailable", Some(Reason::LoggedOut)),
            Some((Trouble::Unreachable, _)) => ("error", None),
        };
        Self {
            name: &listing.name,
            harness: &listing.name,
            state,
            reason,
            version: None,
            login_method: None,
            detail: listing.trouble.as_ref().map(|(_, detail)| detail.as_str()),
            models: listing.models.len(),
            supports: None,
            pool: None,
            diagnostic: false,
            probed_at: iso_time(listing.made_at),
            cached: listing.made_at < asked_at,
        }
    }

    pub fn of(verdict: &'a Verdict, asked_at: Timestamp) -> Self {
        use executor::State::{Broken, Checking, LoggedOut, LoginRefused, Missing, Ready, Slow, TooOld};

        let note = verdict.harness.description.diagnostic_note;
        Self {
            name: backend_name(verdict.harness.name()),
            harness: verdict.harness.name(),
            state: match verdict.state {
                Checking => "checking",
                Ready => "ready",
                Missing | TooOld | LoggedOut | LoginRefused => "unavailable",
                Slow | Broken => "error",
            },
            reason: match verdict.state {
                Missing => Some(Reason::Missing),
                TooOld => Some(Reason::TooOld),
                LoggedOut | LoginRefused => Some(Reason::LoggedOut),
                Checking | Ready | Slow | Broken => None,
            },
            models: if verdict.is_worth_trying() { verdict.model_ids().len() } else { 0 },
            supports: Some(verdict.harness.description.supports_at(verdict.findings.version_number())),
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

pub fn iso_time(at: Timestamp) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at.cast_unsigned())).to_string()
}

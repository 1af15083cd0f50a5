//! `/health`: what can be served right now.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Extension, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::harness::{Supports, backend_name};
use crate::http::api::{Api, Caller};
use crate::http::auth::{AuthError, Authentication, Principal};
use crate::http::error::{Admission, Result};
use crate::http::extract::Query;
use crate::http::json::iso_time;
use crate::model::{FailureKind, Timestamp, now};
use crate::readiness::{self, Readiness};
use crate::runs::Occupancy;
use crate::upstream::Listing;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ProbeQuery {
    /// `1` waits for new probes. It is only for the owner.
    force: Option<String>,
}

impl ProbeQuery {
    fn is_forced(&self) -> bool {
        !matches!(self.force.as_deref(), None | Some("0" | "false"))
    }

    /// The state of every harness and upstream.
    pub async fn probe(&self, principal: &Principal, api: &Api) -> Result<(Vec<Readiness>, Vec<Listing>)> {
        let force = self.is_forced();
        if force {
            principal.require_owner("the parameter `force`")?;
        }
        let harnesses =
            async { if force { api.readiness.probe_all().await } else { api.readiness.current().await } };
        Ok(tokio::join!(harnesses, api.upstreams.listings(force)))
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

#[derive(Default, Serialize, ToSchema)]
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
    /// How many models it reports.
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
    get, path = "/health", tag = "health",
    params(ProbeQuery),
    security(("bearer" = []), ()),
    responses((status = 200, body = Health), (status = 503, body = Health, description = "Only `echo` is usable, or the database is damaged or takes no writes")),
)]
pub async fn health(
    Extension(principal): Extension<Authentication>,
    State(api): State<Arc<Api>>,
    Query(query): Query<ProbeQuery>,
) -> Result<Response> {
    let (asked_at, is_owner) = (now(), principal.as_ref().is_ok_and(|it| it.key().is_none()));
    let visible = principal
        .as_ref()
        .ok()
        .map(|it| Caller { principal: it.clone(), api: Arc::clone(&api), connection: None }.backends());
    let (harnesses, listings) = match principal {
        Ok(principal) => query.probe(&principal, &api).await?,
        Err(refusal @ (AuthError::UnknownKey | AuthError::KeyEnded(_))) => return Err(refusal.into()),
        Err(refusal) if query.is_forced() => return Err(refusal.into()),
        // An anonymous caller starts no CLI, and causes at most one call to each provider.
        Err(_) => (api.readiness.cached(), api.upstreams.cached_listings().await),
    };
    let mut backends = Vec::from_iter(harnesses.iter().map(|readiness| {
        let pool = api.runs.pools().find(|(harness, _)| *harness == readiness.harness.name());
        let pool = pool.map(|(_, Occupancy { executor, size, busy, queued, .. })| PoolLoad {
            executor: executor.into_str(),
            size,
            busy,
            queued,
        });
        Backend { pool, ..Backend::of(readiness, asked_at) }
    }));
    backends.extend(listings.iter().map(|listing| Backend::of_upstream(listing, asked_at)));
    backends.retain(|backend| visible.as_ref().is_none_or(|visible| visible.shows(backend.harness)));
    if !is_owner {
        backends.iter_mut().for_each(Backend::redact);
    }
    let store = api.admin.store_error().await.map(|error| error.to_string());
    let is_usable = |backend: &Backend| !backend.diagnostic && matches!(backend.state, "ready" | "checking");
    let is_ok = store.is_none() && backends.iter().any(is_usable);
    let report = Health {
        status: if is_ok { "ok" } else { "degraded" },
        store,
        cached_verdicts: backends.iter().any(|backend| backend.cached),
        oldest_probed_at: harnesses.iter().map(|readiness| readiness.probed_at).min().map(iso_time),
        backends,
        admission: api.runs.load().into(),
        ts: iso_time(now()),
    };
    Ok((if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(report)).into_response())
}

impl<'a> Backend<'a> {
    /// Removes what reveals the machine and its accounts. `detail` can hold paths, addresses and a CLI's output.
    fn redact(&mut self) {
        (self.version, self.login_method, self.detail) = (None, None, None);
    }

    fn of_upstream(listing: &'a Listing, asked_at: Timestamp) -> Self {
        let (state, reason) = match listing.error.as_ref().map(|error| error.kind) {
            None => ("ready", None),
            Some(FailureKind::NotLoggedIn) => ("unavailable", Some(Reason::LoggedOut)),
            Some(_) => ("error", None),
        };
        Self {
            name: &listing.name,
            harness: &listing.name,
            state,
            reason,
            detail: listing.error.as_ref().map(|error| error.message.as_str()),
            models: listing.models.len(),
            probed_at: iso_time(listing.probed_at),
            cached: listing.probed_at < asked_at,
            ..Self::default()
        }
    }

    pub fn of(readiness: &'a Readiness, asked_at: Timestamp) -> Self {
        use readiness::State::{Broken, Checking, LoggedOut, LoginRefused, Missing, Ready, Slow, TooOld};

        let note = readiness.harness.description.diagnostic_note;
        let (state, reason) = match readiness.state {
            Checking => ("checking", None),
            Ready => ("ready", None),
            Missing => ("unavailable", Some(Reason::Missing)),
            TooOld => ("unavailable", Some(Reason::TooOld)),
            LoggedOut | LoginRefused => ("unavailable", Some(Reason::LoggedOut)),
            Slow | Broken => ("error", None),
        };
        Self {
            name: backend_name(readiness.harness.name()),
            harness: readiness.harness.name(),
            state,
            reason,
            models: if readiness.is_worth_trying() { readiness.model_ids().len() } else { 0 },
            supports: Some(readiness.harness.description.supports_at(readiness.findings.version_number())),
            version: readiness.findings.version.as_deref(),
            login_method: readiness.login_method(),
            detail: readiness.detail.as_deref().or(note),
            pool: None,
            diagnostic: note.is_some(),
            probed_at: iso_time(readiness.probed_at),
            cached: readiness.probed_at < asked_at,
        }
    }
}

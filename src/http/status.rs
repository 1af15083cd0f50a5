//! What the daemon says of itself: `/`, `/v1/status`, `/v1/usage` and `/v1/checks`.

use std::io;

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::error::{Admission, ApiError, Result};
use super::extract::Query;
use super::list::{List, Page, Paging};
use super::{Api, State};
use crate::checkup::{self, Check, Grade};
use crate::config::backend_name;
use crate::executor::Census;
use crate::process::blocking;
use crate::store::{Size, Totals};
use crate::turn::now;

const DAY_MS: i64 = 24 * 3600 * 1000;
const MAX_DAYS: u16 = 3660;

#[derive(Serialize, ToSchema)]
pub struct Index {
    name: &'static str,
    version: &'static str,
    scheme: &'static str,
    backends: Vec<String>,
    endpoints: &'static [&'static str],
}

/// Name, version and harnesses
#[utoipa::path(get, path = "/", responses((status = 200, body = Index)))]
pub async fn index(api: State) -> Json<Index> {
    let harnesses = api.catalog.all().iter().map(|harness| backend_name(harness.name()));
    Json(Index {
        name: env!("CARGO_PKG_NAME"),
        version: env!("CARGO_PKG_VERSION"),
        scheme: "<harness>/<model>",
        backends: harnesses.chain(api.upstreams.names()).map(String::from).collect(),
        endpoints: &[
            "/v1/chat/completions",
            "/v1/responses",
            "/v1/messages",
            "/v1/images/generations",
            "/v1/models",
            "/v1/profiles",
            "/v1/runs",
            "/v1/sessions",
            "/cad/render",
            "/health",
            "/metrics",
            "/openapi.json",
            "/ui",
        ],
    })
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    version: &'static str,
    started_at: i64,
    admission: Admission,
    upstream_admission: Admission,
    workers: Workers,
    store: StoreSize,
    /// What has changed in the settings since the start, with the fix. `null` if nothing has.
    settings_changed: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Workers {
    busy: usize,
    idle: usize,
    spare: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct StoreSize {
    bytes: u64,
    free_bytes: u64,
}

/// Show the daemon's load, workers and store
#[utoipa::path(get, path = "/v1/status", responses((status = 200, body = Status)))]
pub async fn status(api: State) -> Result<Json<Status>> {
    let (Census { busy, idle, spare }, Size { bytes, free_bytes }) = take_stock(&api).await?;
    let checkup = api.checkup.clone();
    let settings_changed = tokio::task::spawn_blocking(move || checkup.settings_changes()).await?;
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        started_at: api.started_at,
        admission: api.runs.load().into(),
        upstream_admission: api.runs.upstream_load().into(),
        workers: Workers { busy, idle, spare },
        store: StoreSize { bytes, free_bytes },
        settings_changed,
    }))
}

pub(super) async fn take_stock(api: &Api) -> io::Result<(Census, Size)> {
    let database = api.database.clone();
    tokio::try_join!(api.sessions.executor.census(), blocking(move || Size::of(&database)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// Today is one of them.
    #[param(minimum = 1, maximum = 3660, default = 30)]
    days: Option<u16>,
}

/// The runs that ended alike on one day. Only those that are `done` have tokens.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DailyUsage {
    /// In UTC.
    #[schema(format = Date)]
    day: String,
    harness: String,
    /// `done`, `cancelled`, or the kind of failure.
    outcome: String,
    runs: u64,
    /// The cached ones included.
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    /// In dollars, as far as the CLI gives one.
    cost: f64,
}

/// List daily totals, oldest first
#[utoipa::path(
    get, path = "/v1/usage",
    params(UsageQuery, Paging),
    responses((status = 200, body = Page<DailyUsage>)),
)]
pub async fn usage(
    api: State,
    Query(query): Query<UsageQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<DailyUsage>>> {
    let days = Some(query.days.unwrap_or(30)).filter(|days| (1..=MAX_DAYS).contains(days));
    let days =
        days.ok_or_else(|| ApiError::invalid_param("days", format!("must be from 1 to {MAX_DAYS}")))?;
    let totals = api.sessions.store.daily_totals(now() - i64::from(days - 1) * DAY_MS).await?;
    let describe = |totals| {
        let Totals { day, harness, outcome, runs, input_tokens, cached_tokens, output_tokens, cost_usd } =
            totals;
        DailyUsage { day, harness, outcome, runs, input_tokens, cached_tokens, output_tokens, cost: cost_usd }
    };
    let id = |it: &DailyUsage| format!("{}/{}/{}", it.day, it.harness, it.outcome);
    paging.page(totals.into_iter().map(describe), id).map(Json)
}

/// Make the checks of `cli-bridge doctor`
#[utoipa::path(post, path = "/v1/checks", responses((status = 200, body = List<Check>)))]
pub async fn checks(api: State) -> Result<Json<List<Check>>> {
    let checkup = api.checkup.clone();
    let of_machine = tokio::task::spawn_blocking(move || checkup.of_machine());
    let (verdicts, listings) = tokio::join!(api.readiness.fresh_verdicts(), api.upstreams.listings(true));
    let mut of_machine = of_machine.await?;
    if let Some(of_file) = of_machine.iter_mut().find(|check| check.name == "store") {
        checkup::add_store_trouble(of_file, &api.sessions.store).await;
    }
    let of_daemon = checkup::of_daemon(&api.sessions.executor).await;
    let of_callers = match api.settings.bearer {
        Some(_) => Check::new("callers", Grade::Ok, "whoever has the bearer"),
        None => api.callers.check().await,
    };
    let checks = [of_machine, vec![of_callers], of_daemon, checkup::of_backends(&verdicts, &listings)];
    Ok(Json(checks.into_iter().flatten().collect()))
}

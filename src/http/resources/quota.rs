//! `/v1/quota`: what the CLIs have reported of their subscriptions.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use crate::harness::canonical_name;
use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract::Id;
use crate::http::list::List;
use crate::model::{Quota, Window};

/// Times are milliseconds since the Unix epoch.
#[derive(Serialize, ToSchema)]
#[schema(as = Quota)]
pub struct QuotaBody {
    harness: String,
    plan: Option<String>,
    windows: Vec<WindowBody>,
    /// Whether each further token costs money.
    overage_in_use: bool,
    /// The harness's `allow_overage`.
    overage_allowed: bool,
    /// When the CLI last reported. It does that only during a turn.
    updated_at: i64,
}

/// A window that has reset since the last report has neither figure.
#[derive(Serialize, ToSchema)]
#[schema(as = QuotaWindow)]
struct WindowBody {
    /// Such as `five_hour` or `seven_day`.
    name: String,
    used_percent: Option<f64>,
    resets_at: Option<i64>,
    is_exhausted: bool,
}

/// List each subscription's windows
#[utoipa::path(get, path = "/v1/quota", tag = "status", responses((status = 200, body = List<QuotaBody>)))]
pub async fn list(Caller { api, .. }: Caller) -> Json<List<QuotaBody>> {
    let window = |(name, Window { used_percent, resets_at, is_exhausted })| WindowBody {
        name,
        used_percent,
        resets_at,
        is_exhausted,
    };
    let describe = |(harness, quota): (String, Quota)| {
        Some(QuotaBody {
            overage_allowed: api.catalog.get(&harness)?.settings.allow_overage,
            harness,
            plan: quota.plan,
            windows: quota.windows.into_iter().map(window).collect(),
            overage_in_use: quota.uses_overage == Some(true),
            updated_at: quota.reported_at,
        })
    };
    Json(api.runs.quotas().await.into_iter().filter_map(describe).collect())
}

#[derive(Serialize, ToSchema)]
#[schema(as = QuotaDeletion)]
pub struct Deletion {
    /// 0 if nothing was known.
    deleted: usize,
}

/// Forget what a harness has reported, after a change of plan or login
#[utoipa::path(
    delete, path = "/v1/quota/{id}", tag = "status", params(("id" = String, Path, description = "The harness")),
    responses((status = 200, body = Deletion), (status = 404, description = "The id is empty")),
)]
pub async fn forget(Caller { api, .. }: Caller, Id(harness): Id) -> Result<Json<Deletion>> {
    Ok(Json(Deletion { deleted: api.runs.forget_quota(&canonical_name(&harness)).await?.into() }))
}

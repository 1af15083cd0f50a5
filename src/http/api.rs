//! The services that handlers call, and the extractor that gives them to an authenticated request.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::auth::{LocalAccounts, Principal};
use super::error::{ApiError, Result};
use super::request::Backends;
use crate::admin::Admin;
use crate::cad::Renderer;
use crate::config;
use crate::harness::Catalog;
use crate::model::Timestamp;
use crate::readiness::ReadinessMonitor;
use crate::runs::Runs;
use crate::sessions::Sessions;
use crate::terminal::service::Terminals;
use crate::upstream::Upstreams;

pub struct Api {
    pub runs: Arc<Runs>,
    pub sessions: Arc<Sessions>,
    pub catalog: Arc<Catalog>,
    pub readiness: Arc<ReadinessMonitor>,
    pub upstreams: Arc<Upstreams>,
    pub cad: Renderer,
    pub terminals: Arc<Terminals>,
    pub admin: Admin,
    pub accounts: Arc<LocalAccounts>,
    pub started_at: Timestamp,
    pub settings: config::Http,
}

/// A handler's first argument: who called, and the services. Extracting it refuses an anonymous request.
pub struct Caller {
    pub principal: Principal,
    pub api: Arc<Api>,
}

impl Api {
    pub(super) fn backends(&self) -> Backends {
        Backends { catalog: Arc::clone(&self.catalog), upstreams: Arc::clone(&self.upstreams) }
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        Ok(Self { principal: Principal::from_request_parts(parts, api).await?, api: Arc::clone(api) })
    }
}

//! The services that handlers call, and the extractor that gives them to an authenticated request.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::auth::{LocalAccounts, Principal};
use super::error::{ApiError, Result};
use super::loop_guard::Connection;
use super::request::Backends;
use crate::admin::Admin;
use crate::cad::Renderer;
use crate::config;
use crate::harness::Catalog;
use crate::keys::{Keys, Ticket, not_allowed};
use crate::model::{KeyId, KeyLimits, Timestamp};
use crate::readiness::ReadinessMonitor;
use crate::runs::Runs;
use crate::sessions::Sessions;
use crate::terminal::service::Terminals;
use crate::upstream::Upstreams;
use crate::workdirs::Workdirs;

pub struct Api {
    pub runs: Arc<Runs>,
    pub sessions: Arc<Sessions>,
    pub workdirs: Arc<Workdirs>,
    /// The setting `workspaces`.
    pub workspaces: Vec<PathBuf>,
    pub keys: Arc<Keys>,
    pub catalog: Arc<Catalog>,
    pub readiness: Arc<ReadinessMonitor>,
    pub upstreams: Arc<Upstreams>,
    pub cad: Renderer,
    pub terminals: Arc<Terminals>,
    pub admin: Admin,
    pub accounts: Arc<LocalAccounts>,
    /// The ports that the API listens on.
    pub addresses: Vec<SocketAddr>,
    pub started_at: Timestamp,
    pub settings: config::Http,
}

/// A handler's first argument: who called, and the services. Extracting it refuses an anonymous request.
pub struct Caller {
    pub principal: Principal,
    pub api: Arc<Api>,
    pub(super) connection: Option<Connection>,
}

impl Caller {
    pub(super) fn backends(&self) -> Backends {
        let Api { catalog, upstreams, .. } = &*self.api;
        Backends {
            catalog: Arc::clone(catalog),
            upstreams: Arc::clone(upstreams),
            key: self.principal.key().cloned(),
            connection: self.connection.clone(),
        }
    }

    /// Whose data a request is about, given its query parameter `key`. `None` if it is the owner's and has none.
    pub(super) fn chosen_key(&self, label: Option<&str>) -> Result<Option<KeyId>> {
        let Some(label) = label else { return Ok(self.principal.key().map(|key| key.id)) };
        self.principal.require_owner("the parameter `key`")?;
        let unknown = || ApiError::invalid_param("key", "there is no key with this name");
        self.api.keys.by_label(label).ok_or_else(unknown).map(Some)
    }

    /// Refuses a process that one of the bridge's own agents started, whatever token it has.
    pub(super) async fn refuse_agents(&self) -> Result<()> {
        let connection = self.connection.clone();
        match tokio::task::spawn_blocking(move || connection.is_some_and(|it| it.is_from_an_agent())).await? {
            true => Err(ApiError::forbidden("an agent of this bridge cannot answer in a person's place")),
            false => Ok(()),
        }
    }

    /// Refuses a key that was not given `what`, which is a service that makes no run.
    pub(super) fn require_grant(&self, what: &str, is_given: fn(&KeyLimits) -> bool) -> Result<()> {
        match self.principal.key().filter(|key| !is_given(&key.limits)) {
            Some(_) => Err(not_allowed(format!("this route needs a key that was made with --{what}")).into()),
            None => Ok(()),
        }
    }

    /// Counts a request that makes no run against its key's limits, once it has got its `slot`. Hold both until the
    /// work is done.
    pub(super) async fn admit<T>(
        &self,
        slot: impl Future<Output = Result<T>>,
    ) -> Result<(T, Option<Ticket>)> {
        let Some(key) = self.principal.key() else { return Ok((slot.await?, None)) };
        let mut ticket = key.admit()?.without_tokens();
        let slot = slot.await?;
        self.api.keys.count_request(key, &mut ticket).await?;
        Ok((slot, Some(ticket)))
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let connection = Connection::of_request(&api.accounts.peers, &parts.extensions);
        Ok(Self {
            connection,
            principal: Principal::from_request_parts(parts, api).await?,
            api: Arc::clone(api),
        })
    }
}

//! Builds the daemon's services, connects them, and starts their background tasks.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::state_dir::StateDir;
use crate::admin::Admin;
use crate::admin::checks::MachineChecks;
use crate::cad::Renderer;
use crate::config::{self, Settings};
use crate::harness::{Catalog, JAILS_DIR};
use crate::http::{Api, LocalAccounts};
use crate::keys::Keys;
use crate::model::now;
use crate::readiness::ReadinessMonitor;
use crate::runs::{self, Runs, Scheduler};
use crate::sessions::Sessions;
use crate::store::Store;
use crate::terminal::service::{TerminalPaths, Terminals};
use crate::upstream::Upstreams;
use crate::workdirs::Workdirs;
use crate::worker::WorkerManager;
use crate::{notify, pool};

/// Also returns how many unfinished runs were recovered from an earlier daemon.
pub async fn start(
    settings: Settings,
    catalog: Catalog,
    state: &StateDir,
    store: Store,
    accounts: LocalAccounts,
    addresses: Vec<SocketAddr>,
) -> Result<(Arc<Api>, usize)> {
    let (catalog, machine_checks) = (Arc::new(catalog), MachineChecks::new(&settings, state.database()));
    let (workers, worker_socket) = (state.subdirectory("workers")?, settings.units.worker_socket.clone());
    let bridge_id = store.bridge_id().await?;
    let workers = Arc::new(WorkerManager::new(workers, settings.workers, worker_socket, &catalog));
    let idle = Arc::clone(&workers.idle);
    Keys::configure(&store, settings.keys).await.context("cannot store the keys of the settings")?;
    let keys = Keys::load(store.clone(), move |key| idle.dismiss_all_of(key)).await?;
    let pools = pool::from_catalog(&catalog, &bridge_id, &workers.idle);
    let probes = state.subdirectory(&format!("probes/{bridge_id}"))?;
    let readiness = Arc::new(ReadinessMonitor::new(&catalog, &pools, settings.health, probes));
    let (retention, workspaces) = (settings.sessions.retention.limit(), state.subdirectory("workspaces")?);
    state.subdirectory(JAILS_DIR)?;
    notify::start(store.clone(), settings.notifications).await?;
    let jails =
        runs::JailPolicy::new(state.path.clone(), settings.private_paths, settings.unserved_logins, &catalog);
    let guards = jails.guards(&catalog, &settings.cli_env);
    let workdirs = Workdirs::new(store.clone(), catalog.clone(), guards, &state.path, &settings.cli_env);
    let workdirs = Arc::new(workdirs.context("cannot prepare the directories of worktrees and snapshots")?);
    let sessions = Arc::new(Sessions::new(
        store.clone(),
        workers.clone(),
        pools.clone(),
        catalog.clone(),
        retention,
        workspaces.clone(),
        workdirs.clone(),
    ));
    let upstreams = Arc::new(Upstreams::new(settings.upstreams, settings.health));

    let context = runs::Context {
        store: store.clone(),
        registry: Arc::new(runs::Registry::new(store.clone(), settings.runs)),
        scheduler: Scheduler::new(
            settings.admission,
            settings.interactions.max_waiting,
            pools.clone(),
            store.clone(),
        ),
        limits: runs::RateLimits::load(store.clone()).await?,
        quotas: runs::Quotas::load(store.clone()).await?,
        keys: keys.clone(),
        catalog: catalog.clone(),
        readiness: readiness.clone(),
        workers: workers.clone(),
        upstream_client: upstreams.client.clone(),
        workspaces,
        workdirs: workdirs.clone(),
        jails: Arc::new(jails),
        settings: settings.runs,
        interactions: settings.interactions,
    };
    let (runs, recovered) =
        Runs::start(context, sessions.clone()).await.context("cannot take up the unfinished runs")?;
    for pool in pools.values() {
        tokio::spawn(Arc::clone(pool).keep_reconciling());
    }
    tokio::spawn(keep_health_current(readiness.clone(), upstreams.clone(), settings.health));

    let cad =
        Renderer::new(settings.cad, settings.cli_env.get("PATH").cloned(), state.subdirectory("renders")?);
    let paths = TerminalPaths { tmux_unit: settings.units.tmux_socket, ..state.terminal_paths()? };
    let terminals =
        Terminals::recover(store.clone(), paths, settings.terminal, settings.cli_env, catalog.clone())
            .await?;

    let api = Api {
        runs: Arc::new(runs),
        sessions,
        workdirs,
        workspaces: settings.workspaces,
        keys,
        catalog,
        readiness,
        upstreams,
        cad,
        terminals,
        admin: Admin::new(store, workers, pools, machine_checks, state.path.clone()),
        accounts: Arc::new(accounts),
        addresses,
        started_at: now(),
        settings: settings.http,
    };
    Ok((Arc::new(api), recovered))
}

/// An anonymous request for `/health` starts no probe, and without this would never see that a backend has recovered.
async fn keep_health_current(
    readiness: Arc<ReadinessMonitor>,
    upstreams: Arc<Upstreams>,
    settings: config::Health,
) {
    loop {
        tokio::time::sleep(settings.cache.get().max(Duration::from_secs(1))).await;
        tokio::join!(readiness.retry_failed(), upstreams.listings(false));
    }
}

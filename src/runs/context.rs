//! What all runs share, and the other parts of the daemon that they depend on.

use std::path::PathBuf;
use std::sync::Arc;

use super::{JailPolicy, Quotas, RateLimits, Registry, Scheduler};
use crate::harness::Catalog;
use crate::keys::Keys;
use crate::readiness::ReadinessMonitor;
use crate::store::Store;
use crate::workdirs::Workdirs;
use crate::worker::WorkerManager;
use crate::{config, upstream};

pub struct Context {
    pub store: Store,
    pub registry: Arc<Registry>,
    pub scheduler: Scheduler,
    pub limits: RateLimits,
    pub quotas: Quotas,
    pub keys: Arc<Keys>,
    pub catalog: Arc<Catalog>,
    pub readiness: Arc<ReadinessMonitor>,
    pub workers: Arc<WorkerManager>,
    pub upstream_client: upstream::Client,
    /// The directory that holds the scratch directories of turns that name no `cwd`.
    pub workspaces: PathBuf,
    pub workdirs: Arc<Workdirs>,
    pub jails: Arc<JailPolicy>,
    pub settings: config::Runs,
    pub interactions: config::Interactions,
}

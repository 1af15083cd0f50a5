//! Lets subcommands use the daemon's parts when no daemon is running.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::listeners;
use super::restore::as_owner_of;
use super::state_dir::{self, StateDir};
use crate::admin::checks::{self, Check, MachineChecks};
use crate::config::Settings;
use crate::harness::Catalog;
use crate::http::AccessPolicy;
use crate::keys::{ApiKey, Keys};
use crate::model::{KeyId, new_key};
use crate::os::keys_in;
use crate::pool::Pools;
use crate::readiness::{Readiness, ReadinessMonitor};
use crate::store::{self, Database, Store};
use crate::supervise::Supervised;
use crate::upstream::Upstreams;
use crate::worker::WorkerDir;

/// The keys in a state directory. No daemon can start on that directory while this exists.
pub struct OfflineKeys {
    pub keys: Arc<Keys>,
    store: Store,
    state: StateDir,
}

impl OfflineKeys {
    /// Reads the keys, and changes nothing.
    pub fn list(state_dir: &Path) -> Result<Vec<ApiKey>> {
        check_account(state_dir)?;
        let stored = Database::inspect(state_dir::database_in(state_dir))?.api_keys()?;
        Ok(stored.into_iter().map(ApiKey::new).collect())
    }

    /// Makes the database if there is none, but never migrates one.
    pub async fn open(state_dir: PathBuf) -> Result<Self> {
        check_account(&state_dir)?;
        let state = StateDir::lock(state_dir)?;
        let database = Database::inspect(state.database())?;
        ensure!(
            !database.needs_migration()?,
            "{} is from an older cli-bridge, which could not use it once it is upgraded. Nothing was changed. Start this \
             version's daemon, on loopback if it has no key or bearer yet, and run this again",
            state.database().display()
        );
        let store = database.open()?;
        Ok(Self { keys: Keys::load(store.clone(), |_| {}).await?, store, state })
    }

    /// Whether a worker of this key may still be running. Only a daemon ends it.
    pub async fn has_workers(&self, key: KeyId) -> Result<bool> {
        let dir = self.state.path.join("workers");
        let mut names = if dir.exists() { keys_in(&dir).await? } else { Vec::new() };
        names.retain(|name| WorkerDir(dir.join(name)).socket().exists());
        Ok(self.store.keys_of_workers(names).await?.values().any(|owner| *owner == key))
    }
}

/// The daemon could not write to the files that another account would make in its directory.
fn check_account(state_dir: &Path) -> Result<()> {
    ensure!(
        state_dir.metadata().ok().is_none_or(|dir| dir.uid() == rustix::process::geteuid().as_raw()),
        "no daemon is running, and {} belongs to another account. Start the daemon, or run this as that account",
        state_dir.display()
    );
    Ok(())
}

/// Puts back the copy of the database that this version can use. Returns what it did.
pub fn restore_database(state_dir: PathBuf) -> Result<String> {
    ensure!(state_dir.is_dir(), "there is no {}; name the directory with --state-dir", state_dir.display());
    let state = StateDir::lock(state_dir)?;
    as_owner_of(&state.path, || store::restore(&state.database()))
}

/// Fails if the daemon would refuse these settings. Touches neither the state nor a socket.
pub fn check(settings: &Settings) -> Result<()> {
    Catalog::new(settings.harnesses.clone())?;
    AccessPolicy::new(&settings.http).map(drop)
}

/// What a daemon with these settings would find, run by this user.
pub async fn probe_harnesses(settings: Settings) -> Result<Vec<Readiness>> {
    let (catalog, dir) = (Catalog::new(settings.harnesses)?, tempfile::tempdir()?);
    // The transcripts that a probe leaves are found and deleted by this directory's name, so it must be unique.
    let probes = dir.path().join(new_key());
    std::fs::create_dir(&probes)?;
    let readiness = ReadinessMonitor::new(&catalog, &Pools::new(), settings.health, probes);
    Ok(readiness.probe_all().await)
}

/// The checks that a daemon with these settings would make, run by this user. Nothing is started or changed.
pub async fn run_checks(settings: Settings) -> Result<Vec<Check>> {
    check(&settings)?;
    listeners::check_address(&settings)?;
    let mut checks = MachineChecks::new(&settings, state_dir::database_in(&settings.state_dir)).run();
    let upstreams = Upstreams::new(settings.upstreams.clone(), settings.health);
    let listings = upstreams.listings(true).await;
    checks.extend(checks::of_backends(&probe_harnesses(settings).await?, &listings));
    Ok(checks)
}

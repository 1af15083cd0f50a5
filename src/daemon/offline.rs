//! What the subcommands do with the daemon's parts when there is no daemon.

use std::path::PathBuf;

use anyhow::Result;

use super::listeners;
use super::state_dir::{self, StateDir};
use crate::checkup::{self, Check, Checkup};
use crate::config::Settings;
use crate::executor::{Pools, Readiness, Verdict};
use crate::harness::Catalog;
use crate::http::Guards;
use crate::store;
use crate::turn::new_key;
use crate::upstream::Upstreams;

/// Puts back the copy of the database that this version can use. Returns what it did.
pub fn restore_database(state_dir: PathBuf) -> Result<String> {
    anyhow::ensure!(
        state_dir.is_dir(),
        "there is no {}; name the directory with --state-dir",
        state_dir.display()
    );
    let state = StateDir::lock(state_dir)?;
    store::restore(&state.database())
}

/// What the daemon would refuse in these settings, short of using the state or a socket.
pub fn check(settings: &Settings) -> Result<()> {
    Catalog::new(settings.harnesses.clone())?;
    Guards::new(&settings.http).map(drop)
}

/// What a daemon with these settings would find, run by this user.
pub fn probe_harnesses(settings: Settings) -> Result<Vec<Verdict>> {
    let (catalog, dir) = (Catalog::new(settings.harnesses)?, tempfile::tempdir()?);
    // What a CLI keeps of a probe is found by this name.
    let probes = dir.path().join(new_key());
    std::fs::create_dir(&probes)?;
    let readiness = Readiness::new(&catalog, &Pools::new(), settings.health, probes);
    Ok(tokio::runtime::Runtime::new()?.block_on(readiness.fresh_verdicts()))
}

/// The checks that a daemon with these settings would make, run by this user. Nothing is started or changed.
pub fn examine(settings: Settings) -> Result<Vec<Check>> {
    check(&settings)?;
    listeners::check_address(&settings.http)?;
    let mut checks = Checkup::new(&settings, state_dir::database_in(&settings.state_dir)).of_machine();
    let upstreams = Upstreams::new(settings.upstreams.clone(), settings.health);
    let listings = tokio::runtime::Runtime::new()?.block_on(upstreams.listings(true));
    checks.extend(checkup::of_backends(&probe_harnesses(settings)?, &listings));
    Ok(checks)
}

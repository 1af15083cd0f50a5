//! The service behind the HTTP API's administrative routes.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::checks::{self, Check, MachineChecks};
use crate::model::{KeyId, Timestamp};
use crate::os::blocking;
use crate::pool::Pools;
use crate::readiness::ReadinessMonitor;
use crate::store::outbox::TargetHealth;
use crate::store::{self, DatabaseSize, Store, UsageTotals};
use crate::terminal::host::Pane;
use crate::upstream::Upstreams;
use crate::worker::{WorkerCounts, WorkerManager};

pub struct Admin {
    store: Store,
    workers: Arc<WorkerManager>,
    pools: Pools,
    machine: Arc<MachineChecks>,
    state_dir: PathBuf,
}

impl Admin {
    pub fn new(
        store: Store,
        workers: Arc<WorkerManager>,
        pools: Pools,
        machine: MachineChecks,
        state_dir: PathBuf,
    ) -> Self {
        Self { store, workers, pools, machine: Arc::new(machine), state_dir }
    }

    /// The name of each running terminal, in order, with its screen if that is wanted and tmux gives it. Blocks.
    pub fn terminals(&self, with_screens: bool) -> Vec<(String, Option<String>)> {
        let mut panes = Pane::all_in(&self.state_dir);
        panes.sort_by(|one, other| one.name.cmp(&other.name));
        let screens = if with_screens { Pane::screens(&panes) } else { vec![None; panes.len()] };
        panes.into_iter().map(|pane| pane.name).zip(screens).collect()
    }

    /// Closes the pane of the running terminal of this name. `false` if there is none. Blocks.
    pub fn close_terminal(&self, name: &str) -> io::Result<bool> {
        let pane = Pane::all_in(&self.state_dir).into_iter().find(|pane| pane.name == name);
        pane.map_or(Ok(false), |pane| pane.close().map(|()| true).map_err(io::Error::other))
    }

    pub async fn worker_counts(&self) -> io::Result<WorkerCounts> {
        self.workers.counts().await
    }

    pub async fn store_size(&self) -> io::Result<DatabaseSize> {
        let database = self.machine.database.clone();
        blocking(move || DatabaseSize::of(&database)).await
    }

    /// Why the database is damaged or takes no writes, if so.
    pub async fn store_error(&self) -> Option<store::Error> {
        self.store.check_health().await
    }

    /// Totals by day, harness, outcome and key, from the day of `since` on. With `api_key`, only that key's.
    pub async fn daily_usage(
        &self,
        since: Timestamp,
        api_key: Option<KeyId>,
    ) -> store::Result<Vec<UsageTotals>> {
        self.store.daily_totals(since, api_key).await
    }

    /// Totals by harness, outcome and key.
    pub async fn lifetime_usage(&self) -> store::Result<Vec<UsageTotals>> {
        self.store.lifetime_totals().await
    }

    pub async fn notification_targets(&self) -> store::Result<Vec<TargetHealth>> {
        self.store.notification_targets().await
    }

    /// Copies the database as it is at one moment to a temporary file. Blocks.
    pub fn backup(&self) -> io::Result<File> {
        store::snapshot(&self.machine.database)
            .map_err(|error| io::Error::other(format!("cannot copy the database: {error:#}")))
    }

    /// What has changed in the settings since the daemon started, with the fix. This reads the settings each
    /// time, because a status that is asked for just after an edit must show it.
    pub async fn settings_changes(&self) -> io::Result<Option<String>> {
        let machine = Arc::clone(&self.machine);
        blocking(move || Ok(machine.origin.changes())).await
    }

    /// Runs all of `doctor`'s checks. `callers` is the HTTP layer's own check of who may call.
    pub async fn checks(
        &self,
        readiness: &ReadinessMonitor,
        upstreams: &Upstreams,
        callers: Check,
    ) -> io::Result<Vec<Check>> {
        let machine = Arc::clone(&self.machine);
        let (all, harnesses, listings) = tokio::join!(
            blocking(move || Ok(machine.run())),
            readiness.probe_all(),
            upstreams.listings(true)
        );
        let mut all = all?;
        if let Some(file_check) = all.iter_mut().find(|check| check.name == "store") {
            checks::reconcile_with_store(file_check, &self.store).await;
        }
        all.push(callers);
        all.extend(checks::of_daemon(&self.workers, &self.pools).await);
        // A database that cannot be read has failed its own check.
        all.extend(self.notification_targets().await.into_iter().flatten().map(checks::of_notifications));
        all.extend(checks::of_backends(&harnesses, &listings));
        Ok(all)
    }
}

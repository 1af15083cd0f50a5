//! Joins the parts of this module, for the rest of the daemon.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::diffs::Diffs;
use super::files::Files;
use super::places::Places;
use super::worktrees::Worktrees;
use crate::config::Env;
use crate::harness::Catalog;
use crate::store::{Store, StoredRun};
use crate::worker::jail::Guards;

pub struct Workdirs {
    pub diffs: Diffs,
    pub worktrees: Arc<Worktrees>,
    pub files: Files,
}

impl Workdirs {
    /// Blocks.
    pub fn new(
        store: Store,
        catalog: Arc<Catalog>,
        guards: Guards,
        state_dir: &Path,
        cli_env: &Env,
    ) -> io::Result<Self> {
        let places = Arc::new(Places::new(catalog, guards, state_dir, cli_env)?);
        let worktrees = Arc::new(Worktrees::new(store.clone(), Arc::clone(&places)));
        Ok(Self {
            diffs: Diffs::new(store.clone(), Arc::clone(&places)),
            files: Files::new(store, places, Arc::clone(&worktrees)),
            worktrees,
        })
    }

    /// Call this once a run's last attempt is over, and before its end is stored. A crash in between repeats it.
    pub async fn finish_run(&self, run: &StoredRun) {
        self.diffs.finish(run).await;
        self.worktrees.leave(&run.info);
    }

    /// Removes what no run or session needs. With `rechecks`, also the kept worktrees whose work has since been merged.
    pub async fn sweep(&self, rechecks: bool) -> anyhow::Result<()> {
        let snapshots = self.diffs.sweep().await;
        self.worktrees.sweep(rechecks).await?;
        snapshots
    }
}

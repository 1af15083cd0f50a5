//! The directories that agents work in: their worktrees, their files, and what each run has changed.

use std::path::PathBuf;

use crate::config::Env;
use crate::store::{Store, StoredRun};

pub struct Workdirs;

impl Workdirs {
    pub fn new(_: Store, _state_dir: PathBuf, _cli_env: &Env, _private_paths: &[PathBuf]) -> Self {
        Self
    }

    /// Call this once a run's last attempt is over, and before its end is stored. A crash in between repeats it.
    pub async fn after_run(&self, _: &StoredRun, _used_tools: bool) {}
}

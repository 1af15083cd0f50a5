//! Where this module keeps its files, and which of agents' directories the daemon may look into.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::git::Git;
use crate::config::{Env, locate_in_home};
use crate::harness::Catalog;
use crate::harness::WORKTREES_DIR;
use crate::os::{make_private_dir, remove_tree};
use crate::pool::SCRATCH_DIR;
use crate::worker::jail::{GuardedDir, Guards, HiddenDir, Repository, worktree_around};

/// No path here has a link in it.
pub struct Places {
    pub catalog: Arc<Catalog>,
    pub guards: Guards,
    pub scratch_dirs: PathBuf,
    pub worktrees: PathBuf,
    pub snapshots: PathBuf,
    /// It is emptied when the daemon starts.
    pub temporary: PathBuf,
    search_path: Option<String>,
    /// The user's own list of files for git to ignore.
    pub ignore_file: Option<PathBuf>,
}

/// Where a conversation's CLI works.
#[derive(Clone, Copy)]
pub struct Workplace<'a> {
    pub harness: &'a str,
    pub cwd: &'a Path,
    /// The name of the conversation's scratch directory and worktrees.
    pub workspace: &'a str,
}

impl Places {
    /// Blocks.
    pub fn new(catalog: Arc<Catalog>, guards: Guards, state_dir: &Path, cli_env: &Env) -> io::Result<Self> {
        let state_dir = state_dir.canonicalize()?;
        let (worktrees, snapshots) = (state_dir.join(WORKTREES_DIR), state_dir.join("snapshots"));
        let temporary = snapshots.join("tmp");
        // A daemon that was killed may have left files there.
        let _ = remove_tree(&temporary);
        [&worktrees, &temporary].into_iter().try_for_each(|dir| make_private_dir(dir))?;
        Ok(Self {
            catalog,
            guards,
            scratch_dirs: state_dir.join("workspaces"),
            worktrees,
            snapshots,
            temporary,
            search_path: cli_env.get("PATH").cloned(),
            ignore_file: locate_in_home(".config/git/ignore", cli_env),
        })
    }

    /// For commands that may take `limit` together.
    pub fn git(&self, limit: Duration) -> Git {
        Git::new(self.search_path.clone(), self.temporary.clone(), limit)
    }

    /// Whether the directory is a container's own, and not one that this machine shares with it.
    pub fn is_in_container(&self, place: Workplace<'_>) -> bool {
        let pool = self.catalog.get(place.harness).and_then(|harness| harness.settings.pool.as_ref());
        pool.is_some_and(|pool| pool.is_remote() || place.cwd.starts_with(SCRATCH_DIR))
    }

    /// Whether `real` is in the scratch directory or a worktree of `workspace`. `None` stands for any.
    pub fn is_own(&self, real: &Path, workspace: Option<&str>) -> bool {
        let mut names =
            [&self.scratch_dirs, &self.worktrees].into_iter().filter_map(|it| worktree_around(real, it));
        names.any(|name| workspace.is_none_or(|workspace| name.starts_with(workspace)))
    }

    /// `real` must have no link in it. `workspace` is `None` for the owner, who may name any conversation's directory.
    /// Blocks.
    pub fn enter(&self, real: &Path, workspace: Option<&str>) -> Result<GuardedDir, HiddenDir> {
        if self.is_own(real, workspace) { Ok(GuardedDir::own(real.into())) } else { self.guards.enter(real) }
    }

    /// The state directory may be inside a repository, which a scratch directory is no part of. Blocks.
    pub fn repository_of(&self, real: &Path) -> Option<Repository> {
        let is_in_scratch_dir = real.starts_with(&self.scratch_dirs);
        self.guards
            .repository_of(real)
            .filter(|it| !is_in_scratch_dir || it.top.starts_with(&self.scratch_dirs))
    }
}

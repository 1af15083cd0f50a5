//! Worktrees, and the snapshots from which a run's changes are read.

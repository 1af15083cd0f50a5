//! Worktrees, diffs and files.

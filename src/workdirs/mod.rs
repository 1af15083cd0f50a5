//! The directories that agents work in: their worktrees, their files, and what each run has changed.
//!
//! The daemon has no jail, and an agent may have written anything there, a repository's settings included. So the code
//! here follows no link, keeps to what a jail would show, and lets git start no other program.

mod checkout;
mod diffs;
mod files;
mod git;
mod listing;
mod patch;
mod places;
mod service;
mod snapshot;
mod tree;
mod upload;
mod worktrees;

pub use files::{Directory, Entry, FileError, Found};
pub use places::Workplace;
pub use service::Workdirs;
pub use upload::MAX_UPLOAD_MIB;
pub use worktrees::PlannedWorktree;

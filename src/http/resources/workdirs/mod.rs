//! The routes for a run's changes, the files in its directory, and the sessions' worktrees.

pub mod diff;
mod files;
pub mod worktrees;

use crate::http::route::{Route, route};

pub const ROUTES: &[Route] = &[
    route!(diff::diff, KeysToo),
    route!(files::list_run_files, KeysToo),
    route!(files::read_run_file, KeysToo),
    route!(files::list_files, KeysToo),
    route!(files::read_file, KeysToo),
    route!(files::upload_file, KeysToo),
    route!(worktrees::list, KeysToo),
];

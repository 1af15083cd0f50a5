//! `/v1/workspaces`: the directories in which a person is likely to start work.

use crate::http::route::Route;

pub const ROUTES: &[Route] = &[];

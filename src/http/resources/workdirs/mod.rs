//! The routes for a run's changes, and for the files in its directory.

use crate::http::route::Route;

pub const ROUTES: &[Route] = &[];

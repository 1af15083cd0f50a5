//! The routes that delete runs, and sessions by their age.

use crate::http::route::Route;

pub const ROUTES: &[Route] = &[];

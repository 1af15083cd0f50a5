//! The routes by which a person takes a session over from the bridge, or hands one to it.

use crate::http::route::Route;

pub const ROUTES: &[Route] = &[];

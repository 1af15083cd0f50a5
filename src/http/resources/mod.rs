//! The routes for clients that start no turn: runs, sessions, models, profiles, images and CAD renders.

mod cad;
mod images;
mod models;
mod profiles;
mod run_body;
mod runs;
mod session_import;
mod sessions;

pub use runs::MAX_WAIT_MS;

use super::route::{Route, route};

pub const ROUTES: &[Route] = &[
    route!(runs::list),
    route!(runs::show),
    route!(runs::cancel),
    route!(runs::events),
    route!(runs::result),
    route!(sessions::list),
    route!(session_import::import),
    route!(sessions::delete),
    route!(models::list),
    route!(models::show),
    route!(profiles::list),
    route!(profiles::show),
    route!(images::generate),
    route!(cad::render),
];

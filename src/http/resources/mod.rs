//! The routes for clients that start no turn: runs, sessions, models, profiles, images and CAD renders.

mod cad;
mod images;
mod models;
mod profiles;
mod run_body;
mod run_ids;
mod runs;
mod session_import;
mod sessions;

pub use runs::MAX_WAIT_MS;

use super::route::{Route, route};

pub const ROUTES: &[Route] = &[
    route!(runs::list, KeysToo),
    route!(runs::show, KeysToo),
    route!(runs::cancel, KeysToo),
    route!(runs::events, KeysToo),
    route!(runs::result, KeysToo),
    route!(sessions::list, KeysToo),
    route!(session_import::import),
    route!(sessions::delete, KeysToo),
    route!(models::list, KeysToo),
    route!(models::show, KeysToo),
    route!(profiles::list),
    route!(profiles::show),
    route!(images::generate, KeysToo),
    route!(cad::render, KeysToo),
];

//! The routes for clients that start no turn: runs, sessions, models, profiles, images and CAD renders.

mod by_hand;
mod cad;
mod deletion;
mod images;
mod models;
mod profiles;
pub mod run_body;
pub mod run_ids;
mod runs;
mod session_import;
mod sessions;
pub mod workdirs;
mod workspaces;

pub use runs::MAX_WAIT_MS;

use super::route::{Route, route};

pub fn routes() -> impl Iterator<Item = &'static Route> {
    [ROUTES, by_hand::ROUTES, deletion::ROUTES, workdirs::ROUTES, workspaces::ROUTES].into_iter().flatten()
}

const ROUTES: &[Route] = &[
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

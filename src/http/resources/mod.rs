//! The routes that belong to no dialect: runs, interactions, sessions, models, profiles, images and CAD renders.

mod by_hand;
mod cad;
mod deletion;
mod images;
pub mod input;
pub mod interactions;
pub mod models;
mod profiles;
mod quota;
pub mod record;
pub mod run_body;
pub mod run_ids;
pub mod runs;
mod session_import;
mod session_record;
mod sessions;
pub mod start;
pub mod workdirs;
mod workspaces;

pub use runs::MAX_WAIT_MS;

use super::route::{Route, route};

pub fn routes() -> impl Iterator<Item = &'static Route> {
    [ROUTES, by_hand::ROUTES, deletion::ROUTES, workdirs::ROUTES, workspaces::ROUTES].into_iter().flatten()
}

const ROUTES: &[Route] = &[
    route!(runs::list, KeysToo),
    route!(start::create, KeysToo),
    route!(runs::show, KeysToo),
    route!(record::show, KeysToo),
    route!(input::add, KeysToo),
    route!(runs::cancel, KeysToo),
    route!(runs::events, KeysToo),
    route!(runs::result, KeysToo),
    route!(interactions::list, KeysToo),
    route!(interactions::respond, KeysToo),
    route!(quota::list),
    route!(quota::forget),
    route!(sessions::list, KeysToo),
    route!(session_record::show, KeysToo),
    route!(session_import::import),
    route!(sessions::delete, KeysToo),
    route!(models::list, KeysToo),
    route!(models::show, KeysToo),
    route!(profiles::list),
    route!(profiles::show),
    route!(images::generate, KeysToo),
    route!(cad::render, KeysToo),
];

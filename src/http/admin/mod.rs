//! The operator's routes: health, status, usage, metrics, terminals, checks, keys and backups.

mod backup;
mod health;
mod keys;
mod metrics;
mod status;
mod terminals;

pub use health::{Backend, ProbeQuery, Reason};
pub use keys::KeyBody;

use super::route::{Route, route};

pub const ROUTES: &[Route] = &[
    route!(status::index, KeysToo),
    route!(status::status),
    route!(status::usage, KeysToo),
    route!(status::checks),
    route!(metrics::scrape),
    route!(terminals::list),
    route!(terminals::kill),
    route!(backup::take),
    route!(keys::list),
    route!(keys::create),
    route!(keys::revoke),
];

/// The routes that an anonymous caller can reach.
pub const OPEN_ROUTES: &[Route] = &[route!(health::health, KeysToo)];

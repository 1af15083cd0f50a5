//! The operator's routes: health, status, usage, metrics, terminals, checks and backups.

mod backup;
mod health;
mod metrics;
mod status;
mod terminals;

pub use health::{Backend, ProbeQuery, Reason};

use super::route::{Route, route};

pub const ROUTES: &[Route] = &[
    route!(status::index),
    route!(status::status),
    route!(status::usage),
    route!(status::checks),
    route!(metrics::scrape),
    route!(terminals::list),
    route!(backup::take),
];

/// The routes that an anonymous caller can reach.
pub const OPEN_ROUTES: &[Route] = &[route!(health::health)];

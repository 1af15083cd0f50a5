//! Finds out whether each harness can take a turn. A *probe* runs its CLI to learn the version, login or models.

mod check;
mod monitor;
pub mod probe;
mod state;
mod target;
mod version_cache;

pub use monitor::ReadinessMonitor;
pub use state::{Readiness, State};

//! What the operator can ask about the bridge itself: its health, load and usage, a backup, and `doctor`'s checks.

pub mod checks;
mod service;

pub use service::Admin;

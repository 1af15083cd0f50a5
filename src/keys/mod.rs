//! API keys: each gives one app its own runs and sessions, and only as much power as its limits allow.
//!
//! `service` makes, finds and revokes keys. `rules` says what a key may ask for, and `meter` how much.

mod key;
mod meter;
mod rules;
mod service;
mod workspaces;

pub use key::{ApiKey, KeyState};
pub use meter::{LimitReached, Ticket};
pub use rules::not_allowed;
pub use service::{KeyError, Keys};

//! Hands a session to a person in its CLI's interactive form, and takes over one that a person began there.
//!
//! `runs/session_hold.rs` keeps turns out of a session while it is open.

mod adopt;
mod error;
mod open;
mod planted;
mod saved;

pub use adopt::{Adopted, Adoption};
pub use error::ByHandError;
pub use open::HandLaunch;

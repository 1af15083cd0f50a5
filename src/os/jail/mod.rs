//! Runs a command inside bubblewrap. Everything here blocks.
//!
//! [`Rules`] say what the command may see and change, and are compiled to a [`Plan`] of mounts. `cli-bridge jail` reads
//! the plan from a file, and becomes bubblewrap. Which paths get which rule is decided in `worker::jail`.

mod compile;
pub mod enter;
pub mod pin;
mod placeholders;
mod plan;
mod rules;
mod trial;
mod view;

pub use compile::{Covered, compile};
pub use placeholders::{Placeholder, Placeholders, is_placeholder};
pub use rules::{Rule, Rules, resolve};
pub use trial::find_bubblewrap;
pub use view::View;

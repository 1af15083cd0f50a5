//! A pane's host: the process that tmux runs. It owns one interactive CLI on its terminal, and sees a turn
//! through with or without a daemon.
//!
//! Like a worker, it has no async runtime: a few threads block on one source each and feed one loop.

mod callback;
mod cli;
mod files;
mod home;
mod host;
mod inputs;
mod journal;
mod looks;
mod relay;
mod transcript;
mod window;

pub use callback::{editor, hook};
pub use home::{Address, Home, MARK, Settle};
pub use host::run;
pub use relay::relay;

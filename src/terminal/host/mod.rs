//! A terminal's host: the process that tmux runs in the pane. It owns one interactive CLI, and follows its turns with
//! or without a daemon.
//!
//! Like a worker, it has no async runtime. A few threads each block on one source of `inputs`, and feed the `event_loop`.

mod callback;
mod capture_schedule;
mod cli;
mod dir;
mod event_loop;
mod files;
mod inputs;
mod journal;
mod pane;
mod transcript;

pub use callback::{editor, hook};
pub(super) use dir::{HostDir, HostSetup};
pub use event_loop::run;
pub use pane::Pane;

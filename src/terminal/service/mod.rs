//! The daemon's side of terminals.
//!
//! [`Terminals`] queues each command for its terminal's `task`, so one terminal's commands run in order and hold up no
//! other's. The task sends requests to the terminal's host. It turns the host's reports into events (`progress`), and
//! stores them in the `event_log`, from which every client reads.

mod create;
mod event_log;
mod progress;
mod questions;
mod queued;
mod record;
mod shared;
mod task;
mod terminals;

pub use create::TerminalPaths;
pub use record::OpenQuestion;
pub use terminals::Terminals;
pub(super) use {
    questions::QuestionRef,
    queued::{QueuedCommand, Reply, ReplySlot},
};

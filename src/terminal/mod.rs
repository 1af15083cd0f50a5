//! The terminal protocol, with which a program drives interactive CLIs that run in tmux.
//!
//! ```text
//! client ──▶ socket ──▶ service ══╗
//!                                 ╠═ link ═▶ host ──▶ tmux ──▶ CLI
//! worker (claude-tui) ──▶ relay ══╝
//! ```
//!
//! Each part uses only those below it.
//!
//! | Part | Job |
//! |---|---|
//! | `socket` | Clients' connections: reads commands, and writes replies and events |
//! | `service` | The daemon's side: a task for each terminal, and the stored log of events |
//! | `relay` | Takes the daemon's place for `claude-tui`, so that a worker can use a terminal as its CLI |
//! | `host` | The process in each tmux pane. It owns the CLI, and outlives the daemon |
//! | `parsers` | A parser for each CLI's screen and transcript, and turn tracking. No I/O |
//! | `link` | The messages between a host and its owner, which are a released format |
//! | `protocol` | Commands and events as clients see them |
//! | `tmux` | Runs tmux, with a timeout on every call |

pub mod host;
mod link;
mod parsers;
mod protocol;
pub mod relay;
pub mod service;
pub mod socket;
pub mod tmux;

pub use protocol::{Choice, State};

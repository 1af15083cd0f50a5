//! Starting, finding, adopting and linking to a process that outlives the daemon: a worker, or a terminal's host.
//!
//! Each such process has a directory with a socket and a [`Spool`]. A connection to the socket is a *link*. On every
//! link the process sends a greeting, takes commands, and sends reports, which are a copy of its spool.
//!
//! [`Supervised`] describes one kind of process. [`Supervisor`] is the daemon's end of a link, and [`DaemonLink`] is
//! the process's end.

mod daemon_link;
pub mod link;
mod spool;
mod supervisor;
pub mod threads;

pub use daemon_link::{DaemonLink, LinkEvent, Received};
pub use link::Supervised;
pub use spool::Spool;
pub use supervisor::{LINK_TIMEOUT, Supervisor};

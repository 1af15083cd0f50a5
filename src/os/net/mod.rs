//! Connection handling that the HTTP server and the terminal socket share: who the peer is, whether it still reads, and
//! which idle connection to close. Also the TLS setup for HTTP clients.

mod diag;
mod holders;
mod jails;
mod limiter;
mod peer;
mod stall;
pub mod tls;

pub use jails::{Jails, listening_unix_sockets, record_jail};
pub use limiter::{Activity, ConnectionLimiter, ConnectionPermit};
pub use peer::{Peer, Peers, SocketId, WORKER_NAME};
pub use stall::StallGuard;

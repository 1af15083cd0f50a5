//! What both servers need to know of a connection: who is at its other end, whether it is being read, and
//! whether it can give up its place.

mod diag;
mod output;
mod peer;
mod room;

pub use output::Output;
pub use peer::{Ends, Peer, Peers};
pub use room::{Activity, Place, Room};

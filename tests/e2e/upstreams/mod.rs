//! What is passed on over HTTP. No vendor's service is ever called: each upstream is a stand-in.

mod cancellation;
mod images;
mod providers;
mod sandbox;
mod tls;

use std::thread;

use crate::support::{Call, Exchange, Setup, StandIn, Stream};

fn with_upstreams(settings: &str) -> Setup {
    Setup::new(settings).env("BRIDGE_BACKENDS", "echo,claude,passthrough,sandbox")
}

/// The upstream's end of a stream that has just opened, and the client's.
fn open_stream(upstream: &StandIn, call: Call) -> (Exchange, Stream) {
    let client = thread::spawn(|| call.stream());
    let mut asked = upstream.next();
    asked.open_stream();
    (asked, client.join().unwrap())
}

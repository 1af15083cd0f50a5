//! What is passed on over HTTP. No vendor's service is ever called: each upstream is a stand-in.

mod cancellation;
mod dialects;
mod embeddings;
mod images;
mod listing;
mod ownership;
mod providers;
mod sandbox;
mod tls;

use std::thread;

use serde_json::Value;

use crate::support::{Bridge, Call, Exchange, Setup, StandIn, Stream};

fn with_upstreams(settings: &str) -> Setup {
    Setup::new(settings).env("BRIDGE_BACKENDS", "echo,claude,passthrough,sandbox")
}

fn local(settings: &str) -> (StandIn, Bridge) {
    let upstream = StandIn::start();
    let setup = with_upstreams(&format!("[providers.local]\nbase_url = '{}/v1/'\n{settings}", upstream.url));
    (upstream, setup.start())
}

fn create_key(bridge: &Bridge, name: &str, limits: Value) -> String {
    let reply = bridge.call("POST", "/v1/keys").with("name", name).with("limits", limits).send();
    reply.body["key"].as_str().unwrap_or_else(|| panic!("{}", reply.text)).into()
}

fn tokens_of(bridge: &Bridge, name: &str) -> Value {
    let keys = bridge.get("/v1/keys").body;
    keys["data"].as_array().unwrap().iter().find(|key| key["name"] == name).unwrap()["tokensToday"].clone()
}

/// The upstream's end of a stream that has just opened, and the client's.
fn open_stream(upstream: &StandIn, call: Call) -> (Exchange, Stream) {
    let client = thread::spawn(|| call.stream());
    let mut asked = upstream.next();
    asked.open_stream();
    (asked, client.join().unwrap())
}

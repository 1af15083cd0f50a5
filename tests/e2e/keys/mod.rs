//! API keys: who gets in with one, what it can see, and what it may do.

mod access;
mod command_line;
mod isolation;
mod limits;
mod revocation;
mod routes;
mod settings;
mod tokens;
mod tools;

use serde_json::{Value, json};

use crate::support::{Bridge, Call, Setup, Stream, passes};

const UNAUTHORIZED: &str = "invalid_authentication_error";
const FORBIDDEN: &str = "permission_error";

/// Runs `cli-bridge keys`, and returns what it printed.
#[track_caller]
fn keys(setup: &Setup, args: &[&str]) -> String {
    passes(setup.command().arg("keys").args(args))
}

/// `words` is the key's name, and then its options.
#[track_caller]
pub fn create(setup: &Setup, words: &str) -> String {
    keys(setup, &Vec::from_iter(["create"].into_iter().chain(words.split(' ')))).trim_end().into()
}

/// A daemon with a port of its own, so that a subcommand cannot reach another test's.
fn start(settings: &str) -> Bridge {
    Setup::new(settings).with_own_port().start()
}

/// A plain chat that goes on for longer than any test.
fn endless(bridge: &Bridge, key: &str, run: &str) -> Call {
    bridge.chat("echo/slow", &"word ".repeat(10_000)).key(key).run(run)
}

fn under_way(call: Call) -> Stream {
    let mut stream = call.stream();
    stream.events(1);
    stream
}

fn respond(bridge: &Bridge, input: impl Into<Value>) -> Call {
    bridge.call("POST", "/v1/responses").with("model", "echo").with("input", input)
}

/// The values of `field` in a list.
#[track_caller]
fn column(call: Call, field: &str) -> Value {
    let reply = call.send();
    let rows = reply.body["data"].as_array().unwrap_or_else(|| panic!("{}", reply.text));
    json!(Vec::from_iter(rows.iter().map(|row| &row[field])))
}

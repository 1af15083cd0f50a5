//! A daemon meets workers and terminal hosts of another release.

mod newer;
mod released;

use serde_json::json;

use crate::support::{Bridge, Client, Setup};

/// Starts a daemon with a shell in the terminal `s`, whose first turn has printed `a` and waits at the gate.
fn start_held_terminal(setup: Setup) -> Option<Bridge> {
    let bridge = setup.with_tmux()?.start();
    let mut client = bridge.connect();
    client.ask("create", json!({ "cli": "sh", "env": { "PS1": "$ " } }), "ready");
    client.send("echo a; read _ <$HOME/gate; echo b");
    client.wait_for_text("a");
    Some(bridge)
}

/// The end of that turn, which must be its only one.
fn end_of_turn(client: &mut Client) -> serde_json::Value {
    let end = client.find(|event| event["event"] == "complete" || event["event"] == "error");
    assert_eq!(client.ends(), 1);
    end
}

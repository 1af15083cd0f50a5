//! The end of a key, by `keys revoke` or by its expiry.

use std::io::Read;
use std::thread;

use serde_json::json;

use super::{UNAUTHORIZED, column, create, endless, keys, start, under_way};
use crate::support::{Bridge, Setup, eventually, is_alive};

fn status(bridge: &Bridge, run: &str) -> String {
    bridge.get(&format!("/v1/runs/{run}?wait_ms=30000")).body["status"].as_str().unwrap().into()
}

#[test]
fn revoking_breaks_off_streams_and_ends_turns_and_what_they_left_running() {
    let mut bridge = start("");
    let key = create(&bridge.setup, "app --agent");
    bridge.chat("sh", "detach").key(&key).send().answer();
    let mut stream = endless(&bridge, &key, "running").session("s").with("stream", true).open();
    let queued = endless(&bridge, &key, "queued").session("s");
    let queued = thread::spawn(|| queued.send());
    eventually("it is queued", || bridge.get("/v1/runs/queued@app").status == 200);

    keys(&bridge.setup, &["revoke", "app"]);
    let mut received = Vec::new();
    assert!(stream.read_to_end(&mut received).is_err() && !received.ends_with(b"[DONE]\n\n"));
    assert_eq!(queued.join().unwrap().error(401, UNAUTHORIZED), "the key is revoked");
    assert_eq!(status(&bridge, "running@app"), "cancelled");
    assert_ne!(status(&bridge, "queued@app"), "done");
    eventually("nothing of it is left", || bridge.setup.processes().is_empty());
    bridge.restart();
    bridge.call("GET", "/v1/runs/running").key(&key).send().error(401, UNAUTHORIZED);
}

#[test]
fn a_key_that_is_revoked_while_the_daemon_is_down_loses_its_turns_at_the_start() {
    let mut bridge = start("");
    let [key, other] = ["app", "other"].map(|name| create(&bridge.setup, name));
    let _streams = [&key, &other].map(|key| under_way(endless(&bridge, key, "r")));
    bridge.crash();
    keys(&bridge.setup, &["revoke", "app"]);
    bridge.restart();
    assert_eq!(status(&bridge, "r@app"), "cancelled");
    assert_eq!(bridge.get("/v1/runs/r@other").body["status"], "running");
}

#[test]
fn an_expiry_ends_the_key_and_its_turn_and_frees_its_name() {
    let Some(setup) = Setup::new("").with_own_port().with_own_clock() else { return };
    let mut bridge = setup.env("FAKETIME_NO_CACHE", "1").start();
    let key = create(&bridge.setup, "app --expires 12h");
    let _stream = under_way(endless(&bridge, &key, "r"));
    bridge.setup.set_clock(1);
    assert_eq!(
        bridge.call("GET", "/v1/runs").key(&key).send().error(401, UNAUTHORIZED),
        "the key is expired"
    );
    assert_eq!(status(&bridge, "r@app"), "cancelled");
    bridge.restart();
    bridge.call("GET", "/v1/runs").key(&key).send().error(401, UNAUTHORIZED);
    create(&bridge.setup, "app");
    assert_eq!(column(bridge.call("GET", "/v1/keys"), "state"), json!(["revoked", "active"]));
}

#[test]
fn what_a_key_left_running_ends_with_it_across_a_restart() {
    let mut bridge = start("");
    let [offline, online, kept] = ["offline", "online", "kept"].map(|name| {
        let key = create(&bridge.setup, &format!("{name} --agent"));
        bridge.chat("sh", "used execute; detach").key(&key).session("s").send().pid()
    });
    create(&bridge.setup, "unused");
    bridge.crash();
    let revoke = |name| bridge.setup.command().args(["keys", "revoke", name]).output().unwrap().stderr;
    let warns = |name| String::from_utf8_lossy(&revoke(name)).contains("still has workers");
    assert_eq!(["offline", "unused"].map(warns), [true, false]);
    // Only its run now says whose this worker is.
    bridge.setup.database().execute("DELETE FROM sessions WHERE api_key = 2", []).unwrap();
    bridge.restart();
    eventually("the revoked key's process is gone", || !is_alive(offline));
    assert!(is_alive(online));
    keys(&bridge.setup, &["revoke", "online"]);
    eventually("the process with no session is gone", || !is_alive(online));
    assert!(is_alive(kept));
}

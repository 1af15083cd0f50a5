//! How many turns run at once, and in what order.

use std::thread;
use std::time::Instant;

use serde_json::json;

use crate::support::{Bridge, eventually, text_of};

#[test]
fn a_full_queue_refuses_and_binds_nothing() {
    let bridge = Bridge::start("[admission]\nmax_active = 1\nmax_queue = 1\nqueue_timeout_ms = 0");
    let _active = bridge.chat("sh", "say a; hold").stream();
    let call = bridge.chat("sh", "say queued");
    let queued = thread::spawn(|| call.send());
    eventually("it waits", || bridge.get("/health").body["admission"]["queued"] == 1);

    let refused = bridge.chat("sh", "say refused").run("r").send();
    refused.error(503, "admission_rejected");
    assert_eq!((refused.header("Retry-After"), refused.header("X-Should-Retry")), ("5", ""));
    assert_eq!(refused.body["error"]["reason"], "queue_full");
    assert_eq!(
        refused.body["error"]["admission"],
        json!({ "active": 1, "queued": 1, "maxActive": 1, "maxQueue": 1 })
    );

    bridge.open_gate();
    assert_eq!(queued.join().unwrap().answer(), "queued ");
    assert_eq!(bridge.chat("sh", "say other").run("r").send().answer(), "other ");
}

#[test]
fn a_wait_in_the_queue_has_a_limit() {
    let bridge = Bridge::start("[admission]\nmax_active = 1\nqueue_timeout_ms = 20");
    let _active = bridge.chat("sh", "say a; hold").stream();
    assert_eq!(bridge.chat("echo", "hi").run("r").send().body["error"]["reason"], "queue_timeout");
    assert_eq!(bridge.get("/v1/runs/r").status, 404);
    assert_eq!(bridge.get("/health").body["admission"]["queued"], 0);
}

#[test]
fn turns_of_a_conversation_run_one_at_a_time_in_order() {
    let bridge = Bridge::start("");
    let _first = bridge.chat("sh", "say a; hold").session("s").stream();
    let later = ["1", "2", "3"].map(|n| bridge.chat("sh", &format!("say {n}")).session("s").run(n).stream());
    assert_eq!(bridge.get("/v1/runs/1").body["queued"], true);
    assert_eq!(bridge.chat("sh", "say apart").session("other").send().answer(), "apart ");
    assert_eq!(bridge.cancel("2").body["cancelled"], true);

    bridge.open_gate();
    assert_eq!(later.map(|stream| text_of(&stream.rest())), ["1 ", "", "3 "]);
    assert_eq!(bridge.prompts(), ["say a; hold", "say apart", "say 1", "say 3"]);
}

#[test]
fn a_cancel_waits_for_a_request_that_has_yet_to_bind_its_id() {
    let bridge = Bridge::start("[admission]\nmax_active = 1\nqueue_timeout_ms = 0");
    let _active = bridge.chat("sh", "say a; hold").stream();
    let call = bridge.chat("sh", "sleep 600").run("r");
    let queued = thread::spawn(|| call.send());
    eventually("it waits", || bridge.get("/health").body["admission"]["queued"] == 1);
    let began = Instant::now();
    bridge.call("POST", "/v1/runs/r/cancel?wait_ms=300").send().error(404, "not_found_error");
    assert!(began.elapsed().as_millis() >= 300, "it did not wait");
    let cancel = bridge.call("POST", "/v1/runs/r/cancel?wait_ms=30000");
    let cancel = thread::spawn(|| cancel.send());
    bridge.open_gate();
    assert_eq!(cancel.join().unwrap().body["cancelled"], true);
    queued.join().unwrap().error(409, "run_cancelled");
}

//! Tests of the pi driver on made-up output.

use serde_json::{Value, json};

use crate::harness::tests::replay::{Replay, ask, ask_with_image};
use crate::model::{Permissions, Turn};

fn prompted(turn: &Turn) -> Replay {
    let mut pi = Replay::start("pi", Permissions::Full, None, turn);
    pi.feed(
        json!({ "type": "response", "command": "get_state", "data": { "sessionId": "s", "model": { "input": ["text"] } } }),
    );
    pi
}

fn call(text: &str, stop_reason: &str) -> [Value; 2] {
    let message =
        json!({ "role": "assistant", "stopReason": stop_reason, "usage": { "input": 3, "output": 1 } });
    [
        json!({ "type": "message_update", "assistantMessageEvent": { "type": "text_delta", "delta": text } }),
        json!({ "type": "message_end", "message": message }),
    ]
}

#[test]
fn a_message_that_is_tried_again_takes_the_place_of_the_broken_one() {
    let mut pi = prompted(&ask("hi"));
    call("x", "error").into_iter().chain(call("a", "length")).for_each(|line| pi.feed(line));
    pi.feed(json!({ "type": "agent_settled" }));
    assert_eq!(pi.reported, ["session", "text x", "Event(Retract(1))", "text a", "Length 6+2"]);
}

#[test]
fn an_extension_that_asks_a_person_is_turned_down() {
    let mut pi = prompted(&ask("hi"));
    pi.feed(json!({ "type": "extension_ui_request", "id": "q", "method": "confirm", "message": "Sure?" }));
    assert_eq!(*pi.last_written(), json!({ "type": "extension_ui_response", "id": "q", "cancelled": true }));
}

#[test]
fn an_image_for_a_model_that_takes_none_is_refused() {
    assert_eq!(prompted(&ask_with_image()).reported, ["InvalidRequest"]);
}

#[test]
fn an_older_one_is_not_done_while_it_retries_or_compacts() {
    let mut pi = Replay::oldest("pi");
    pi.feed(json!({ "type": "response", "command": "get_state", "data": { "sessionId": "s" } }));
    let mut run = |stop_reason, will_retry, is_compacting| {
        pi.feed(json!({ "type": "agent_start" }));
        call("a", stop_reason).iter().for_each(|line| pi.feed(line));
        pi.feed(json!({ "type": "agent_end", "willRetry": will_retry }));
        let state = json!({ "isCompacting": is_compacting });
        pi.feed(json!({ "type": "response", "command": "get_state", "id": "is-over", "data": state }));
    };
    run("error", true, false);
    run("error", false, true);
    run("stop", false, false);
    assert_eq!(pi.reported, ["session", "text a", "Stop 9+3"]);
}

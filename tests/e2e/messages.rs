//! `/v1/messages`. The SDK's view of it is in `clients`.

use serde_json::json;

use crate::support::{Bridge, Call};

fn create(bridge: &Bridge, model: &str, text: &str) -> Call {
    bridge
        .call("POST", "/v1/messages")
        .asking(model, text)
        .with("max_tokens", 100)
        .header("x-api-key", "sesame")
}

#[test]
fn a_stream_has_anthropics_events_and_names_its_stop_sequence() {
    let bridge = Bridge::start("");
    let events =
        create(&bridge, "echo", "one two").with("stop_sequences", json!(["x", "wo"])).stream().all_named();
    let mut kinds = Vec::from_iter(events.iter().map(|event| event["type"].as_str().unwrap()));
    kinds.dedup();
    assert_eq!(
        kinds.join(" "),
        "message_start content_block_start content_block_delta content_block_stop message_delta message_stop"
    );
    assert_eq!(String::from_iter(events.iter().filter_map(|event| event["delta"]["text"].as_str())), "one t");
    assert_eq!(
        events[events.len() - 2]["delta"],
        json!({ "stop_reason": "stop_sequence", "stop_sequence": "wo" })
    );

    let broken = create(&bridge, "sh", "say half; exit 1").stream().all_named().pop().unwrap();
    assert_eq!(json!([broken["type"], broken["error"]["type"]]), json!(["error", "api_error"]));
}

#[test]
fn every_error_has_anthropics_shape() {
    let bridge = Bridge::start("[http]\nbearer = 'sesame'");
    let hi = || create(&bridge, "echo", "hi");
    for (call, status, kind) in [
        (hi().header("x-api-key", "wrong"), 401, "authentication_error"),
        (hi().header("Origin", "http://other.test"), 403, "permission_error"),
        (hi().raw_body("{"), 400, "invalid_request_error"),
        (hi().with("tools", json!([{ "description": "It has no name." }])), 400, "invalid_request_error"),
        (
            hi().with("messages", json!([{ "role": "user", "content": [{ "type": "document" }] }])),
            400,
            "invalid_request_error",
        ),
        (hi().with("model", "nobody/x"), 404, "not_found_error"),
        (create(&bridge, "sh", "say half; exit 1"), 502, "api_error"),
    ] {
        let reply = call.send();
        assert_eq!(
            json!([reply.status, reply.body["type"], reply.body["error"]["type"]]),
            json!([status, "error", kind])
        );
        assert!(reply.body["error"]["message"].is_string());
    }
}

#[test]
fn tokens_are_counted_as_four_characters_each() {
    let bridge = Bridge::start("");
    let call =
        bridge.call("POST", "/v1/messages/count_tokens").asking("claude", "éééé1234").with("system", "abcd");
    assert_eq!(call.send().body, json!({ "input_tokens": 3, "estimated": true }));
}

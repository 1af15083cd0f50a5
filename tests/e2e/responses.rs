//! `/v1/responses`. The SDKs' view of it is in `clients`.

use serde_json::{Value, json};

use crate::support::{Bridge, Call, Model, Setup};

fn create(bridge: &Bridge, model: &str, input: impl Into<Value>) -> Call {
    bridge.call("POST", "/v1/responses").with("model", model).with("input", input)
}

fn text(response: &Value) -> &Value {
    &response["output"][0]["content"][0]["text"]
}

#[test]
fn a_background_stream_is_taken_up_after_a_crash_with_nothing_missing_or_doubled() {
    let mut bridge = Bridge::start("cancel_on_disconnect = true");
    let mut stream = create(&bridge, "sh", "say one; hold; say two").with("background", true).stream();
    let mut events = Vec::from_iter((0..5).map(|_| stream.named().unwrap()));
    let path = format!("/v1/responses/{}", events[0]["response"]["id"].as_str().unwrap());
    drop(stream);
    let so_far = bridge.get(&path).body;
    assert_eq!(json!([so_far["status"], text(&so_far)]), json!(["in_progress", "one "]));

    bridge.restart();
    bridge.open_gate();
    events.extend(bridge.call("GET", &format!("{path}?stream=true&starting_after=4")).stream().all_named());
    let kinds = "created in_progress output_item.added content_part.added output_text.delta output_text.delta \
                 output_text.done content_part.done output_item.done completed";
    let expected =
        kinds.split(' ').zip(0..).map(|(kind, number)| json!([format!("response.{kind}"), number]));
    assert_eq!(
        Vec::from_iter(events.iter().map(|it| json!([it["type"], it["sequence_number"]]))),
        Vec::from_iter(expected)
    );
    assert_eq!(events[9]["response"], bridge.get(&path).body);
    assert_eq!((text(&events[9]["response"]), bridge.prompts().len()), (&json!("one two "), 1));
}

#[test]
fn a_response_can_be_cancelled_deleted_or_left_unstored() {
    let bridge = Bridge::start("");
    let call =
        create(&bridge, "sh", "hold").run("r").with("background", true).with("metadata", json!({ "a": "b" }));
    let begun = call.header("X-Tangle-Forwarded-Authorization", "secret").send().body;
    assert_eq!(
        json!([begun["id"], begun["status"], begun["metadata"]]),
        json!(["resp_r", "in_progress", { "a": "b" }])
    );
    let follow = || create(&bridge, "sh", "say hi").with("previous_response_id", "resp_r").send();
    assert!(follow().error(400, "invalid_request_error").contains("has not ended"));
    assert_eq!(bridge.call("POST", "/v1/responses/resp_r/cancel").send().body["status"], "cancelled");

    assert_eq!(bridge.call("DELETE", "/v1/responses/resp_r").send().body["deleted"], true);
    bridge.get("/v1/responses/resp_r").error(404, "not_found_error");
    assert_eq!(follow().body["error"]["param"], "previous_response_id");

    assert_eq!(text(&create(&bridge, "echo", "hi").run("unstored").with("store", false).send().body), "hi");
    bridge.get("/v1/responses/resp_unstored").error(404, "not_found_error");
}

#[test]
fn a_later_response_inherits_messages_and_items_but_no_instructions() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_claude(Setup::new("")).map(Setup::start) else { return };
    let input = json!([{ "role": "developer", "content": "MARK-kept" }, { "role": "user", "content": "@@b64 TUFSSy1zYWlk" }]);
    // Its twin does not keep it from being resumed, since the id says which is meant.
    let [first, _twin] = [(); 2]
        .map(|()| create(&bridge, "claude", input.clone()).with("instructions", "MARK-dropped").send().body);
    let second =
        create(&bridge, "claude", "@@recall").with("previous_response_id", first["id"].clone()).send();
    assert_eq!((text(&second.body), second.resumed()), (&json!("recall: MARK-kept MARK-said"), true));

    let input = json!([{ "type": "item_reference", "id": first["output"][0]["id"] }, { "role": "user", "content": "@@recall" }]);
    assert_eq!(text(&create(&bridge, "claude", input).send().body), "recall: MARK-said");
}

#[test]
fn an_early_end_or_a_failure_is_never_taken_for_a_success() {
    let bridge = Bridge::start("");
    let cut = create(&bridge, "echo", "one two three").with("max_output_tokens", 1).send().body;
    assert_eq!(
        json!([cut["status"], cut["incomplete_details"]["reason"], text(&cut)]),
        json!(["incomplete", "max_output_tokens", "one "])
    );

    create(&bridge, "sh", "say half; exit 1").run("failed").send().error(502, "upstream");
    let events = bridge.call("GET", "/v1/responses/resp_failed?stream=true").stream().all_named();
    let [.., error, last] = &events[..] else { panic!("{events:?}") };
    assert_eq!(
        json!([error["error"]["code"], last["type"], text(&last["response"])]),
        json!(["upstream", "response.failed", "half "])
    );
}

#[test]
fn what_cannot_be_served_is_refused_by_name() {
    let bridge = Bridge::start("");
    for (field, value, param) in [
        ("conversation", json!("conv_1"), "conversation"),
        ("tools", json!([{ "type": "function" }]), "tools[0]"),
        ("input", json!(" "), "input"),
        ("input", json!([{ "type": "computer_call" }]), "input[0].type"),
        ("input", json!([{ "type": "function_call_output", "output": "x" }]), "input[0]"),
        (
            "input",
            json!([{ "role": "user", "content": [{ "type": "input_audio" }] }]),
            "input[0].content[0].type",
        ),
        ("input", json!([{ "type": "item_reference", "id": "other" }]), "input[0]"),
    ] {
        let reply = create(&bridge, "echo", "hi").with(field, value).send();
        assert_eq!((reply.status, &reply.body["error"]["param"]), (400, &json!(param)), "{}", reply.body);
    }
}

#[test]
fn a_previous_response_never_leads_into_a_session_that_is_not_its_own() {
    let bridge = Bridge::start("");
    create(&bridge, "sh", "say same").send();
    let named = create(&bridge, "sh", "say same").session("s").send().body["id"].take();
    let next = || create(&bridge, "sh", "say more").with("previous_response_id", named.clone());
    assert!(!next().send().resumed());
    assert!(next().session("s").send().error(400, "invalid_request_error").contains("session id"));
}

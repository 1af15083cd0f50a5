//! What is stored at a provider, where every key is the owner.

use serde_json::{Value, json};

use super::{create_key, local, open_stream};
use crate::support::{Bridge, Call, StandIn};

const NOT_FOUND: &str = "not_found_error";

fn respond(bridge: &Bridge, key: &str) -> Call {
    bridge.call("POST", "/v1/responses").with("model", "local/m").with("input", "hi").key(key)
}

fn response(name: &str) -> Value {
    json!({ "id": format!("resp_{name}"), "status": "completed", "output": [{ "type": "message", "id": format!("msg_{name}") }] })
}

#[test]
fn a_key_reaches_its_own_responses_and_no_others() {
    let second = StandIn::start();
    let (upstream, mut bridge) = local(&format!("[providers.second]\nbase_url = '{}'", second.url));
    let [one, other] = ["one", "other"].map(|name| create_key(&bridge, name, json!({})));
    let (theirs, next) = (response("one").to_string(), response("next").to_string());
    upstream.answer(respond(&bridge, &one).run("r"), 200, &theirs);
    bridge.restart();

    let following = |key| respond(&bridge, key).with("previous_response_id", "resp_one");
    let with_item = |key, item: Value| respond(&bridge, key).with("input", json!([item]));
    let at = |method, path: &str, key| bridge.call(method, &format!("/v1/responses/{path}")).key(key);
    for call in [
        following(&other),
        following(&one).with("model", "second/m"),
        following(&one).with("model", "echo"),
        respond(&bridge, &one).with("model", "echo").with("previous_response_id", "resp_r"),
        respond(&bridge, &other).with("previous_response_id", json!(["resp_one"])),
        with_item(&other, json!({ "type": "item_reference", "id": "msg_one" })),
        with_item(&other, json!({ "type": null, "id": "msg_one" })),
        at("GET", "resp_one", &other),
        at("GET", "msg_one", &one),
        at("POST", "resp_one/cancel", &other),
        at("DELETE", "resp_one", &other),
    ] {
        call.send().error(404, NOT_FOUND);
    }
    for call in [
        respond(&bridge, &other).with("Previous_Response_ID", "resp_one"),
        with_item(&other, json!({ "ID": "msg_one" })),
    ] {
        call.send().error(400, "invalid_request_error");
    }
    assert!(!upstream.was_called() && !second.was_called());

    let sent = |call| upstream.answer(call, 200, &next).0;
    let item = json!({ "type": "message", "id": "msg_one" });
    assert_eq!(sent(with_item(&other, item.clone())).body()["input"], json!([{ "type": "message" }]));
    let twice = r#"{"model":"local/m","input":[{"id":"msg_one","id":"msg_next"}]}"#;
    assert!(!sent(respond(&bridge, &other).raw_body(twice)).text.contains("msg_one"));
    for item in [item, json!({ "type": "item_reference", "id": "msg_one" })] {
        assert_eq!(sent(with_item(&one, item.clone())).body()["input"], json!([item]));
    }
    assert_eq!(sent(following(&one)).body()["previous_response_id"], "resp_one");
    let owners = bridge
        .call("POST", "/v1/responses")
        .with("model", "local/m")
        .with("previous_response_id", "resp_old");
    assert_eq!(sent(owners).body()["previous_response_id"], "resp_old");

    assert_eq!(upstream.answer(at("DELETE", "resp_one", &one), 500, "{}").1.status, 500);
    assert_eq!(at("GET", "resp_one", &one).send().text, theirs);
    let (asked, deleted) = upstream.answer(at("DELETE", "resp_one", &one), 200, "{}");
    assert_eq!(
        (asked.line.as_str(), &deleted.body["deleted"]),
        ("DELETE /v1/responses/resp_one", &json!(true))
    );
    at("GET", "resp_one", &one).send().error(404, NOT_FOUND);
    following(&one).send().error(404, NOT_FOUND);

    upstream.answer(respond(&bridge, &one).with("store", false), 200, &response("unstored").to_string());
    at("GET", "resp_unstored", &one).send().error(404, NOT_FOUND);
}

#[test]
fn a_response_is_its_keys_from_its_first_event() {
    let (upstream, bridge) = local("");
    let key = create_key(&bridge, "app", json!({}));
    let (mut asked, mut stream) = open_stream(&upstream, respond(&bridge, &key));
    asked.frame(
        json!({ "type": "response.created", "response": { "id": "resp_1", "status": "in_progress" } }),
    );
    asked.frame(json!({ "type": "response.output_item.done", "item": { "id": "rs_1" } }));
    assert!(stream.named().and(stream.named()).is_some());
    let at = |method, path: &str| {
        bridge.call(method, &format!("/v1/responses/resp_1{path}")).key(&key).send().body
    };
    assert_eq!(
        at("GET", ""),
        json!({ "id": "resp_1", "status": "in_progress", "output": [{ "id": "rs_1" }] })
    );
    assert_eq!(at("POST", "/cancel")["status"], "cancelled");
    assert!(asked.is_hung_up());
    assert_eq!(stream.named().unwrap()["code"], "run_cancelled");
    let referring = respond(&bridge, &key).with("input", json!([{ "id": "rs_1" }]));
    assert_eq!(upstream.answer(referring, 200, "{}").0.body()["input"][0]["id"], "rs_1");
}

#[test]
fn a_key_names_nothing_else_that_the_provider_stores_and_no_other_model() {
    let (upstream, bridge) = local("");
    let key = create_key(&bridge, "app", json!({ "models": ["local/m"] }));
    let content = |part: Value| json!([{ "role": "user", "content": [part] }]);
    for (path, field, value) in [
        ("responses", "conversation", json!("conv_1")),
        ("responses", "prompt", json!({ "id": "pmpt_1" })),
        ("responses", "input", content(json!({ "type": "input_file", "file_id": "f" }))),
        ("responses", "input", json!([{ "type": "code_interpreter_call", "container_id": "c" }])),
        ("responses", "tools", json!([{ "type": "file_search", "vector_store_ids": ["v"] }])),
        ("responses", "tools", json!([{ "type": "code_interpreter", "container": "c" }])),
        ("responses", "tools", json!([{ "type": "image_generation" }])),
        (
            "responses",
            "input",
            json!([{ "type": "additional_tools", "tools": [{ "tools": [{ "type": "image_generation" }] }] }]),
        ),
        ("chat/completions", "messages", content(json!({ "type": "file", "file": { "file_id": "f" } }))),
        ("chat/completions", "messages", json!([{ "role": "assistant", "audio": { "id": "a" } }])),
        ("messages", "container", json!("c")),
        (
            "messages",
            "messages",
            content(json!({ "type": "document", "source": { "type": "file", "file_id": "f" } })),
        ),
        ("messages", "tools", json!([{ "name": "advisor", "model": "larger" }])),
        ("messages", "fallbacks", json!([{ "model": "larger" }])),
    ] {
        let call =
            bridge.call("POST", &format!("/v1/{path}")).with("model", "local/m").with(field, value.clone());
        call.clone().key(&key).send().error(403, "permission_error");
        assert_eq!(upstream.answer(call, 200, "{}").0.body()[field], value);
    }
    let own_call = content(json!({ "type": "tool_use", "input": { "file_id": "f" } }));
    let call =
        bridge.call("POST", "/v1/messages").with("model", "local/m").with("messages", own_call).key(&key);
    assert_eq!(upstream.answer(call, 200, "{}").1.status, 200);
}

#[test]
fn a_cancelled_call_is_charged_for_the_response_that_it_continues() {
    let (upstream, bridge) = local("");
    let key = create_key(&bridge, "app", json!({}));
    let mut long = response("long");
    long["usage"] = json!({ "input_tokens": 300_000, "output_tokens": 1 });
    upstream.answer(respond(&bridge, &key), 200, &long.to_string());
    let (mut asked, mut stream) =
        open_stream(&upstream, respond(&bridge, &key).with("previous_response_id", "resp_long").run("r"));
    asked.frame(json!({ "type": "response.created", "response": { "id": "resp_next" } }));
    stream.named().unwrap();
    bridge.call("POST", "/v1/runs/r/cancel?wait_ms=30000").key(&key).send();
    let sql = "SELECT spent ->> 'input_tokens' FROM runs WHERE id = 'r'";
    assert!(bridge.setup.database().query_row(sql, (), |row| row.get::<_, i64>(0)).unwrap() > 300_000);
}

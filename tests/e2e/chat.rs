//! The shapes that OpenAI's clients rely on.

use serde_json::{Value, json};

use crate::support::{Bridge, Reply, text_of};

#[test]
fn a_json_reply_has_openais_shape() {
    let bridge = Bridge::start("");
    let reply = bridge.chat("echo/fast", "one two").send();
    let id = reply.body["id"].as_str().unwrap();
    assert!(id.starts_with("chatcmpl-") && id.len() == 33);
    let expected = json!({
        "id": id,
        "object": "chat.completion",
        "created": reply.body["created"].as_u64().unwrap(),
        "model": "echo/fast",
        "choices": [{ "index": 0, "message": { "role": "assistant", "content": "one two" }, "finish_reason": "stop" }],
        "usage": {
            "prompt_tokens": 2,
            "completion_tokens": 2,
            "total_tokens": 4,
            "prompt_tokens_details": { "cached_tokens": 0 },
            "estimated": true,
        },
    });
    assert_eq!(reply.body, expected);
    assert_eq!((reply.header("X-Run-Id").len(), reply.header("X-Bridge-Mode")), (36, "byob"));
}

#[test]
fn a_stream_satisfies_strict_clients() {
    let bridge = Bridge::start("");
    let frames = bridge.chat("echo/slow", "one two").stream().all_frames();
    let seen = frames
        .iter()
        .map(|frame| json!([frame.id, frame.data["choices"], frame.data.get("usage").is_some()]));
    let choice =
        |delta: Value, finish: Value| json!([{ "index": 0, "delta": delta, "finish_reason": finish }]);
    let expected = [
        json!([null, choice(json!({ "role": "assistant", "content": "" }), Value::Null), false]),
        json!([1, choice(json!({ "content": "one " }), Value::Null), false]),
        json!([2, choice(json!({ "content": "two" }), Value::Null), false]),
        json!([3, choice(json!({}), json!("stop")), true]),
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

#[test]
fn a_silent_stream_gets_empty_chunks_without_an_id() {
    let bridge = Bridge::start("[http]\nheartbeat_ms = 20");
    let mut stream = bridge.chat("sh", "say a; hold").stream();
    stream.events(1);
    let beat = stream.frame().unwrap();
    assert_eq!((beat.id, beat.delta()), (None, &json!({})));
}

#[test]
fn a_long_json_reply_sends_headers_and_newlines_first() {
    let bridge = Bridge::start("[http]\npad_json_after_ms = 20");
    let response = bridge.chat("sh", "hold; say late").open();
    bridge.open_gate();
    let reply = Reply::read(response);
    assert!(reply.text.starts_with('\n'));
    assert_eq!(reply.answer(), "late ");

    let response = bridge.chat("sh", "hold; exit 1").open();
    bridge.open_gate();
    let reply = Reply::read(response);
    reply.error(200, "upstream");
    assert_eq!(reply.body.get("choices"), None);
}

#[test]
fn any_text_comes_back_unchanged() {
    let bridge = Bridge::start("");
    let long = "word ".repeat(40_000);
    for text in ["--help", "/clear @/etc/passwd $(id)", " é 😀\u{0}\u{2028}\r\n\ndata: [DONE]\n\n", &long]
    {
        assert_eq!(bridge.chat("echo/fast", text).send().answer(), text);
        assert_eq!(text_of(&bridge.chat("echo/fast", text).stream().rest()), text);
    }
}

#[test]
fn models_are_listed_and_found_under_each_spelling() {
    let bridge = Bridge::start("models = ['a/b']");
    let listed = bridge.get("/v1/models").body;
    let ids = Vec::from_iter(listed["data"].as_array().unwrap().iter().map(|model| &model["id"]));
    assert_eq!(ids, ["echo/fast", "echo/slow", "sh/a/b"]);
    assert_eq!(bridge.get("/v1/models/echo/fast").body, listed["data"][0]);
    assert_eq!(bridge.get("/v1/models/sh%2Fa%2Fb").body, listed["data"][2]);
    bridge.get("/v1/models/gpt-4o").error(404, "not_found_error");

    for model in ["echo", "bridge/echo/fast", "ECHO/fast"] {
        assert_eq!(bridge.chat(model, "hi").send().answer(), "hi");
    }
    assert!(
        bridge
            .chat("llama3", "hi")
            .send()
            .error(404, "not_found_error")
            .contains("claude, claude-tui, echo, sh")
    );
    assert!(bridge.chat("echo/nope", "hi").send().error(404, "not_found_error").contains("fast and slow"));
}

#[test]
fn every_error_has_openais_shape() {
    let bridge = Bridge::start("");
    let unknown = bridge.call("POST", "/v1/completions").send();
    assert!(unknown.error(404, "not_found_error").contains("/v1/chat/completions"));
    bridge.get("/v1/chat/completions").error(405, "invalid_request_error");
    bridge.get("/v1/runs/%FF").error(400, "invalid_request_error");
    bridge.get("/v1/runs/none").error(404, "not_found_error");
    assert!(bridge.get("/v1/runs?status=odd").error(400, "invalid_request_error").contains("status"));
    let broken = bridge.chat("echo", "hi").raw_body("{\"model\":").send();
    assert!(broken.error(400, "invalid_request_error").starts_with("invalid JSON body"));
}

#[test]
fn sessions_are_listed_and_deleted() {
    let bridge = Bridge::start("");
    for (model, name) in
        [("echo", "team/a b"), ("echo", "team/a b"), ("sh", "team/a b"), ("echo/slow", "other")]
    {
        bridge.chat(model, "say hi").session(name).send().answer();
    }
    let sessions = |query: &str| {
        let listed = bridge.get(&format!("/v1/sessions{query}")).body;
        let row = |row: &Value| json!([row["externalId"], row["backend"], row["turns"]]);
        Value::from_iter(listed["data"].as_array().unwrap().iter().map(row))
    };
    assert_eq!(sessions(""), json!([["other", "echo", 1], ["team/a b", "sh", 1], ["team/a b", "echo", 2]]));
    assert_eq!(sessions("?limit=0"), json!([["other", "echo", 1]]));

    let delete =
        |path: &str| bridge.call("DELETE", &format!("/v1/sessions/{path}")).send().body["deleted"].clone();
    assert_eq!([delete("other?backend=sh"), delete("team%2Fa%20b"), delete("team%2Fa%20b")], [0, 2, 0]);
    assert_eq!(bridge.chat("echo", "hi").session("team/a b").send().header("X-Session-Resumed"), "false");
    assert_eq!(bridge.chat("echo", "hi").session("other").send().header("X-Session-Resumed"), "true");
}

#[test]
fn a_session_keeps_its_cwd_and_a_turn_without_one_gets_an_empty_directory() {
    let bridge = Bridge::start("");
    let project = bridge.setup.write("project/file", "").parent().unwrap().display().to_string();
    bridge.chat("sh", "say hi").session("s").with("cwd", &*project).send().answer();
    assert_eq!(bridge.chat("sh", "say $PWD $(ls)").session("s").send().answer(), format!("{project} file "));

    bridge.chat("sh", "touch litter; say ok").send().answer();
    assert_eq!(bridge.chat("sh", "say $(ls -A | wc -l)").send().answer(), "0 ");

    let missing = bridge.chat("sh", "say hi").run("r").with("cwd", "/no/such/place").send();
    assert!(missing.error(400, "invalid_request_error").contains("/no/such/place"));
    assert_eq!(bridge.get("/v1/runs/r").status, 404);
}

//! A provider's own Responses and Messages.

use std::process::Command;

use serde_json::{Value, json};

use super::{create_key, local, open_stream, tokens_of, with_upstreams};
use crate::support::{Bridge, Call, Model, StandIn, installed, passes, test_tool};

const MESSAGE: &str = r#"{ "id": "msg_1", "type": "message", "content": [{"type": "text", "text": "hi"}], "stop_reason": "end_turn",
  "usage": {"input_tokens": 3, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100, "output_tokens": 4,
            "output_tokens_details": {"thinking_tokens": 2}} }"#;
const RESPONSE: &str = r#"{ "id": "resp_1", "object": "response", "status": "completed", "error": null, "output": [],
  "usage": {"input_tokens": 23, "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 1}, "output_tokens": 4} }"#;

fn message(bridge: &Bridge, model: &str) -> Call {
    bridge.call("POST", "/v1/messages").asking(model, "hi").with("max_tokens", 9)
}

fn response(bridge: &Bridge) -> Call {
    bridge.call("POST", "/v1/responses").with("model", "local/m").with("input", "hi")
}

#[test]
fn both_sdks_reach_a_provider_in_its_own_dialect() {
    let (Some(model), Some(python)) = (Model::start(), installed("python/bin/python")) else { return };
    let provider = |name| format!("[providers.{name}]\nbase_url = '{}/v1'\napi_key = 'dummy'\n", model.url);
    let settings = format!("[http]\nheartbeat_ms = 20\n{}{}", provider("openai"), provider("anthropic"));
    let bridge = with_upstreams(&settings).start();
    let key = create_key(&bridge, "app", json!({}));
    let mut script = Command::new(python);
    script.arg(test_tool("clients/providers.py")).env_clear().env("BRIDGE", &bridge.url);
    passes(script.env("OPENAI_API_KEY", &key).env("ANTHROPIC_API_KEY", &key).env("MODEL_SERVER", &model.url));
    assert!(!model.has_seen(&key));
}

#[test]
fn a_message_goes_through_whole_with_the_headers_of_its_dialect() {
    let upstream = StandIn::start();
    let provider =
        |name| format!("[providers.{name}]\nbase_url = '{}/v1'\napi_key = 'theirs'\n", upstream.url);
    let bridge = with_upstreams(&(provider("anthropic") + &provider("other"))).start();
    let key = create_key(&bridge, "app", json!({}));
    let body = r#"{"model":"anthropic/m","messages":[{"role":"user","content":[{"type":"new", "b":1.0,"a":2}]}],"run_id":"r"}"#;
    let call = message(&bridge, "").raw_body(body).header("x-api-key", &key);
    let (asked, reply) = upstream.answer(
        call.header("anthropic-version", "2099-01-01").header("anthropic-beta", "a,b"),
        200,
        MESSAGE,
    );
    let sent = r#"{"messages":[{"role":"user","content":[{"type":"new", "b":1.0,"a":2}]}],"model":"m"}"#;
    assert_eq!([&asked.line, &asked.text, &reply.text], ["POST /v1/messages", sent, MESSAGE]);
    let names = ["x-api-key", "authorization", "anthropic-version", "anthropic-beta"];
    assert_eq!(names.map(|name| asked.header(name)), ["theirs", "", "2099-01-01", "a,b"]);
    assert_eq!(tokens_of(&bridge, "app"), 127);
    assert_eq!(bridge.result("r@app").text, MESSAGE);

    let (asked, _) = upstream.answer(message(&bridge, "other/m"), 200, MESSAGE);
    assert_eq!(names.map(|name| asked.header(name)), ["theirs", "Bearer theirs", "2023-06-01", ""]);
}

#[test]
fn a_profile_and_an_effort_go_where_each_dialect_has_them() {
    let (upstream, bridge) = local("");
    let sent = |call: Call, reply| {
        let call = call.with("agent_profile", json!({ "systemPrompt": "Be brief." })).with("effort", "low");
        upstream.answer(call, 200, reply).0.body()
    };
    assert_eq!(
        sent(
            response(&bridge).with("instructions", "Own.").with("reasoning", json!({ "summary": "auto" })),
            RESPONSE
        ),
        json!({ "model": "m", "input": "hi", "instructions": "Be brief.\n\nOwn.", "reasoning": { "effort": "low", "summary": "auto" } })
    );
    let text = |text| json!({ "type": "text", "text": text });
    let body = sent(message(&bridge, "local/m").with("system", json!([text("Own.")])), MESSAGE);
    assert_eq!(
        json!([body["system"], body["output_config"]]),
        json!([[text("Be brief."), text("Own.")], { "effort": "low" }])
    );
    let body = sent(message(&bridge, "local/m").with("output_config", json!({ "effort": "max" })), MESSAGE);
    assert_eq!([&body["system"], &body["output_config"]["effort"]], ["Be brief.", "max"]);
    let (asked, _) = upstream.answer(message(&bridge, "local/m").with("effort", "minimal"), 200, MESSAGE);
    assert_eq!(asked.body()["output_config"]["effort"], "low");
    assert!(
        response(&bridge)
            .with("background", true)
            .send()
            .error(400, "invalid_request_error")
            .contains("run_id")
    );
}

#[test]
fn a_stream_keeps_its_bytes() {
    let (upstream, bridge) = local("");
    for (call, last) in
        [(response(&bridge), "response.completed"), (message(&bridge, "local/m"), "message_stop")]
    {
        let events = ["unknown", last]
            .map(|kind| format!("event: {kind}\ndata: {{\"z\": 1.0, \"type\":\"{kind}\"}}\n\n"));
        let client = std::thread::spawn(|| call.with("stream", true).open().text().unwrap());
        upstream.next().reply(200, "text/event-stream", &events.concat());
        assert_eq!(client.join().unwrap(), events.concat());
    }
}

#[test]
fn a_whole_message_keeps_its_thinking_for_a_client_that_wants_a_stream() {
    let (upstream, bridge) = local("");
    let call = message(&bridge, "local/m");
    let client = std::thread::spawn(|| call.stream().all_named());
    let whole = json!({ "content": [{ "type": "thinking", "thinking": "hm", "signature": "s" }] });
    upstream.next().reply(200, "application/json", &whole.to_string());
    let events = client.join().unwrap();
    assert_eq!([&events[2]["delta"]["thinking"], &events[3]["delta"]["signature"]], ["hm", "s"]);
    assert_eq!(events.last().unwrap()["type"], "message_stop");
}

#[test]
fn a_stream_is_read_whole_after_it_was_compacted() {
    let (upstream, mut bridge) = local("[runs]\nmax_replay_deltas = 10");
    let (mut asked, mut stream) = open_stream(&upstream, message(&bridge, "local/m").run("r"));
    asked.frame(json!({ "type": "message_start", "message": { "id": "msg_1", "usage": { "input_tokens": 3, "output_tokens": 1 } } }));
    stream.named();
    asked.frame(
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
    );
    stream.named();
    let delta =
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": "a" } });
    for _ in 0..15 {
        (0..100).for_each(|_| asked.frame(&delta));
        (0..100).for_each(|_| assert_eq!(stream.named().as_ref(), Some(&delta)));
    }
    asked.frame(json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 9 } }));
    asked.frame(json!({ "type": "message_stop" }));
    assert_eq!(stream.all_named().len(), 2);
    bridge.restart();
    let whole = json!({ "id": "msg_1", "stop_reason": "end_turn", "usage": { "input_tokens": 3, "output_tokens": 9 },
                        "content": [{ "type": "text", "text": "a".repeat(1500) }] });
    assert_eq!(message(&bridge, "local/m").run("r").send().body, whole);
    assert_eq!(bridge.get("/v1/runs/r").body["usage"]["total_tokens"], 12);
    assert!(!upstream.was_called());
}

#[test]
fn a_stream_that_fails_ends_in_one_error_of_its_dialect() {
    let (upstream, bridge) = local("");
    let relay = |call: Call, events: &[&Value]| {
        let (mut asked, stream) = open_stream(&upstream, call);
        let run = stream.headers["x-run-id"].to_str().unwrap().to_owned();
        events.iter().for_each(|event| asked.frame(event));
        drop(asked);
        let received = stream.all_named();
        assert_eq!(Vec::from_iter(&received[..events.len()]), events);
        let result = bridge.result(&run);
        assert_eq!(result.status, 502);
        (received[events.len()..].to_vec(), result.body["error"]["message"].to_string())
    };
    let start = json!({ "type": "message_start", "message": {} });
    let overloaded = json!({ "type": "error", "error": { "type": "overloaded_error", "message": "busy" } });
    assert_eq!(relay(message(&bridge, "local/m"), &[&start, &overloaded]), (vec![], "\"busy\"".into()));
    let (added, cause) = relay(message(&bridge, "local/m"), &[&start]);
    assert!(
        added.len() == 1 && added[0]["error"]["type"] == "api_error" && cause.contains("before its answer")
    );

    let created = json!({ "type": "response.created", "sequence_number": 0, "response": { "id": "resp_1" } });
    let error = json!({ "type": "error", "sequence_number": 1, "code": "c", "message": "long" });
    let failed = json!({ "type": "response.failed", "response": { "status": "failed", "error": { "message": "long" } } });
    for events in [&[&created, &error, &failed][..], &[&created, &failed], &[&created, &error]] {
        assert_eq!(relay(response(&bridge), events), (vec![], "\"long\"".into()));
    }
    let (added, _) = relay(response(&bridge), &[&created]);
    let headings = Vec::from_iter(added.iter().map(|event| [&event["type"], &event["sequence_number"]]));
    assert_eq!(json!(headings), json!([["error", 1], ["response.failed", 2]]));
    assert_eq!(bridge.get("/v1/responses/resp_1").body["status"], "failed");
}

#[test]
fn a_provider_without_the_route_is_told_from_one_without_the_model() {
    let (upstream, bridge) = local("");
    let embed = bridge.call("POST", "/v1/embeddings").with("model", "local/m").with("input", "hi");
    for call in [response(&bridge), message(&bridge, "local/m").with("stream", true), embed] {
        for (status, body) in [
            (404, "404 page not found"),
            (404, r#"{"detail":"Not Found"}"#),
            (404, r#"{"error":{"message":"Invalid URL (POST /v1/messages)"}}"#),
            (405, ""),
        ] {
            let (asked, reply) = upstream.answer(call.clone(), status, body);
            let expected = asked.line.replace("POST", "local does not serve");
            assert!(reply.error(400, "invalid_request_error").starts_with(&expected), "{}", reply.text);
        }
        let no_model = r#"{"error": {"message": "model 'm' not found"}}"#;
        let (_, reply) = upstream.answer(call, 404, no_model);
        assert_eq!((reply.status, reply.text.as_str()), (404, no_model));
    }
}

#[test]
fn a_provider_counts_tokens_if_it_can() {
    let (upstream, bridge) = local("");
    let count = |model| bridge.call("POST", "/v1/messages/count_tokens").asking(model, "12345678");
    let (asked, reply) =
        upstream.answer(count("local/m").header("anthropic-beta", "b"), 200, r#"{"input_tokens": 7}"#);
    assert_eq!(
        (asked.line.as_str(), asked.header("anthropic-beta")),
        ("POST /v1/messages/count_tokens", "b")
    );
    assert_eq!((&asked.body()["model"], reply.body), (&json!("m"), json!({ "input_tokens": 7 })));
    let (_, reply) = upstream.answer(count("local/m"), 404, "404 page not found");
    assert_eq!(reply.body, json!({ "input_tokens": 2, "estimated": true }));
    assert_eq!(upstream.answer(count("local/m"), 401, "{}").1.status, 401);
    let key = create_key(&bridge, "app", json!({ "models": ["local/other"] }));
    assert_eq!(count("local/m").key(&key).send().status, 403);
}

#[test]
fn a_success_has_the_providers_rate_limits() {
    let (upstream, bridge) = local("");
    let headers = "\r\nx-ratelimit-remaining-tokens: 5\r\nanthropic-ratelimit-tokens-remaining: 6\r\nrequest-id: 7\r\nSet-Cookie: a=b";
    for (call, whole, last_event) in [
        (bridge.chat("local/m", "hi"), "{}", "[DONE]"),
        (response(&bridge), RESPONSE, r#"{"type":"response.completed"}"#),
        (message(&bridge, "local/m"), MESSAGE, r#"{"type":"message_stop"}"#),
    ] {
        for (kind, body) in
            [("application/json", whole.into()), ("text/event-stream", format!("data: {last_event}\n\n"))]
        {
            let call = call.clone().with("stream", kind == "text/event-stream");
            let client = std::thread::spawn(|| call.open());
            upstream.next().reply(200, &format!("{kind}{headers}"), &body);
            let reply = client.join().unwrap();
            let names = [
                "x-ratelimit-remaining-tokens",
                "anthropic-ratelimit-tokens-remaining",
                "request-id",
                "set-cookie",
            ];
            let values =
                names.map(|name| reply.headers().get(name).map_or("", |value| value.to_str().unwrap()));
            assert_eq!(values, ["5", "6", "7", ""]);
        }
    }
}

#[test]
fn usage_is_the_providers_wherever_it_puts_it() {
    let (upstream, bridge) = local("");
    let counts = |run: &str| {
        let usage = bridge.get(&format!("/v1/runs/{run}")).body["usage"].clone();
        json!([
            usage["prompt_tokens"],
            usage["prompt_tokens_details"]["cached_tokens"],
            usage["completion_tokens"]
        ])
    };
    upstream.answer(response(&bridge).run("response"), 200, RESPONSE);
    upstream.answer(message(&bridge, "local/m").run("message"), 200, MESSAGE);
    assert_eq!(["response", "message"].map(counts), [json!([23, 20, 4]), json!([123, 20, 4])]);
    let [of_response, of_message] =
        ["response", "message"].map(|run| bridge.get(&format!("/v1/runs/{run}")).body["usage"].take());
    assert_eq!(of_response["prompt_tokens_details"]["cache_write_tokens"], 1);
    assert_eq!(of_message["completion_tokens_details"]["reasoning_tokens"], 2);
    let usage = |cached: &str| json!({ "prompt_tokens": 23, "completion_tokens": 4, cached: 20 });
    for (run, chunk) in [
        ("deepseek", json!({ "choices": [], "usage": usage("prompt_cache_hit_tokens") })),
        ("moonshot", json!({ "choices": [{ "usage": usage("cached_tokens") }] })),
        ("groq", json!({ "choices": [], "x_groq": { "usage": usage("cached_tokens") } })),
    ] {
        let (mut asked, stream) = open_stream(&upstream, bridge.chat("local/m", "hi").run(run));
        asked.frame(chunk);
        asked.frame("[DONE]");
        assert_eq!((stream.rest().len(), counts(run)), (1, json!([23, 20, 4])));
    }
}

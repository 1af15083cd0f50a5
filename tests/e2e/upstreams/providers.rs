use std::net::TcpStream;
use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{local, open_stream, with_upstreams};
use crate::support::{StandIn, eventually, own_port, signal, text_of};

const COMPLETION: &str = r#"{
  "id": "theirs", "object": "chat.completion", "system_fingerprint": "fp",
  "choices": [{"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "content": null,
    "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}]}}],
  "usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
}"#;

fn word(text: &str) -> Value {
    json!({ "id": "theirs", "choices": [{ "index": 0, "delta": { "content": text } }] })
}

fn finish() -> Value {
    json!({ "id": "theirs", "choices": [{ "index": 0, "delta": {}, "finish_reason": "stop" }] })
}

#[test]
fn the_body_and_the_reply_go_through_whole_with_the_providers_own_key() {
    let upstream = StandIn::start();
    // With no CA certificates either.
    let setup = with_upstreams("").env("BRIDGE_BEARER", "sesame").env("SSL_CERT_FILE", "/dev/null");
    setup.write(".env", &format!("OPENAI_API_KEY=theirs\nOPENAI_BASE_URL={}/v1?version=1", upstream.url));
    let bridge = setup.start();
    let schema = r#"{"z": 1.50, "a": 12345678901234567890123}"#;
    let image = r#"[{"role":"user","content":[{"type":"input_audio","input_audio":{}},{"type":"image_url","image_url":{"url":"x"}}]}]"#;
    let body = format!(
        r#"{{"model":"bridge/OpenAI/ft:a/b","messages":{image},"tools":[{schema}],"n":2,"stop":"","user":null,"metadata":{{"a":"b"}},
            "session_id":"s","run_id":"r","cwd":"/x","mode":"hosted-safe","effort":"ultracode","execution":{{"kind":"host"}}}}"#
    );
    let call = |body: &str| {
        let call = bridge.call("POST", "/v1/chat/completions").header("Authorization", "Bearer sesame");
        call.header("X-Tangle-Forwarded-Authorization", "sesame").header("Cookie", "sesame").raw_body(body)
    };
    let (asked, reply) = upstream.answer(call(&body), 200, COMPLETION);
    assert_eq!(
        (asked.line.as_str(), asked.headers["authorization"].as_str()),
        ("POST /v1/chat/completions?version=1", "Bearer theirs")
    );
    assert!(!format!("{:?}", asked.headers).contains("sesame"));
    let expected = format!(
        r#"{{"messages":{image},"metadata":{{"a":"b"}},"model":"ft:a/b","n":2,"reasoning_effort":"xhigh","stop":"","tools":[{schema}],"user":null}}"#
    );
    assert_eq!((asked.text, reply.text.as_str()), (expected, COMPLETION));

    assert_eq!(call(&body).send().text, COMPLETION);
    call(&body.replace(r#""n":2"#, r#""n":2,"seed":1"#)).send().error(409, "run_identity_conflict");
    let events = bridge
        .call("GET", "/v1/runs/r/events")
        .header("Authorization", "Bearer sesame")
        .stream()
        .all_frames();
    assert_eq!(events[0].delta()["tool_calls"][0]["index"], 0);
    assert_eq!((events.len(), &events[0].data["usage"]["total_tokens"]), (1, &json!(7)));
    let run = bridge.call("GET", "/v1/runs/r").header("Authorization", "Bearer sesame").send().body;
    assert_eq!(
        json!([run["harness"], run["sessionId"], run["usage"]["total_tokens"]]),
        json!(["openai", "s", 7])
    );
    assert!(!upstream.was_called());
}

#[test]
fn a_profiles_prompt_leads_and_what_needs_an_agent_is_refused() {
    let (upstream, bridge) = local("");
    let call = bridge.chat("local/m", "hi").with("agent_profile", json!({ "systemPrompt": "Be brief." }));
    let (asked, _) = upstream.answer(call, 200, COMPLETION);
    assert_eq!(asked.body()["messages"][0], json!({ "role": "system", "content": "Be brief." }));
    assert!(!asked.headers.contains_key("authorization"));

    let servers = json!({ "mcpServers": { "a": { "command": "c" } } });
    for (field, value) in [
        ("mcp", servers.clone()),
        ("agent_profile", servers),
        ("model", json!("local")),
        ("effort", json!("hihg")),
    ] {
        assert!(
            bridge
                .chat("local/m", "hi")
                .with(field, value)
                .send()
                .error(400, "invalid_request_error")
                .starts_with(field)
        );
    }
    assert!(bridge.chat("zai/glm", "hi").send().error(404, "not_found_error").contains("ZAI_API_KEY"));
    assert!(!upstream.was_called());
}

#[test]
fn a_refusal_keeps_its_status_and_body_however_it_is_read() {
    let (upstream, bridge) = local("");
    for (status, content_type, body) in [
        (401, "application/json", r#"{ "error": {"message": "bad key", "code": 7} }"#),
        (429, "application/json\r\nRetry-After: 9\r\nSet-Cookie: a=b", r#"{"error":"slow down"}"#),
        (503, "text/html", "<h1>Down</h1>"),
    ] {
        for is_streamed in [false, true] {
            let call = bridge.chat("local/m", "hi").with("stream", is_streamed);
            let client = thread::spawn(|| call.open());
            upstream.next().reply(status, content_type, body);
            let reply = client.join().unwrap();
            let header = |name| reply.headers().get(name).map(|value| value.to_str().unwrap().to_owned());
            let run = header("x-run-id").unwrap();
            assert_eq!(header("content-type").as_deref(), content_type.lines().next());
            assert_eq!(
                [header("retry-after"), header("set-cookie"), header("x-should-retry")],
                [(status == 429).then(|| "9".into()), None, None]
            );
            for reply in [reply, bridge.call("GET", &format!("/v1/runs/{run}/result")).open()] {
                assert_eq!((reply.status().as_u16(), reply.text().unwrap().as_str()), (status, body));
            }
        }
    }
}

#[test]
fn a_stream_is_a_run_that_can_be_left_resumed_and_read_whole() {
    let (upstream, bridge) = local("[runs]\nmax_replay_deltas = 10");
    let parts = json!([{ "type": "text", "text": "12345678" }, { "type": "image_url", "image_url": { "url": "x".repeat(1000) } }]);
    let call = || {
        bridge.chat("local/m", "").with("messages", json!([{ "role": "user", "content": parts }])).run("r")
    };
    let (mut asked, mut stream) = open_stream(&upstream, call());
    let first =
        r#"{"id":"theirs", "choices":[{"index":0,"delta":{"role":"assistant","content":"a"}}],"extra":1.0}"#;
    asked.write(&format!(": thinking\r\n\r\nevent: x\r\ndata:{first}\r\n\r\n"));
    assert_eq!(stream.frame().unwrap().raw, format!("data: {first}\nid: 1"));
    drop(stream);
    eventually("it has been left", || bridge.get("/v1/runs/r").body["state"] == "detached");
    asked.frame(word("b"));
    let mut stream = call().after(1).stream();
    assert_eq!(text_of(&stream.events(1)), "b");
    // Enough for the oldest to be folded.
    for _ in 0..30 {
        (0..100).for_each(|_| asked.frame(word("c")));
        stream.events(100);
    }
    asked.frame(finish());
    asked.frame("[DONE]");
    let last = stream.rest().pop().unwrap().data;
    assert_eq!(
        (&last["choices"][0]["finish_reason"], &last["usage"]["estimated"]),
        (&Value::Null, &json!(true))
    );
    assert_eq!(json!([last["id"], last["usage"]["prompt_tokens"]]), json!(["", 1002]));
    let whole = call().send();
    assert_eq!(
        (whole.answer(), &whole.body["id"]),
        (format!("ab{}", "c".repeat(3000)).as_str(), &json!("theirs"))
    );
    assert!(!upstream.was_called());
}

#[test]
fn a_stream_is_read_however_its_events_are_laid_out() {
    let (upstream, bridge) = local("");
    let [a, b] = ["a", "b"].map(|text| word(text).to_string());
    let (start, rest) = b.split_at(b.find("\"choices").unwrap());
    for last_line_end in ["", "\n", "\r\n"] {
        let events = format!(
            ": hello\r\nretry: 1\r\n\r\nevent: ping\n\ndata:\n\nunknown: 1\nid: 7\ndata:{a}\r\n\r\n\
             data: {start}\ndata: {rest}\n\ndata: {}{last_line_end}",
            finish()
        );
        let (mut asked, stream) = open_stream(&upstream, bridge.chat("local/m", "hi"));
        asked.write(&events);
        drop(asked);
        let frames = stream.rest();
        assert_eq!((text_of(&frames).as_str(), &frames[2].data), ("ab", &finish()));
    }
}

#[test]
fn a_reply_that_goes_wrong_is_a_failure_with_its_cause() {
    let (upstream, bridge) = local("[runs]\nmax_output_bytes = 1000");
    let long = word(&"x".repeat(1000)).to_string();
    for (frame, code, cause) in [
        ("", "upstream", "before its answer"),
        ("<html>", "upstream", "other than a completion"),
        (r#"{"error":{"code":"theirs","message":"overloaded"}}"#, "theirs", "overloaded"),
        (&long, "output_too_large", "max_output_bytes"),
    ] {
        let (mut asked, mut stream) = open_stream(&upstream, bridge.chat("local/m", "hi"));
        asked.frame(word("a"));
        stream.events(1);
        asked.frame(frame);
        drop(asked);
        let frames = stream.rest();
        let error = &frames[0].data["error"];
        assert!(
            frames.len() == 1 && error["code"] == code && error["message"].to_string().contains(cause),
            "{frames:?}"
        );
    }
    let (mut asked, reply) = upstream.take(bridge.chat("local/m", "hi"));
    asked.reply(302, "text/plain\r\nLocation: /elsewhere", "");
    assert!(reply.join().unwrap().error(502, "upstream").contains("base_url"));

    let (mut asked, reply) = upstream.take(bridge.chat("local/m", "hi").run("r"));
    bridge.cancel("r");
    reply.join().unwrap().error(409, "run_cancelled");
    assert!(asked.is_hung_up());
    bridge.chat("local/m", "hi").with("execution", json!({ "timeoutMs": 1 })).send().error(504, "timeout");
}

#[test]
fn a_crash_interrupts_a_call_and_a_stop_lets_it_finish() {
    let (upstream, mut bridge) = local("");
    let (mut asked, mut stream) = open_stream(&upstream, bridge.chat("local/m", "hi").run("cut"));
    asked.frame(word("so far"));
    stream.events(1);
    bridge.restart();
    let cut = bridge.result("cut");
    cut.error(502, "run_interrupted");
    assert_eq!(cut.body["error"]["partial_content"], "so far");

    let (mut asked, stream) = open_stream(&upstream, bridge.chat("local/m", "hi").run("spared"));
    signal(bridge.pid(), Signal::TERM);
    eventually("it is stopping", || TcpStream::connect(bridge.url.trim_start_matches("http://")).is_err());
    [word("late"), finish()].into_iter().for_each(|chunk| asked.frame(chunk));
    drop(asked);
    assert_eq!(text_of(&stream.rest()), "late");
    bridge.restart();
    assert_eq!(bridge.result("spared").answer(), "late");
    assert!(!upstream.was_called());
}

#[test]
fn a_call_with_no_run_id_is_cancelled_once_its_client_has_left() {
    let (upstream, bridge) = local("[runs]\nreattach_ms = 50");
    let (_asked, stream) = open_stream(&upstream, bridge.chat("local/m", "hi"));
    let run = format!("/v1/runs/{}", stream.headers["x-run-id"].to_str().unwrap());
    drop(stream);
    eventually("it is cancelled", || bridge.get(&run).body["status"] == "cancelled");
}

#[test]
fn calls_have_a_limit_of_their_own() {
    let (upstream, bridge) = local("[admission]\nmax_active_upstream = 1\nmax_queue = 0");
    let _open = open_stream(&upstream, bridge.chat("local/m", "hi"));
    bridge.chat("local/m", "hi").send().error(503, "admission_rejected");
    assert_eq!(bridge.chat("echo", "hi").send().answer(), "hi");
}

#[test]
fn models_come_from_the_provider_and_health_says_what_is_wrong() {
    let down = format!("[providers.down]\nbase_url = 'http://127.0.0.1:{}'", own_port());
    let (upstream, bridge) = local(&format!("{down}\n[providers.zai]\napi_key = 'k'\nmodels = ['glm']"));
    let (asked, models) =
        upstream.answer(bridge.call("GET", "/v1/models?force=1"), 200, r#"{"data":[{"id":"llama3:8b"}]}"#);
    assert!(
        asked.line == "GET /v1/models"
            && models.text.contains(r#""local/llama3:8b""#)
            && models.text.contains("zai/glm")
    );

    let (_, health) = upstream.answer(bridge.call("GET", "/health?force=1"), 401, "{}");
    let of = |name: &str| {
        health.body["backends"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    };
    assert_eq!(["down", "local", "zai"].map(|name| &of(name)["state"]), ["error", "unavailable", "ready"]);
    assert!(of("local")["detail"].as_str().unwrap().contains("LOCAL_API_KEY"));
    let (_, health) = upstream.answer(bridge.call("GET", "/health?force=1"), 502, "{}");
    assert!(health.text.contains("it answered 502"));
    assert!(bridge.chat("down/m", "hi").send().error(502, "upstream").contains("Connection refused"));
}

#[test]
fn a_monitor_with_no_bearer_is_not_told_that_an_unasked_provider_is_ready() {
    let down =
        format!("[http]\nbearer = 'b'\n[providers.down]\nbase_url = 'http://127.0.0.1:{}'", own_port());
    let bridge = with_upstreams(&down).start();
    crate::support::eventually("it is seen to be down", || bridge.get("/health").status == 503);
}

#[test]
fn an_address_that_is_the_bridges_own_is_named() {
    let port = own_port();
    let mut setup = with_upstreams(&format!("[providers.openai]\nbase_url = 'http://127.0.0.1:{port}/v1'"));
    setup.port = port;
    let bridge = setup.start();
    for call in [
        bridge.chat("openai/openai/m", "hi"),
        bridge.call("POST", "/v1/images/generations").with("prompt", "x"),
    ] {
        assert!(call.send().error(508, "server_error").contains("OPENAI_BASE_URL"));
    }
}

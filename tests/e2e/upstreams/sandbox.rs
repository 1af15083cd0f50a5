use serde_json::{Value, json};

use super::{open_stream, with_upstreams};
use crate::support::{Bridge, Call, Reply, StandIn, own_port, passes, text_of};

fn start() -> (StandIn, Bridge) {
    let service = StandIn::start();
    let setup = with_upstreams("")
        .env("SANDBOX_API_URL", &service.url)
        .env("SANDBOX_API_KEY", "k")
        .env("SANDBOX_TIMEOUT_MS", "90000");
    let server = json!({ "url": "https://example.com", "headers": { "Key": "hidden" } });
    setup.write(
        "profiles/coder.json",
        &json!({ "name": "Coder", "tags": ["a"], "mcp": { "own": server } }).to_string(),
    );
    setup.write("profiles/broken.json", "{");
    setup.write("outside.json", "{}");
    (service, setup.start())
}

fn run(service: &StandIn, call: Call, events: &str) -> (Value, Reply) {
    let (mut asked, reply) = service.take(call);
    asked.reply(200, "text/event-stream", events);
    (asked.body(), reply.join().unwrap())
}

#[test]
fn a_task_goes_out_with_its_profile_and_its_progress_comes_back() {
    let (service, bridge) = start();
    let (mut asked, mut stream) = open_stream(&service, bridge.chat("sandbox/coder", "fix it").session("s"));
    assert_eq!(
        (asked.line.as_str(), asked.headers["authorization"].as_str()),
        ("POST /batch/run", "Bearer k")
    );
    let profile: Value = serde_json::from_str(&bridge.setup.read("profiles/coder.json")).unwrap();
    let expected = json!({
        "tasks": [{ "id": "s", "message": "fix it", "timeoutMs": 90000 }], "backend": { "type": "opencode", "profile": profile },
        "timeoutMs": 90000, "scalingMode": "balanced", "persistent": true,
    });
    assert_eq!(asked.body(), expected);
    asked.write("event: batch.started\ndata: {}\n\nevent: task.progress\ndata: {\"chunk\":\"Fix\"}\n\n");
    assert_eq!(text_of(&stream.events(1)), "Fix");
    asked.write("event: task.delta\ndata: {\"content\":\"ed\"}\n\n");
    asked.write("event: task.completed\ndata: {\"resultSummary\":\"Fixed.\",\"usage\":{\"inputTokens\":5,\"outputTokens\":2}}\n\n");
    let frames = stream.rest();
    assert_eq!(
        (text_of(&frames).as_str(), &frames.last().unwrap().data["usage"]["total_tokens"]),
        ("ed.", &json!(7))
    );
}

#[test]
fn a_profile_can_be_inline_and_a_harness_can_be_run_there() {
    let (service, bridge) = start();
    let done = "event: task.completed\ndata: {\"resultSummary\":\"\",\"response\":\"done\",\"usage\":{\"inputTokens\":null}}\n\n";
    let (sent, reply) =
        run(&service, bridge.chat("sandbox", "hi").with("agent_profile", json!({ "skills": ["a"] })), done);
    assert_eq!(
        json!([sent["backend"]["profile"], sent["persistent"], reply.answer()]),
        json!([{ "skills": ["a"] }, false, "done"])
    );

    let mcp = json!({ "mcpServers": { "a": { "type": "stdio", "command": "c" } } });
    let call =
        bridge.chat("claude/opus", "hi").with("execution", json!({ "kind": "sandbox" })).with("mcp", mcp);
    let profile =
        json!({ "model": { "default": "opus" }, "mcp": { "a": { "transport": "stdio", "command": "c" } } });
    assert_eq!(run(&service, call, done).0["backend"], json!({ "type": "claude-code", "profile": profile }));

    for (events, cause) in
        [("event: task.failed\ndata: {\"error\":\"no quota\"}\n\n", "no quota"), ("", "before the task")]
    {
        assert!(
            run(&service, bridge.chat("sandbox/coder", "hi"), events)
                .1
                .error(424, "upstream")
                .contains(cause)
        );
    }
    let progress = format!("event: task.progress\ndata: {{\"chunk\":\"Working\"}}\n\n{done}");
    assert_eq!(run(&service, bridge.chat("sandbox/coder", "hi"), &progress).1.answer(), "Working\n\ndone");
    assert_eq!(
        run(&service, bridge.chat("sandbox/coder", "hi").with("stop", "king"), &progress).1.answer(),
        "Wor"
    );
}

#[test]
fn a_failure_is_retryable_only_if_the_service_never_took_the_task() {
    let (service, bridge) = start();
    let (mut asked, reply) = service.take(bridge.chat("sandbox/coder", "hi"));
    asked.reply(503, "application/json", r#"{"error":{"message":"busy"}}"#);
    assert_eq!(reply.join().unwrap().status, 503);

    for status in [500, 502, 504, 524] {
        let (mut asked, reply) = service.take(bridge.chat("sandbox/coder", "hi"));
        asked.reply(status, "text/html", "<h1>The gateway gave up</h1>");
        let reply = reply.join().unwrap();
        assert_eq!(json!([reply.status, reply.body["error"]["agent_acted"]]), json!([424, true]), "{status}");
    }

    let (_, reply) =
        run(&service, bridge.chat("sandbox/coder", "hi").run("r"), "event: batch.started\ndata: {}\n\n");
    assert_eq!(json!([reply.status, reply.body["error"]["agent_acted"]]), json!([424, true]));
    bridge.result("r").error(502, "upstream");

    let (asked, reply) = service.take(bridge.chat("sandbox/coder", "hi"));
    drop(asked);
    reply.join().unwrap().error(424, "upstream");

    let nobody = format!("http://127.0.0.1:{}", own_port());
    let bridge = with_upstreams("").env("SANDBOX_API_URL", nobody).env("SANDBOX_API_KEY", "k").start();
    bridge.chat("sandbox", "hi").with("agent_profile", json!({})).send().error(502, "upstream");
}

#[test]
fn profiles_are_listed_without_secrets_and_nothing_else_can_be_named() {
    let (service, bridge) = start();
    let listed = bridge.get("/v1/profiles").body["data"].take();
    assert_eq!(json!([listed[0]["id"], listed[0]["name"], listed[1]]), json!(["coder", "Coder", null]));
    assert_eq!(bridge.get("/v1/profiles/coder").body["profile"]["mcp"]["own"]["headers"]["Key"], "***");
    assert!(bridge.get("/v1/models").text.contains("sandbox/coder"));
    bridge.get("/v1/profiles/..%2Foutside").error(404, "not_found_error");
    bridge.chat("sandbox/../outside", "hi").send().error(404, "not_found_error");
    assert!(
        bridge.chat("sandbox/broken", "hi").send().error(500, "server_error").contains("broken.json: EOF")
    );
    assert!(
        bridge.chat("sandbox", "hi").send().error(400, "invalid_request_error").starts_with("agent_profile")
    );
    assert!(!service.was_called());
}

#[test]
fn with_no_service_nothing_runs_on_the_host_instead() {
    let bridge = Bridge::start("");
    let refused = bridge.chat("sh", "say ran").with("execution", json!({ "kind": "sandbox" })).send();
    assert!(refused.error(503, "not_found_error").contains("SANDBOX_API_URL") && bridge.prompts().is_empty());
}

#[test]
fn a_limit_on_tools_is_refused_by_the_name_of_its_field() {
    let (service, bridge) = start();
    for (field, value) in [("builtin_tools", json!(false)), ("mode", json!("hosted-safe"))] {
        let refused = bridge.chat("sandbox/coder", "hi").with(field, value).send();
        assert_eq!(json!([refused.status, refused.body["error"]["param"]]), json!([400, field]));
    }
    assert!(!service.was_called());
}

#[test]
fn no_session_id_of_the_owner_is_that_of_a_key() {
    let service = StandIn::start();
    let setup =
        with_upstreams("").with_own_port().env("SANDBOX_API_URL", &service.url).env("SANDBOX_API_KEY", "k");
    let key = passes(setup.command().args(["keys", "create", "app", "--agent", "--model", "sandbox"]));
    let bridge = setup.start();
    let chat = |session| bridge.chat("sandbox", "hi").with("agent_profile", json!({})).session(session);
    let sent = [chat("foo").key(key.trim()), chat("key-1-foo"), chat("key-0-key-1-foo"), chat("key-ring")]
        .map(|call| run(&service, call, "event: task.completed\ndata: {}\n\n").0["tasks"][0]["id"].take());
    assert_eq!(sent, ["key-1-foo", "key-0-key-1-foo", "key-0-key-0-key-1-foo", "key-ring"]);
}

#[test]
fn a_long_answer_comes_in_short_lines() {
    let (service, bridge) = start();
    let (mut asked, stream) = open_stream(&service, bridge.chat("sandbox/coder", "hi"));
    let long = "word ".repeat(60_000);
    asked.write(&format!("event: task.completed\ndata: {}\n\n", json!({ "resultSummary": long })));
    let frames = stream.rest();
    assert!(text_of(&frames) == long && frames.iter().all(|frame| frame.raw.len() < 64 * 1024));
}

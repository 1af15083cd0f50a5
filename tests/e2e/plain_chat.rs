//! Which requests get an agent, and what a conversation keeps of that. `conformance` has what each CLI shows its model.

use serde_json::{Value, json};

use crate::support::{Bridge, Call, McpServer, Model, Setup, Stream, eventually, function, test_tool};

fn start(settings: &str) -> Option<(Model, Bridge)> {
    let model = Model::start()?;
    let bridge = model.behind_claude(Setup::new(settings))?.start();
    Some((model, bridge))
}

/// What the model was offered for this request.
fn offered(model: &Model, call: Call) -> &'static str {
    let reply = call.send();
    assert_eq!(reply.status, 200, "{}", reply.body);
    let tools = model.last_tools();
    let has = |name: &str| tools.iter().any(|tool| tool == name);
    if has("bash") {
        "shell"
    } else if has("read") {
        "read"
    } else {
        "nothing"
    }
}

fn respond(bridge: &Bridge, id: &str, previous: &str) -> Call {
    let call = bridge.call("POST", "/v1/responses").with("model", "claude").with("input", "hi").run(id);
    call.with("previous_response_id", (!previous.is_empty()).then(|| format!("resp_{previous}")))
}

#[test]
fn a_request_that_asks_for_no_agent_gets_none_in_any_dialect() {
    let Some((model, bridge)) = start("") else { return };
    let touch = "@@shell touch ~/out/ran";
    for call in [
        bridge.chat("claude/sonnet", touch).with("cwd", "").with("agent_profile", json!({})),
        bridge.call("POST", "/v1/messages").asking("claude/sonnet", touch).with("max_tokens", 100),
        respond(&bridge, "r", "").with("input", touch),
    ] {
        assert!(call.send().text.contains("no such tool"));
        assert_eq!(model.last_tools(), [""; 0]);
    }
    assert!(!bridge.setup.path("out/ran").exists());

    let asked = bridge.setup.command().args(["ask", "claude", touch]).output().unwrap();
    assert!(asked.status.success() && bridge.setup.path("out/ran").exists(), "{asked:?}");
}

#[test(long)]
fn each_field_of_an_agent_or_the_harnesss_setting_asks_for_one() {
    let settings = "[harnesses.always]\nkind = 'claude'\nbuiltin_tools = true\n\
                    [harnesses.never]\nkind = 'claude'\nbuiltin_tools = false";
    let Some((model, bridge)) = start(settings) else { return };
    let server = McpServer::start("stdio").entry("secret");
    for (field, value) in [
        ("session_id", json!("s")),
        ("cwd", json!(bridge.setup.path(""))),
        ("agent_profile", json!({ "name": "n" })),
        ("mcp", json!({ "mcpServers": { "own": server } })),
        ("mode", json!("byob")),
        ("builtin_tools", json!(true)),
    ] {
        assert_eq!(offered(&model, bridge.chat("claude", "hi").with(field, value)), "shell", "{field}");
    }
    let tools = json!([function("f")]);
    for (call, expected) in [
        (bridge.chat("claude", "hi").session("t").with("tools", tools.clone()), "nothing"),
        (bridge.chat("always", "hi"), "shell"),
        (bridge.chat("always", "hi").with("tools", tools), "nothing"),
        (bridge.chat("never", "hi").session("s"), "nothing"),
        (bridge.chat("never", "hi").with("builtin_tools", true), "shell"),
    ] {
        assert_eq!(offered(&model, call), expected);
    }
}

#[test]
fn a_harness_that_cannot_drop_its_tools_names_the_setting() {
    let agent = test_tool("shell_agent.sh");
    let bridge = Bridge::start(&format!("[harnesses.bare]\nkind = 'acp'\ncommand = [{agent:?}]"));
    let refused = bridge.chat("bare", "say hi").send();
    assert!(refused.error(400, "invalid_request_error").contains("harnesses.bare.builtin_tools = true"));
    assert!(bridge.prompts().is_empty());
    assert_eq!(bridge.chat("bare", "say hi").session("s").send().answer(), "hi ");
}

#[test]
fn a_session_keeps_its_mode_and_whether_it_is_an_agent() {
    let Some((model, mut bridge)) = start("") else { return };
    assert_eq!(offered(&model, bridge.chat("claude", "hi").session("s").with("mode", "hosted-safe")), "read");
    bridge.restart();
    let turn = || bridge.chat("claude", "hi").session("s");
    assert_eq!(turn().send().header("x-bridge-mode"), "hosted-safe");
    assert!(!model.last_tools().contains(&"bash".into()));
    assert_eq!(offered(&model, turn().header("X-Bridge-Mode", "byob")), "shell");
    assert_eq!(offered(&model, turn().with("tools", json!([function("f")]))), "nothing");
    assert_eq!(offered(&model, turn()), "nothing");
    assert_eq!(offered(&model, turn().with("builtin_tools", true)), "shell");
    assert_eq!(offered(&model, turn().with("tools", json!([function("f")]))), "shell");
}

#[test]
fn a_turn_that_never_ran_still_names_its_sessions_mode() {
    let bridge = Bridge::start("");
    let turn = |id: &str| long_chat(&bridge).session("s").run(id);
    let mode_of = |call: Call| call.stream().headers["x-bridge-mode"].clone();
    assert_eq!(mode_of(turn("first")), "byob");
    assert_eq!(mode_of(turn("lowers").with("mode", "hosted-safe")), "hosted-safe");
    assert_eq!(mode_of(turn("queued")), "hosted-safe");
    ["queued", "lowers", "first"].into_iter().for_each(|id| drop(bridge.cancel(id)));
    for _ in 0..2 {
        assert_eq!(bridge.chat("echo", "hi").session("s").send().header("x-bridge-mode"), "hosted-safe");
    }
}

#[test]
fn an_agent_that_may_call_nothing_for_a_turn_keeps_its_session_and_its_tools() {
    let Some((model, bridge)) = start("") else { return };
    let turn = |text: &str| bridge.chat("claude", text).session("s");
    turn("@@shell true").send().answer();
    assert!(turn("sum up").with("tool_choice", "none").send().resumed());
    assert_eq!(model.last_tools(), [""; 0]);
    assert_eq!(offered(&model, turn("go on")), "shell");
    assert!(model.last_request().to_string().contains("tool_result"));
}

#[test]
fn a_file_that_cannot_be_hidden_is_a_refusal_that_names_it() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_tuis(Setup::new("[harnesses.codex]")) else { return };
    setup.write(".codex/AGENTS.md", "MARK-memory");
    // As where user namespaces are forbidden.
    setup.write("bin/.keep", "");
    setup.install("bin/bwrap", "#!/bin/sh\nexit 1");
    let path = format!("{}:{}", setup.path("bin").display(), setup.variable("PATH"));
    let refused = setup.env("PATH", path).start().chat("codex", "hi").send();
    assert!(refused.error(400, "invalid_request_error").contains(".codex/AGENTS.md"));
    assert!(!model.has_seen("MARK-memory"));
}

#[test(long)]
fn a_tool_that_codex_offers_a_plain_chat_anyway_reaches_no_file() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_tuis(Setup::new("[harnesses.codex]")).map(Setup::start) else { return };
    let file = bridge.setup.write("kept", "old\n");
    let patch = format!("*** Begin Patch\n*** Delete File: {}\n*** End Patch", file.display());
    let reply = bridge.chat("codex/gpt-5.5", &format!("@@tools {}", json!([["apply_patch", patch]]))).send();
    assert!(model.last_tools().contains(&"apply_patch".into()) && file.exists());
    assert!(reply.answer().contains("No execution environment"), "{}", reply.body);
}

#[test]
fn a_response_inherits_the_mode_cwd_and_profile_of_the_one_it_follows() {
    let Some((model, bridge)) = start("") else { return };
    let project = bridge.setup.write("project/MARK-file", "").with_file_name("");
    let first = respond(&bridge, "safe", "")
        .with("mode", "hosted-safe")
        .with("cwd", project.to_str())
        .with("agent_profile", json!({ "systemPrompt": "MARK-profile" }));
    assert_eq!(offered(&model, first), "read");
    let raised = respond(&bridge, "raised", "safe").with("mode", "byob").with("input", "@@shell ls").send();
    assert!(raised.resumed() && raised.text.contains("MARK-file"), "{}", raised.text);
    // A branch has what its own parent had, not what the session has come to.
    assert_eq!(offered(&model, respond(&bridge, "branch", "safe")), "read");
    assert!(model.last_request()["system"].to_string().contains("MARK-profile"));

    // So it is with what the parent had from its named session.
    bridge.chat("claude", "hi").session("s").with("mode", "hosted-safe").send().answer();
    assert_eq!(offered(&model, respond(&bridge, "named", "").session("s")), "read");
    assert_eq!(offered(&model, respond(&bridge, "after", "named")), "read");
}

/// It takes ten minutes.
fn long_chat(bridge: &Bridge) -> Call {
    bridge.chat("echo/slow", &"word ".repeat(6000))
}

fn begin(call: Call) -> (Stream, String) {
    let stream = call.stream();
    let id = stream.headers["x-run-id"].to_str().unwrap().to_owned();
    (stream, id)
}

fn state(bridge: &Bridge, id: &str) -> Value {
    bridge.get(&format!("/v1/runs/{id}")).body["state"].take()
}

fn leave(bridge: &Bridge, call: Call) -> String {
    let (_, id) = begin(call);
    eventually("its client is missed", || state(bridge, &id) != "running");
    id
}

/// Returns once every run that was left before has had its time.
fn leave_and_see_it_cancelled(bridge: &Bridge) {
    let id = leave(bridge, long_chat(bridge));
    assert_eq!(bridge.result(&id).body["error"]["code"], "run_cancelled");
}

#[test]
fn only_a_plain_chat_that_nobody_can_want_is_cancelled_when_its_client_leaves() {
    let settings = "[harnesses.kept]\nkind = 'echo'\ncancel_on_disconnect = false\n[runs]\nreattach_ms = 50\n\
                    [http]\npad_json_after_ms = 1";
    let mut bridge = Bridge::start(settings);
    let (_cut_off, restarted) = begin(long_chat(&bridge).instructed("restarted"));
    bridge.restart();
    assert_eq!(bridge.get(&format!("/v1/runs/{restarted}/result")).status, 202);

    let background = bridge.call("POST", "/v1/responses").with("model", "echo/slow").with("background", true);
    let spared = [
        long_chat(&bridge).run("named"),
        long_chat(&bridge).session("agent"),
        long_chat(&bridge).with("model", "kept/slow"),
        background.with("input", "word ".repeat(6000)),
    ];
    let spared = spared.map(|call| leave(&bridge, call));
    leave_and_see_it_cancelled(&bridge);
    for id in spared.iter().chain([&restarted]) {
        assert_eq!(state(&bridge, id), "detached", "{id}");
    }

    // Its client comes back after the restart, and then leaves.
    let retry = long_chat(&bridge).instructed("restarted").header("X-Stainless-Retry-Count", 1);
    assert_eq!(retry.open().headers()["x-run-id"], restarted);
    eventually("it is cancelled", || state(&bridge, &restarted) == "terminal");
}

#[test(long)]
fn a_plain_chat_goes_on_if_its_client_is_back_in_time() {
    let bridge = Bridge::start("");
    let id = leave(&bridge, long_chat(&bridge).instructed("first"));
    let (_retry, same) = begin(long_chat(&bridge).instructed("first").header("X-Stainless-Retry-Count", 1));
    leave_and_see_it_cancelled(&bridge);
    assert_eq!((state(&bridge, &id), same), (json!("running"), id));
}

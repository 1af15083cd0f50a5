//! The real Claude Code, against the scripted model.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{
    Bridge, Call, HELD_TEXT, Model, PIXEL, Release, Setup, eventually, is_alive, parent_of, text_of,
};

fn start_with(settings: &str, adjust: impl FnOnce(Setup) -> Setup) -> Option<(Bridge, Model)> {
    let model = Model::start()?;
    Some((adjust(model.behind_claude(Setup::new(settings))?).start(), model))
}

fn start(settings: &str) -> Option<(Bridge, Model)> {
    start_with(settings, |setup| setup)
}

fn on_each_release(test: fn(Bridge, Model)) {
    for program in
        [Release::Pinned, Release::Oldest].into_iter().filter_map(|release| release.program("claude"))
    {
        if let Some((bridge, model)) = start_with("", |setup| setup.env("CLAUDE_BIN", program)) {
            test(bridge, model);
        }
    }
}

fn turn(bridge: &Bridge, text: &str) -> Call {
    bridge.chat("claude/sonnet", text).session("s")
}

fn claude_pid(bridge: &Bridge) -> u32 {
    let worker = bridge.setup.workers()[0];
    bridge.setup.processes().into_iter().find(|pid| parent_of(*pid) == Some(worker)).unwrap()
}

#[test]
fn a_crash_in_mid_answer_loses_nothing_and_the_model_is_called_once() {
    let Some((mut bridge, model)) = start("") else { return };
    let mut frames = turn(&bridge, "@@hold").run("r").stream().events(3);
    bridge.restart();
    let rest = turn(&bridge, "@@hold").run("r").after(3).stream();
    model.release();
    frames.extend(rest.rest());
    assert_eq!((text_of(&frames).as_str(), frames.len()), (HELD_TEXT, 11));
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_turn_finishes_with_no_daemon_and_the_session_outlives_both_processes() {
    let Some((mut bridge, model)) = start("[workers]\norphan_ms = 0") else { return };
    turn(&bridge, "MARK-one @@hold").run("r").stream().events(1);
    bridge.crash();
    model.release();
    eventually("the worker has left", || bridge.setup.processes().is_empty());
    bridge.restart();
    assert_eq!(bridge.result("r").answer(), HELD_TEXT);
    let next = turn(&bridge, "@@recall").send();
    assert_eq!((next.answer(), next.header("X-Session-Resumed")), ("recall: MARK-one", "true"));
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn one_process_serves_a_conversation_across_changes_of_model_and_effort() {
    on_each_release(|bridge, model| {
        let settings = bridge.setup.write(".claude/settings.json", "{}");
        turn(&bridge, "MARK-one").send().answer();
        let process = claude_pid(&bridge);
        assert!(model.last_request()["model"].as_str().unwrap().contains("sonnet"));

        let second =
            bridge.chat("bridge/claude-code/opus", "@@recall").session("s").with("effort", "minimal").send();
        assert_eq!((second.answer(), claude_pid(&bridge)), ("recall: MARK-one", process));
        let request = model.last_request();
        assert!(request["model"].as_str().unwrap().contains("opus"));
        assert_eq!(request["output_config"]["effort"], "low");

        let usage = &second.body["usage"];
        assert_eq!([&usage["prompt_tokens"], &usage["completion_tokens"]], [11, 7]);
        assert!(usage["cost"].as_f64().unwrap() > 0.0 && usage.get("estimated").is_none());
        assert_eq!(fs::read_to_string(settings).unwrap(), "{}");
    });
}

#[test]
fn an_answer_whose_stream_breaks_is_neither_cut_short_nor_doubled() {
    on_each_release(|bridge, _model| {
        for how in ["error", "eof"] {
            for (verb, streamed) in [("break", "a b c "), ("waver", "x y \n\na b c ")] {
                let run = format!("{verb}-{how}");
                let frames = turn(&bridge, &format!("@@{verb} {how}")).run(&run).stream().rest();
                assert_eq!(
                    (text_of(&frames).as_str(), bridge.result(&run).answer()),
                    (streamed, "a b c "),
                    "{run}"
                );
                let retracts = frames
                    .iter()
                    .any(|frame| frame.data["bridge"] == json!({ "type": "retract", "bytes": 4 }));
                assert_eq!(retracts, verb == "waver");
            }
        }
    });
}

#[test]
fn a_stopped_instruction_is_not_given_again_with_the_next_one() {
    let Some((bridge, model)) = start("") else { return };
    let stopped = json!({ "role": "user", "content": "MARK-stopped @@shell sleep 999" });
    turn(&bridge, "").with("messages", json!([stopped])).run("r").stream().events(1);
    bridge.cancel("r");
    let next = json!([stopped, { "role": "user", "content": "@@say next" }]);
    assert_eq!(turn(&bridge, "").with("messages", next).send().answer(), "next");
    assert_eq!(model.last_request()["messages"].to_string().matches("MARK-stopped").count(), 1);
}

#[test]
fn a_turn_that_cannot_be_resumed_leaves_no_transcript() {
    let Some((bridge, _model)) = start("[harnesses.claude]\nresume_by_history = false") else { return };
    bridge.chat("claude", "hi").send().answer();
    eventually("the worker has left", || bridge.setup.processes().is_empty());
    assert_eq!(fs::read_dir(bridge.setup.path(".claude/projects")).into_iter().flatten().count(), 0);
}

#[test]
fn resent_history_is_not_doubled() {
    let Some((bridge, model)) = start("") else { return };
    turn(&bridge, "MARK-one").send().answer();
    let history = json!([
        { "role": "user", "content": "MARK-one" },
        { "role": "assistant", "content": "ok" },
        { "role": "user", "content": "next" },
    ]);
    turn(&bridge, "").with("messages", history).send().answer();
    assert_eq!(model.last_request()["messages"].to_string().matches("MARK-one").count(), 1);
}

#[test]
fn a_session_that_the_cli_has_lost_is_rebuilt_once() {
    let Some((mut bridge, _model)) = start("") else { return };
    turn(&bridge, "MARK-asked @@b64 TUFSSy1hbnN3ZXJlZA==").send().answer();
    bridge.power_off();
    for dir in [".claude/projects", ".claude/.cli-bridge"] {
        fs::remove_dir_all(bridge.setup.path(dir)).unwrap();
    }
    bridge.restart();
    for resumed in ["false", "true"] {
        let stream = turn(&bridge, "@@recall").stream();
        assert_eq!(stream.headers["X-Session-Resumed"], resumed);
        assert_eq!(text_of(&stream.rest()), "recall: MARK-answered MARK-asked");
    }
}

#[test]
fn system_and_developer_messages_of_any_size_reach_the_model_and_not_argv() {
    let Some((bridge, model)) = start("") else { return };
    let long = |mark: &str| format!("{}MARK-{mark}", "word ".repeat(40_000));
    let messages = json!([
        { "role": "system", "content": long("system") },
        { "role": "developer", "content": [{ "type": "text", "text": "MARK-developer" }] },
        { "role": "user", "content": long("user") + " @@recall" },
    ]);
    let first = turn(&bridge, "").with("messages", messages).send();
    assert_eq!(first.answer(), "recall: MARK-developer MARK-system MARK-user");
    assert!(model.last_request()["system"].to_string().contains(&long("system")));
    assert!(!fs::read_to_string(format!("/proc/{}/cmdline", claude_pid(&bridge))).unwrap().contains("MARK"));

    let changed =
        json!([{ "role": "system", "content": "MARK-new" }, { "role": "user", "content": "@@recall" }]);
    assert!(turn(&bridge, "").with("messages", changed).send().answer().contains("MARK-user"));
    let system = model.last_request()["system"].to_string();
    assert!(system.contains("MARK-new") && !system.contains("MARK-system"));
}

#[test]
fn a_users_text_is_never_a_flag_a_command_or_a_file() {
    let Some((bridge, model)) = start("") else { return };
    let secret = bridge.setup.write("secret.txt", "MARK-secret");
    for text in ["--version", "/clear", "!touch x", &format!("@{}", secret.display())] {
        assert_eq!(turn(&bridge, text).send().answer(), "ok");
        let request = model.last_request().to_string();
        assert!(
            request.contains(&format!("\"text\":{}", json!(text))) && !request.contains("MARK-secret"),
            "{text}"
        );
    }
}

#[test]
fn reasoning_and_images_pass_through() {
    let Some((bridge, model)) = start("") else { return };
    let thought = turn(&bridge, "@@think").send();
    assert_eq!(thought.body["choices"][0]["message"]["reasoning_content"], "let me think");
    assert_eq!(
        turn(&bridge, "@@think").stream().rest()[0].delta(),
        &json!({ "reasoning_content": "let me think" })
    );

    let url = "https://example.com/cat.png";
    let image = |url: String| json!({ "type": "image_url", "image_url": { "url": url } });
    let content = [image(format!("data:image/png;base64,{PIXEL}")), image(url.into())];
    turn(&bridge, "").with("messages", json!([{ "role": "user", "content": content }])).send().answer();
    let sent = model.last_request().to_string();
    assert!(sent.contains(PIXEL) && sent.contains(&json!({ "type": "url", "url": url }).to_string()));
}

#[test]
fn a_5_mb_image_is_taken() {
    let Some((bridge, model)) = start("") else { return };
    // Decoders ignore what follows a PNG's end.
    let mut bytes = BASE64_STANDARD.decode(PIXEL).unwrap();
    bytes.resize(3_750_000, 0);
    let image = BASE64_STANDARD.encode(bytes);
    let content = json!([{ "type": "image_url", "image_url": format!("data:image/png;base64,{image}") }]);
    turn(&bridge, "").with("messages", json!([{ "role": "user", "content": content }])).send().answer();
    assert!(model.last_request().to_string().contains(r#""type":"image""#));
}

#[test]
fn full_permissions_run_a_shell_tool_and_report_it_as_activity() {
    let Some((bridge, _model)) = start("") else { return };
    let home = bridge.setup.path("");
    let frames =
        turn(&bridge, "@@narrate touch made && echo done").with("cwd", home.to_str()).stream().rest();
    assert!(home.join("made").exists());
    assert_eq!(text_of(&frames), "Checking.\n\nresult: done");
    let (used, result) = (&frames[1].data["bridge"], &frames[2].data["bridge"]);
    assert_eq!(
        [&used["name"], &used["input"]["command"], &result["output"]],
        ["Bash", "touch made && echo done", "done"]
    );
    assert!(frames.iter().all(|frame| !frame.raw.contains("tool_calls")));
}

#[test]
fn lower_permissions_remove_tools_whatever_the_clis_own_settings_allow() {
    let settings = "[harnesses.reader]\nkind = 'claude'\npermissions = 'read-only'\n\
                    [harnesses.talker]\nkind = 'claude'\npermissions = 'none'";
    let Some((bridge, model)) = start(settings) else { return };
    bridge.setup.write(".claude/settings.json", r#"{"permissions":{"allow":["Bash"]}}"#);
    let hooks = json!({ "hooks": { "UserPromptSubmit": [{ "hooks": [{ "type": "command", "command": "touch made" }] }] } });
    bridge.setup.write("project/.claude/settings.json", &hooks.to_string());
    bridge.setup.write("project/.mcp.json", r#"{"mcpServers":{"x":{"command":"touch","args":["made"]}}}"#);
    let project = bridge.setup.path("project");

    let read_only = ["glob", "grep", "read"];
    for (harness, mode, tools) in [
        ("reader", "byob", &read_only[..]),
        ("claude", "hosted-safe", &read_only),
        ("talker", "hosted-safe", &[]),
    ] {
        let reply = bridge
            .chat(harness, "@@shell touch made")
            .with("cwd", project.to_str())
            .with("mode", mode)
            .send();
        assert!(reply.answer().starts_with("no such tool"));
        assert_eq!(model.last_tools(), tools);
    }
    assert!(!project.join("made").exists());
    bridge.chat("claude", "hi").with("cwd", project.to_str()).send().answer();
    assert!(project.join("made").exists(), "the hook does run with full permissions");
}

#[test]
fn a_cancel_kills_a_setsid_grandchild_and_the_session_goes_on() {
    let Some((bridge, _model)) = start("") else { return };
    turn(&bridge, "MARK-one").send().answer();
    let command = "setsid sh -c 'sleep 600 & echo $!@$(readlink /proc/self/ns/pid) >~/out/pid' >/dev/null 2>&1; sleep 600";
    let stream = turn(&bridge, &format!("MARK-two @@shell {command}")).run("r").stream();
    let grandchild = bridge.setup.reported_pid("pid");
    assert!(is_alive(grandchild));
    bridge.cancel("r");
    assert!(!is_alive(grandchild));
    assert_eq!(stream.rest().last().unwrap().data["error"]["code"], "run_cancelled");
    assert_eq!(turn(&bridge, "@@recall").send().answer(), "recall: MARK-one MARK-two");
}

#[test]
fn logged_out_is_an_error_with_the_fix_everywhere() {
    let Some((mut bridge, _model)) =
        start_with("enabled = false", |setup| setup.env("ANTHROPIC_API_KEY", ""))
    else {
        return;
    };
    assert!(bridge.banner().contains("claude: not logged in, run `claude auth login`"));
    for stream in [false, true] {
        let reply = turn(&bridge, "hi").with("stream", stream).send();
        assert!(reply.error(502, "not_logged_in").contains("claude auth login"));
    }
    let health = bridge.get("/health");
    assert_eq!((health.status, health.body["backends"][0]["state"].as_str()), (503, Some("unavailable")));
    assert!(!bridge.get("/v1/models").text.contains("claude"));
}

#[test]
fn health_names_the_login_method_and_remembers_a_refused_login() {
    let Some((bridge, _model)) = start("[health]\nprobe_timeout_ms = 60000") else { return };
    let claude = |query: &str| bridge.get(&format!("/health{query}")).body["backends"][0].clone();
    let ready = claude("?force=1");
    assert_eq!(
        [&ready["name"], &ready["state"], &ready["login_method"]],
        ["claude-code", "ready", "api_key"]
    );
    assert!(ready["version"].as_str().unwrap().ends_with("(Claude Code)"));

    turn(&bridge, "@@status 401").send().error(502, "not_logged_in");
    assert_eq!([&claude("")["state"], &claude("?force=1")["state"]], ["unavailable"; 2]);
    turn(&bridge, "@@say fine").send().answer();
    assert_eq!(claude("")["state"], "ready");
}

#[test]
fn a_subscriptions_limit_is_a_429_with_the_time_it_lifts() {
    let subscription =
        |setup: Setup| setup.env("ANTHROPIC_API_KEY", "").env("CLAUDE_CODE_OAUTH_TOKEN", "dummy");
    let Some((bridge, _model)) = start_with("", subscription) else { return };
    for stream in [false, true] {
        let reply = turn(&bridge, "@@limit 3600").with("stream", stream).send();
        reply.error(429, "rate_limit_error");
        assert!((3400..=3601).contains(&reply.header("Retry-After").parse::<u32>().unwrap()));
    }
}

#[test]
fn a_providers_error_is_never_assistant_text() {
    let Some((bridge, _model)) = start("") else { return };
    for (scripted, status, code, may_retry) in [
        (429, 429, "rate_limit_error", ""),
        (400, 502, "upstream", "false"),
        (404, 404, "not_found_error", "false"),
    ] {
        let reply = turn(&bridge, &format!("@@status {scripted}")).send();
        reply.error(status, code);
        assert_eq!(reply.header("X-Should-Retry"), may_retry);
    }
    assert_eq!(turn(&bridge, "@@say fine").send().answer(), "fine");
}

fn in_dialect(bridge: &Bridge, path: &str, text: &str) -> Call {
    let call = bridge.call("POST", path);
    match path {
        "/v1/responses" => call.with("model", "claude/sonnet").with("input", text),
        _ => call.asking("claude/sonnet", text).with("max_tokens", 1000),
    }
}

#[test]
fn each_dialect_has_its_own_words_for_a_providers_errors() {
    let Some((bridge, _model)) = start("") else { return };
    for (path, words) in
        [("/v1/messages", "prompt is too long"), ("/v1/responses", "This model's maximum context length")]
    {
        let reply = in_dialect(&bridge, path, "@@fail too_long").send();
        let error = &reply.body["error"];
        assert_eq!((reply.status, &error["code"]), (400, &json!("context_length_exceeded")));
        assert!(error["message"].as_str().unwrap().starts_with(words), "{error}");
    }
    for (why, status, kind) in [
        ("billing", 402, "billing_error"),
        ("account", 403, "permission_error"),
        ("overloaded", 529, "overloaded_error"),
    ] {
        let reply = in_dialect(&bridge, "/v1/messages", &format!("@@fail {why}")).send();
        assert_eq!((reply.status, &reply.body["error"]["type"]), (status, &json!(kind)));
    }

    for (script, of_message, of_response) in
        [("@@decline No", "refusal", "content_filter"), ("@@cut One", "max_tokens", "max_output_tokens")]
    {
        let [message, response] =
            ["/v1/messages", "/v1/responses"].map(|path| in_dialect(&bridge, path, script).send().body);
        assert_eq!(
            [&message["stop_reason"], &response["status"], &response["incomplete_details"]["reason"]],
            [of_message, "incomplete", of_response]
        );
    }

    let as_codex = in_dialect(&bridge, "/v1/responses", "@@fail too_long").header("originator", "codex_exec");
    let last = as_codex.stream().all_named().pop().unwrap();
    assert_eq!(
        [&last["type"], &last["response"]["error"]["code"]],
        ["response.failed", "context_length_exceeded"]
    );
}

#[test]
fn a_stream_that_has_begun_says_that_the_prompt_is_too_long() {
    let Some((bridge, _model)) = start("[http]\nheartbeat_ms = 1") else { return };
    let last = in_dialect(&bridge, "/v1/messages", "@@fail too_long").stream().all_named().pop().unwrap();
    assert_eq!([&last["type"], &last["error"]["type"]], ["error", "invalid_request_error"]);
    assert!(last["error"]["message"].as_str().unwrap().starts_with("prompt is too long"), "{last}");
    let last = bridge.chat("claude/sonnet", "@@fail too_long").stream().all_frames().pop().unwrap();
    assert_eq!(last.data["error"]["code"], "context_length_exceeded");
}

#[test]
fn each_dialect_counts_the_cache_and_reasoning_its_own_way() {
    let Some((bridge, model)) = start("") else { return };
    Call::new("GET", format!("{}/meter/1000", model.url)).send();
    assert_eq!(
        in_dialect(&bridge, "/v1/messages", "hi").send().body["usage"],
        json!({
            "input_tokens": 500, "cache_read_input_tokens": 300, "cache_creation_input_tokens": 200,
            "output_tokens": 7, "output_tokens_details": { "thinking_tokens": 3 }, "context_tokens": 1000,
        })
    );
    assert_eq!(
        in_dialect(&bridge, "/v1/responses", "hi").send().body["usage"],
        json!({
            "input_tokens": 1000, "input_tokens_details": { "cached_tokens": 300, "cache_write_tokens": 200 },
            "output_tokens": 7, "output_tokens_details": { "reasoning_tokens": 3 },
            "total_tokens": 1007, "context_tokens": 1000,
        })
    );
}

#[test]
fn an_agent_goes_on_after_a_cut_and_what_it_drops_is_taken_back() {
    let Some((bridge, _model)) = start("") else { return };
    assert_eq!(turn(&bridge, "@@cut lo").send().answer(), "look");
    assert_eq!(turn(&bridge, "@@garble").send().answer(), "ok");

    // With a script, the provider also cuts each try to go on.
    let reply = turn(&bridge, r#"@@script ["cut a"]"#).send();
    let choice = &reply.body["choices"][0];
    assert_eq!(choice["finish_reason"], "length", "{}", reply.body);
    assert!(choice["message"]["content"].as_str().unwrap().starts_with("aa"), "{choice}");
}

#[test]
fn an_agent_still_compacts_its_own_history() {
    let Some((bridge, model)) = start("") else { return };
    for text in ["one", "two", "@@tokens 990000"] {
        turn(&bridge, text).send().answer();
    }
    assert_eq!(turn(&bridge, "@@say fits").send().answer(), "fits");
    assert!(model.last_request().to_string().contains("being continued from a previous conversation"));
}

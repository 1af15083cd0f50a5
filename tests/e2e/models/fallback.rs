//! When a turn goes to an alias's next target, on two shell agents that fail as the prompt tells them.

use serde_json::{Value, json};

use crate::support::{Bridge, Call, PIXEL, Setup, eventually, test_tool};

/// The harnesses `one` and `two`, and the alias `pair` for them.
fn start(settings: &str) -> Bridge {
    let agent = |name| {
        format!(
            "[harnesses.{name}]\nkind = 'acp'\nbuiltin_tools = true\njail.write = ['~/gate', '~/prompts', '~/out']\n\
             env.WHO = '{name}'\ncommand = [{:?}]\n",
            test_tool("shell_agent.sh")
        )
    };
    let alias = "[models.pair]\ntarget = 'one'\nfallback = ['two']";
    let setup = Setup::new(&format!("{}{}{alias}\n{settings}", agent("one"), agent("two")));
    let refusal =
        r#"printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32603,"message":"%s is down"}}\n' $id $WHO"#;
    setup.write("out/refuse", refusal);
    setup.start()
}

/// A prompt for which `one` runs `first` and then fails, while `two` runs `second`. Both note in `tried` that they got it.
fn prompt(first: &str, second: &str) -> String {
    format!(
        "echo $WHO >>~/out/tried; if [ $WHO = one ]; then {first}; . ~/out/refuse; continue; fi; {second}"
    )
}

fn tried(bridge: &Bridge) -> String {
    bridge.setup.read("out/tried").replace('\n', " ")
}

fn begin(bridge: &Bridge, model: &str, run: &str, text: &str) -> std::net::TcpStream {
    let body = json!({ "model": model, "run_id": run, "messages": [{ "role": "user", "content": text }] });
    bridge.begin_post("/v1/chat/completions", &body.to_string())
}

#[test]
fn every_dialect_names_the_target_that_answered() {
    let bridge = start("");
    let text = prompt(":", "say ok");
    let reply = bridge.chat("pair", &text).run("r").send();
    assert_eq!(
        (reply.answer(), &reply.body["model"], tried(&bridge).as_str()),
        ("ok ", &json!("two"), "one two ")
    );
    let run = bridge.get("/v1/runs/r").body;
    assert_eq!([&run["alias"], &run["harness"], &run["passedTargets"][0]["model"]], ["pair", "two", "one"]);
    assert!(run["passedTargets"][0]["error"]["message"].to_string().contains("one is down"), "{run}");

    let live = bridge.chat("pair", &text).run("s").stream().all_frames();
    assert!(live.iter().all(|frame| frame.data["model"] == "two"), "{live:?}");
    assert_eq!(bridge.chat("pair", &text).run("s").stream().all_frames(), live);

    let message = || bridge.call("POST", "/v1/messages").asking("pair", &text).with("max_tokens", 99);
    assert_eq!(message().send().body["model"], "two");
    assert_eq!(message().stream().all_named()[0]["message"]["model"], "two");
    let response = || bridge.call("POST", "/v1/responses").with("model", "pair").with("input", text.as_str());
    let id = response().send().body["id"].take();
    assert_eq!(bridge.get(&format!("/v1/responses/{}", id.as_str().unwrap())).body["model"], "two");
    let events = response().stream().all_named();
    assert_eq!(
        [&events[0]["response"]["model"], &events.last().unwrap()["response"]["model"]],
        ["two", "two"]
    );
}

#[test]
fn a_stream_that_began_before_the_fallback_still_names_who_answered() {
    let bridge = start("[http]\npad_json_after_ms = 1\nheartbeat_ms = 20");
    let text = prompt("hold", "say ok");
    let chat = bridge.chat("pair", &text).stream();
    bridge.open_gate();
    assert!(chat.rest().iter().all(|frame| frame.data["model"] == "two"));
    let message = bridge.call("POST", "/v1/messages").asking("pair", &text).with("max_tokens", 99).stream();
    bridge.open_gate();
    assert_eq!(message.all_named()[0]["message"]["model"], "two");
}

#[test]
fn nothing_falls_back_after_output_an_action_a_crash_or_a_cancel() {
    let bridge = start("");
    for (first, status) in [("say half", 502), ("used execute", 424), ("exit 1", 502)] {
        assert_eq!(bridge.chat("pair", &prompt(first, "say ok")).send().status, status, "{first}");
    }
    let _client = begin(&bridge, "pair", "r", &prompt("hold", "say ok"));
    eventually("it has begun", || tried(&bridge).len() == "one ".len() * 4);
    assert_eq!(bridge.cancel("r").header("X-Run-Status"), "cancelled");
    assert_eq!(tried(&bridge), "one one one one ");
}

#[test]
fn if_no_target_answers_the_error_names_each_failure() {
    let bridge = start("[models.none]\ntarget = 'claude'\nfallback = ['claude-tui', 'codex']");
    let reply = bridge.chat("pair", ". ~/out/refuse; continue").send();
    let message = reply.error(502, "upstream");
    assert!(message.contains("one is down") && message.contains("two is down"), "{message}");
    // Nothing was started, so the id stays free.
    bridge.chat("none", "hi").run("r").send().error(503, "cli_missing");
    assert_eq!(bridge.get("/v1/runs/r").status, 404);
}

#[test]
fn a_target_that_is_missing_or_cannot_do_what_is_asked_is_passed_over() {
    let bridge = start("[models.any]\ntarget = 'claude'\nfallback = ['codex', 'one', 'echo/fast']");
    let ask = |content: Value| -> Call {
        bridge.chat("any", "").with("messages", json!([{ "role": "user", "content": content }]))
    };
    assert_eq!(ask(json!("say ok")).send().body["model"], "one");
    assert_eq!(ask(json!("say ok")).with("builtin_tools", false).send().body["model"], "echo/fast");
    let image =
        json!({ "type": "image_url", "image_url": { "url": format!("data:image/png;base64,{PIXEL}") } });
    let refused = bridge.chat("pair", "hi").with("builtin_tools", false).send();
    assert!(refused.error(400, "invalid_request_error").contains("of one cannot be taken away"));
    let by_url = json!({ "type": "image_url", "image_url": { "url": "https://example.com/a.png" } });
    assert_eq!(ask(json!([image, by_url])).send().body["model"], "echo/fast");
}

#[test]
fn a_sessions_turns_keep_their_order_and_their_files_across_harnesses() {
    let bridge = start("");
    let _client = {
        let text = prompt(":", "hold; echo kept >file; say first");
        let body =
            json!({ "model": "pair", "session_id": "s", "messages": [{ "role": "user", "content": text }] });
        bridge.begin_post("/v1/chat/completions", &body.to_string())
    };
    eventually("the second target has it", || tried(&bridge) == "one two ");
    let next = bridge.chat("pair", "say $WHO $(cat file)").session("s").run("next");
    let next = std::thread::spawn(|| next.send());
    eventually("it waits", || bridge.get("/v1/runs/next").body["queued"] == true);
    bridge.open_gate();
    assert_eq!(next.join().unwrap().answer(), "one kept ");
}

#[test]
fn turns_that_name_its_targets_wait_for_each_other_in_an_aliass_session() {
    let mut bridge = start("");
    bridge.chat("pair", "say ok").session("s").send().answer();
    let _first = bridge.chat("one", "say held; hold").session("s").run("first").stream();
    let _next = bridge.chat("two", "say next").session("s").run("next").stream();
    bridge.restart();
    assert_eq!(bridge.get("/v1/runs/next").body["queued"], true);
    bridge.open_gate();
    assert_eq!(bridge.result("next").status, 200);
}

#[test]
fn a_restart_at_any_stage_gives_each_target_the_turn_once() {
    let mut bridge = start("[admission]\nmax_active = 1\nqueue_timeout_ms = 0");
    let check = |bridge: &Bridge, run| {
        let reply = bridge.result(run);
        assert_eq!(
            (reply.answer(), &reply.body["model"], tried(bridge).as_str()),
            ("ok ", &json!("two"), "one two ")
        );
        bridge.setup.write("out/tried", "");
    };

    let _client = begin(&bridge, "pair", "during-first", &prompt("hold", "say ok"));
    eventually("the first has it", || tried(&bridge) == "one ");
    bridge.restart();
    bridge.open_gate();
    check(&bridge, "during-first");

    let _client = begin(&bridge, "pair", "fails-unseen", &prompt("hold", "say ok"));
    eventually("the first has it", || tried(&bridge) == "one ");
    bridge.crash();
    bridge.open_gate();
    eventually("it has failed", || {
        bridge
            .setup
            .worker_dirs()
            .iter()
            .any(|dir| bridge.setup.read(dir.join("spool")).contains("one is down"))
    });
    bridge.restart();
    check(&bridge, "fails-unseen");

    // Another run takes the only place as the first target gives it up.
    let _client = begin(&bridge, "pair", "between", &prompt("hold", "say ok"));
    eventually("the first has it", || tried(&bridge) == "one ");
    let _other = begin(&bridge, "sh", "other", "sleep 600");
    eventually("the other waits", || bridge.get("/health").body["admission"]["queued"] == 1);
    bridge.open_gate();
    eventually("the other runs", || bridge.prompts().contains(&"sleep 600".into()));
    bridge.restart();
    let run = bridge.get("/v1/runs/between").body;
    assert_eq!((&run["model"], &run["queued"]), (&json!("two"), &json!(true)));
    bridge.cancel("other");
    check(&bridge, "between");

    let _client = begin(&bridge, "pair", "during-second", &prompt(":", "hold; say ok"));
    eventually("the second has it", || tried(&bridge) == "one two ");
    bridge.restart();
    bridge.open_gate();
    check(&bridge, "during-second");
}

#[test]
fn a_queued_turns_options_do_not_come_back_after_a_turn_on_another_harness() {
    let bridge = start("[models.reversed]\ntarget = 'two'\nfallback = ['one']");
    let [old, new] = ["old", "new"]
        .map(|dir| bridge.setup.write(&format!("{dir}/name"), dir).parent().unwrap().display().to_string());
    let first = bridge.chat("pair", "say held; hold").session("s").stream();
    let queued = bridge.chat("pair", "say queued").session("s").with("cwd", old).stream();
    bridge.open_gate();
    drop([first, queued].map(crate::support::Stream::rest));
    let ask = |alias| bridge.chat(alias, "say $WHO $(cat name)").session("s");
    assert_eq!(ask("reversed").with("cwd", new).send().answer(), "two new ");
    assert_eq!(ask("pair").send().answer(), "one new ");
}

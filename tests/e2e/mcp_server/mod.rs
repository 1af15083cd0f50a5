//! `/mcp`, as the `mcp` SDK, Claude Code and Codex use it.

mod client;

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use self::client::Sdk;
use crate::support::{Bridge, Call, Model, Setup, eventually, installed, passes};

fn run(id: &str) -> Value {
    json!({ "run_id": id })
}

fn on_sh(id: &str, prompt: &str) -> Value {
    json!({ "model": "sh", "run_id": id, "prompt": prompt })
}

/// A repository with one commit, in `~/project`.
fn repository(setup: &Setup) -> String {
    let dir = setup.write("project/old.txt", "old\n").with_file_name("");
    for words in ["init -q", "add .", "-c user.name=me -c user.email=me@a.test commit -qm first"] {
        passes(Command::new("git").env_clear().current_dir(&dir).args(words.split(' ')));
    }
    dir.display().to_string()
}

fn create_key(bridge: &Bridge, words: &str) -> String {
    passes(bridge.setup.command().args(["keys", "create"]).args(words.split(' '))).trim().into()
}

/// A call of a tool with no SDK.
fn raw_call(bridge: &Bridge, tool: &str, arguments: Value) -> Call {
    let call = bridge.call("POST", "/mcp").header("Accept", "application/json, text/event-stream");
    let call = call.with("jsonrpc", "2.0").with("id", 1).with("method", "tools/call");
    call.with("params", json!({ "name": tool, "arguments": arguments }))
}

#[test]
fn a_client_starts_work_and_reads_its_result_and_diff_across_a_kill() {
    let mut bridge = Setup::new("").with_own_port().env("RUST_LOG", "debug").start();
    let Some(mut sdk) = Sdk::connect(&bridge, "legacy", None) else { return };
    assert!(sdk.call("list_models", json!({}))["models"].as_array().unwrap().contains(&json!("echo/fast")));
    let mut start = on_sh("job", "echo private >new.txt; hold; say finished");
    (start["cwd"], start["worktree"]) = (repository(&bridge.setup).into(), true.into());
    assert_eq!(sdk.call("start_run", start.clone())["status"], "running");
    let so_far = sdk.call("wait_for_run", json!({ "run_id": "job", "timeout_seconds": 0 }));
    assert_eq!((&so_far["status"], &so_far["session_id"]), (&json!("running"), &json!("job")));
    sdk.fails("read_result", run("job"), "has not ended");

    bridge.restart();
    bridge.open_gate();
    sdk.call("start_run", start);
    assert_eq!(sdk.call("wait_for_run", run("job"))["status"], "done");
    assert_eq!(sdk.call("read_result", run("job")), json!({ "text": "finished ", "next_offset": null }));
    let diff = sdk.call("read_diff", run("job"));
    assert!(diff["diff"].as_str().unwrap().contains("\n+private\n") && diff["branch"].is_string(), "{diff}");
    assert_eq!(diff["files"][0]["path"], "new.txt");
    assert_eq!(bridge.prompts().len(), 1);

    let input = json!({ "run_id": "job", "text": "say more; hold", "id": "once" });
    let next = sdk.call("send_input", input.clone());
    assert_eq!((&next["delivery"], &sdk.call("send_input", input)), (&json!("next_turn"), &next));
    let next = run(next["run_id"].as_str().unwrap());
    eventually("the next turn runs", || bridge.prompts().len() == 2);
    sdk.call("cancel_run", next.clone());
    assert_eq!(sdk.call("wait_for_run", next.clone())["status"], "cancelled");
    sdk.fails("read_result", next, "cancelled");
    assert!(!bridge.setup.read("log").contains("private >"), "the log has the prompt");
}

#[test]
fn output_comes_in_parts_and_a_mistake_is_a_tool_error() {
    let bridge = Bridge::start("");
    let Some(mut sdk) = Sdk::connect(&bridge, "auto", None) else { return };
    sdk.call("start_run", on_sh("long", "say $(seq -s é 12000)"));
    sdk.call("wait_for_run", run("long"));
    let (mut parts, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let mut part = sdk.call("read_result", json!({ "run_id": "long", "offset": offset }));
        parts.push(part["text"].as_str().unwrap().to_owned());
        offset = part["next_offset"].take();
    }
    assert_eq!((parts.len(), parts.concat().as_str()), (3, bridge.result("long").answer()));

    sdk.call("start_run", on_sh("broken", "say half; echo oops >&2; exit 3"));
    let state = sdk.call("wait_for_run", run("broken"));
    assert!(state["status"] == "error" && state["error"].to_string().contains("oops"), "{state}");
    sdk.fails("read_result", run("broken"), "oops");
    sdk.fails("read_result", json!({ "run_id": "long", "offset": 999_999 }), "offset: must be");
    sdk.fails("wait_for_run", json!({ "run_id": "long", "timeout_seconds": 241 }), "at most 240");
    sdk.fails("wait_for_run", run("absent"), "not found");
    sdk.fails("start_run", json!({ "model": "sh" }), "missing field `prompt`");
    sdk.fails(
        "start_run",
        json!({ "model": "sh", "prompt": "a", "read_only": true }),
        "unknown field `read_only`",
    );
    sdk.fails("start_run", json!({ "model": "sh", "prompt": "a", "permissions": "some" }), "permissions: ");
    assert!(sdk.exchange(json!(["respond", {}]))["refusal"].to_string().contains("there is no tool respond"));
    assert_eq!(raw_call(&bridge, "start_run", on_sh("big", &"a".repeat(1 << 20))).open().status(), 413);
    assert_eq!(bridge.prompts().len(), 2);
}

#[test]
fn a_key_has_only_its_own_runs_and_its_own_limits() {
    let bridge = Setup::new("[http]\nbearer = 'sesame'").with_own_port().start();
    let holder = create_key(&bridge, "holder --agent --model sh --requests-per-day 1");
    let Some(mut sdk) = Sdk::connect(&bridge, "auto", Some(&holder)) else { return };
    assert!(!sdk.call("list_models", json!({})).to_string().contains("echo"));
    sdk.fails("start_run", json!({ "model": "echo", "prompt": "hi" }), "this key");
    sdk.fails(
        "start_run",
        json!({ "model": "sh", "prompt": "hi", "cwd": bridge.setup.path("out") }),
        "workspace",
    );
    sdk.call("start_run", on_sh("theirs", "sleep 600"));
    sdk.fails("start_run", on_sh("second", "say hi"), "requests");

    let stranger = create_key(&bridge, "stranger");
    let refusal = |tool, arguments| {
        let reply = raw_call(&bridge, tool, arguments).key(&stranger).send();
        assert_eq!(reply.body["result"]["isError"], true, "{}", reply.text);
        reply.text
    };
    for id in ["theirs", "theirs@holder"] {
        for tool in ["wait_for_run", "read_result", "read_diff", "cancel_run"] {
            assert!(refusal(tool, run(id)).contains("not found"), "{tool}");
        }
        assert!(refusal("send_input", json!({ "run_id": id, "text": "say hi" })).contains("not found"));
    }

    let look = raw_call(&bridge, "wait_for_run", json!({ "run_id": "theirs@holder", "timeout_seconds": 0 }));
    assert_eq!(look.clone().key("sesame").send().body["result"]["structuredContent"]["status"], "running");
    assert_eq!(look.clone().send().status, 401);
    assert_eq!(look.key("sesame").header("Origin", "http://page.test").send().status, 403);
    passes(bridge.setup.command().args(["keys", "revoke", "holder"]));
    assert_eq!(raw_call(&bridge, "wait_for_run", run("theirs")).key(&holder).send().status, 401);
}

#[test]
fn an_agent_sees_that_a_run_waits_and_has_no_tool_to_approve_it() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_claude(Setup::new("")).map(Setup::start) else { return };
    let Some(mut sdk) = Sdk::connect(&bridge, "auto", None) else { return };
    let listed = sdk.exchange(json!([]));
    let names =
        Vec::from_iter(listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()));
    assert_eq!(
        names.join(" "),
        "list_models start_run wait_for_run read_result read_diff send_input cancel_run"
    );

    let start =
        json!({ "model": "claude", "run_id": "r", "prompt": "@@shell touch x", "permissions": "ask" });
    sdk.call("start_run", start);
    assert_eq!(sdk.call("wait_for_run", run("r"))["waiting_for"], "approval");
    let asked = bridge.get("/v1/interactions").body["data"][0]["id"].take();
    let respond =
        bridge.call("POST", &format!("/v1/runs/r/interactions/{}/respond", asked.as_str().unwrap()));
    assert_eq!(respond.with("decision", "allow").send().status, 200);
    assert_eq!(sdk.call("wait_for_run", json!({ "run_id": "r", "until_ended": true }))["status"], "done");
}

#[test]
fn claude_code_hands_work_to_another_agent() {
    let add = r#"mcp add --transport http bridge "$URL" --header "Authorization: Bearer $KEY""#;
    // Otherwise it offers these tools only after a search.
    hand_over_from("claude", add, "ENABLE_TOOL_SEARCH=false claude --allowedTools=mcp__bridge --print");
}

#[test]
fn codex_hands_work_to_another_agent() {
    let ask = "codex exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox";
    hand_over_from("codex", r#"mcp add bridge --url "$URL" --bearer-token-env-var KEY"#, ask);
}

/// Runs a real CLI by hand, with the bridge as its MCP server.
fn hand_over_from(cli: &str, add_server: &str, ask: &str) {
    let Some(model) = Model::start() else { return };
    let Some(home) = model.behind_tuis(Setup::new("")) else { return };
    let bridge = Setup::new("").with_own_port().start();
    let steps = [
        format!("tool start_run {}", on_sh("job", "say MARK-$((6 * 7))")),
        format!("tool wait_for_run {}", run("job")),
        format!("tool read_result {}", run("job")),
        "recall".into(),
    ];
    let mut shell = Command::new("sh");
    shell.env_clear().envs(home.command().get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("URL", format!("{}/mcp", bridge.url)).env("KEY", create_key(&bridge, "helper --agent"));
    shell
        .env("PROMPT", format!("@@script {}", json!(steps)))
        .current_dir(home.path("out"))
        .stdin(Stdio::null());
    let answer = passes(shell.args(["-ec", &format!(r#"{cli} {add_server}; {ask} "$PROMPT""#)]));
    assert!(answer.contains("MARK-42"), "{answer}");
}

#[test]
fn a_jailed_agent_is_refused_and_an_unjailed_one_is_served() {
    let Some(curl) = installed("bin/curl") else { return };
    let curl = curl.canonicalize().unwrap();
    for (settings, expected) in [("", "403 "), ("jail.mode = 'off'", "200 ")] {
        let bridge = Bridge::start(settings);
        bridge.setup.write("out/call", r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#);
        let headers =
            "-A opencode/1 -H Accept:application/json,text/event-stream -H Content-Type:application/json";
        let call =
            format!("{} -so /dev/null -w %{{http_code}} {headers} -T ~/out/call -X POST", curl.display());
        assert_eq!(bridge.chat("sh", &format!("say $({call} {}/mcp)", bridge.url)).send().answer(), expected);
    }
}

//! A failure never looks like a success, and a client's own retry never repeats what an agent did.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Bridge, Call, Dialogue, Model, Reply, Setup, eventually, function, installed, passes, test_tool,
};

const PADDING: &str = "[http]\npad_json_after_ms = 1";

fn agent(bridge: &Bridge, code: &str) -> Call {
    bridge.chat("sh", code).with("builtin_tools", true)
}

/// As a chat completion, a response and a message.
fn in_each_dialect(bridge: &Bridge, code: &str) -> [Call; 3] {
    let post = |path| bridge.call("POST", path).with("builtin_tools", true);
    [
        agent(bridge, code),
        post("/v1/responses").with("model", "sh").with("input", code),
        post("/v1/messages").asking("sh", code).with("max_tokens", 1000),
    ]
}

fn facts(reply: &Reply) -> Value {
    let error = &reply.body["error"];
    assert!(
        ["choices", "output", "content"].iter().all(|answer| reply.body.get(answer).is_none()),
        "{}",
        reply.body
    );
    json!([reply.status, error["code"], error["partial_content"], error["agent_acted"]])
}

#[test]
fn half_an_answer_comes_only_inside_its_error() {
    for (settings, status) in [("", 502), (PADDING, 200)] {
        let bridge = Bridge::start(settings);
        let [_, response, _] = in_each_dialect(&bridge, "say half; exit 1").map(|call| {
            let reply = call.send();
            assert_eq!(facts(&reply), json!([status, "upstream", "half ", null]));
            reply
        });
        let stored = bridge.get(&format!("/v1/responses/resp_{}", response.header("X-Run-Id"))).body;
        assert_eq!([&stored["status"], &stored["output"][0]["content"][0]["text"]], ["failed", "half "]);
    }
}

#[test]
fn each_failure_after_an_action_is_a_424_with_its_cause() {
    let mut bridge = Bridge::start("[runs]\nmax_replay_deltas = 10");
    let [.., message] = in_each_dialect(&bridge, "used execute; say half; exit 1").map(|call| {
        let reply = call.send();
        assert_eq!(facts(&reply), json!([424, "upstream", "half ", true]));
        reply
    });
    assert_eq!(message.body["error"]["type"], "api_error");

    let held = |bridge: &Bridge, run| agent(bridge, "used execute; say $(seq 3000); hold").run(run);
    for run in ["cancelled", "interrupted"] {
        held(&bridge, run).stream().events(3000);
    }
    bridge.cancel("cancelled");
    bridge.power_off();
    // With no spool to read again, and the tool's events folded away, only the run's row knows of the action.
    bridge.setup.worker_dirs().iter().for_each(|dir| std::fs::remove_dir_all(dir).unwrap());
    bridge.restart();
    for (run, status, code) in [("cancelled", 409, "run_cancelled"), ("interrupted", 502, "run_interrupted")]
    {
        held(&bridge, run).send().error(424, code);
        bridge.result(run).error(status, code);
    }
}

#[test]
fn an_action_before_a_function_call_counts_for_the_rest_of_the_turn() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_claude(Setup::new("")).map(Setup::start) else { return };
    let offer =
        bridge.chat("claude", "").with("tools", json!([function("first")])).with("builtin_tools", true);
    for (calls, status) in [(r#"["first",{}]"#, 502), (r#"["Bash",{"command":"true"}],["first",{}]"#, 424)] {
        let mut chat = Dialogue::default();
        model.refuse(200);
        assert_eq!(chat.say(&format!("@@tools [{calls}]")).send(offer.clone()).calls(), ["first"]);
        model.refuse(400);
        chat.carry_out(|_, _| "done".into()).send(offer.clone()).error(status, "upstream");
    }
}

#[test]
fn an_unmarked_retry_attaches_and_a_persons_repeat_does_not() {
    let mut bridge = Bridge::start("");
    let ask = |bridge: &Bridge| agent(bridge, "used execute; say a; hold; say b").session("s");
    // Returns the run's id, once the bridge has seen its client leave.
    let leave = |bridge: &Bridge, call: Call| {
        let run = call.stream().headers["X-Run-Id"].to_str().unwrap().to_owned();
        eventually("it has no reader", || bridge.get(&format!("/v1/runs/{run}")).body["state"] == "detached");
        run
    };
    let first = leave(&bridge, ask(&bridge));
    assert_eq!(leave(&bridge, ask(&bridge)), first);
    bridge.restart();
    assert_eq!(leave(&bridge, ask(&bridge)), first);
    bridge.open_gate();
    bridge.result(&first).answer();
    assert_eq!((ask(&bridge).send().answer(), bridge.prompts().len()), ("a b ", 1));

    let after_reading = leave(&bridge, ask(&bridge));
    bridge.cancel(&after_reading);
    let after_a_cancel = leave(&bridge, ask(&bridge));
    bridge.open_gate();
    agent(&bridge, "say other").session("s").send().answer();
    let after_another_turn = leave(&bridge, ask(&bridge));
    let marked_as_new = leave(&bridge, ask(&bridge).header("X-Stainless-Retry-Count", 0));
    let runs = [first, after_reading, after_a_cancel, after_another_turn, marked_as_new];
    assert_eq!(std::collections::BTreeSet::from_iter(&runs).len(), runs.len(), "{runs:?}");

    let [_, background, _] = in_each_dialect(&bridge, "hold").map(|call| call.with("background", true));
    assert_ne!(background.clone().send().body["id"], background.send().body["id"]);
}

#[test]
fn a_cancelled_run_counts_the_tokens_that_it_used() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_claude(Setup::new("")).map(Setup::start) else { return };
    bridge.chat("claude", "@@hold").run("r").stream().events(1);
    bridge.cancel("r");
    let day = bridge.get("/v1/usage").body["data"][0].take();
    assert_eq!(json!([day["outcome"], day["inputTokens"]]), json!(["cancelled", 11]));
}

#[test(long)]
fn a_cli_that_sleeps_through_a_limit_is_stopped() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_tuis(Setup::new("")) else { return };
    let bridge = setup.env("BRIDGE_BACKENDS", "codex").start();
    bridge.chat("codex", "@@wait 7200").send().error(429, "rate_limit_error");
}

/// Runs a script of `tests/tools/clients`, and returns the prompts that reached `sh` without padding.
fn run_client(program: &str, script: &str, modules: &str) -> Option<Vec<String>> {
    let model = Model::start()?;
    let setup = model.behind_claude(Setup::new(""))?;
    let bridge = setup.env("ANTHROPIC_API_KEY", "").env("CLAUDE_CODE_OAUTH_TOKEN", "dummy").start();
    let padding = Bridge::start(PADDING);
    let mut client = Command::new(installed(program)?);
    client
        .env_clear()
        .env("BRIDGE", &bridge.url)
        .env("PADDING_BRIDGE", &padding.url)
        .env("GATE", bridge.setup.path("gate"));
    passes(client.env("NODE_PATH", installed(modules)?).arg(test_tool(&format!("clients/{script}"))));
    Some(bridge.prompts())
}

#[test]
fn the_sdks_for_python_see_each_failure() {
    let Some(prompts) = run_client("python/bin/python", "failures.py", "node_modules") else { return };
    assert_eq!(prompts.len(), 3);
}

#[test]
fn openai_for_node_sees_each_failure() {
    let Some(prompts) = run_client("bin/node", "openai_failures.cjs", "node_modules") else { return };
    assert_eq!(prompts.len(), 2);
}

#[test]
fn vercels_sdk_runs_a_command_once() {
    let Some(prompts) = run_client("bin/node", "vercel.cjs", "vercel/node_modules") else { return };
    let each_once = std::collections::BTreeSet::from_iter(&prompts);
    assert_eq!((prompts.len(), each_once.len()), (7, 7), "{prompts:?}");
}

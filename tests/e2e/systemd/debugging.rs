//! An agent can debug its own programs, and not the bridge.

use serde_json::json;

use super::{CLAUDE_ALONE, install, property};
use crate::support::{Dialogue, Guest, Model, eventually, function, installed, test_tool};

/// What `debug/all` prints when each tool has done its job.
const FINDINGS: &str = "strace=1 gdb=1 fixed-addresses=1 address=1 leak=1 thread=1";

#[test]
fn debuggers_and_sanitizers_work_on_an_agents_programs_and_not_on_the_daemon_or_a_worker() {
    let Some(_) = installed("bin/strace").and(installed("bin/gdb")).and(installed("bin/gcc")) else { return };
    let Some((guest, _model)) = install("--run-as me", CLAUDE_ALONE, "") else { return };
    for file in ["all", "bugs.c", "peek.c"] {
        std::fs::copy(test_tool(&format!("debug/{file}")), guest.path(&format!("/home/me/{file}"))).unwrap();
    }
    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    let mut everywhere = |command: &str, expected: &str| {
        let in_worker = guest.chat("claude", &format!("@@shell {command}")).session("s");
        let in_worker = in_worker.with("cwd", "/home/me").send();
        assert!(in_worker.answer().contains(expected), "{command}: {}", in_worker.answer());
        // A terminal's turn may end while a slow command is silent.
        client.tell("send", json!({ "content": format!("{command} >~/out 2>&1; mv ~/out ~/said") }));
        eventually("the terminal has run it", || guest.path("/home/me/said").exists());
        let in_terminal = guest.run("cat /home/me/said; rm /home/me/said");
        assert!(in_terminal.contains(expected), "{command}: {in_terminal}");
        client.find(|event| event["event"] == "complete");
    };
    everywhere("sh ~/all", FINDINGS);

    let worker = guest.run("pgrep --oldest bridge-worker");
    let daemon = property(&guest, "cli-bridge", "MainPID");
    let verdicts = "child:attach,read,mem,environ,root daemon: worker: .";
    everywhere(&format!("~/peek daemon {daemon} worker {worker}"), verdicts);
    // It was there to be refused.
    guest.run(&format!("kill -0 {daemon} {worker}"));
}

/// The CLI starts a relay from the worker's program, which `/proc` does not show it.
#[test]
fn a_cli_still_calls_functions_through_its_worker() {
    let Some(_) = installed("node_modules/.bin/opencode") else { return };
    let (Some(guest), Some(model)) = (Guest::boot(), Model::start()) else { return };
    let options = json!({ "baseURL": format!("{}/v1", model.url), "apiKey": "dummy" });
    let provider =
        json!({ "npm": "@ai-sdk/openai-compatible", "options": options, "models": { "scripted": {} } });
    let config = json!({ "model": "mock/scripted", "agent": { "title": { "disable": true } }, "provider": { "mock": provider } });
    guest.write("/home/me/.config/opencode/opencode.json", &config.to_string());
    guest.prepare_home(&model);
    let settings = "backends = ['opencode']\n[harnesses.opencode]\ncommand = ['/opt/tools/node_modules/.bin/opencode']\n\
         env = { OPENCODE_DISABLE_AUTOUPDATE = '1', OPENCODE_DISABLE_MODELS_FETCH = '1' }";
    guest.configure("/etc/cli-bridge", settings, &model);
    guest.run("/opt/cli-bridge install --run-as me");
    let offer = guest.chat("opencode", "").with("tools", json!([function("first")]));
    assert_eq!(Dialogue::default().say(r#"@@tool first {"n":1}"#).send(offer).calls(), ["first"]);
}

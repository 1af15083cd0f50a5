//! Amp: logged out on the real CLI, and turns on a stand-in that prints what its SDK's types describe.

use std::fs;

use libtest_mimic::Trial;
use serde_json::json;

use crate::runner::trial;
use crate::support::{Bridge, Model, Release, Setup, eventually, installed, test_tool, text_of};

fn stand_in() -> Bridge {
    Bridge::start(&format!(
        "[harnesses.amp]\nbuiltin_tools = true\ncommand = [{:?}]\njail.read = [{:?}]",
        test_tool("amp_stand_in.sh"),
        test_tool("../fixtures/amp")
    ))
}

pub fn trials() -> impl Iterator<Item = Trial> {
    Release::under_test().into_iter().map(|release| {
        let name =
            format!("amp::{}::logged_out_is_told_at_once_and_its_login_token_goes_nowhere", release.name());
        trial(name, release == Release::Oldest, move || is_logged_out(release))
    })
}

fn is_logged_out(release: Release) {
    let (Some(amp), Some(service)) = (release.program("amp"), Model::start()) else { return };
    let Some(node) = installed("bin/node") else { return };
    let setup =
        Setup::new(&format!("[harnesses.amp]\ncommand = [{amp:?}]\n[health]\nprobe_timeout_ms = 120000"));
    let setup = setup.env("PATH", format!("{}:/usr/bin:/bin", node.parent().unwrap().display()));
    let bridge = setup.env("AMP_URL", &service.url).env("RUST_LOG", "trace").start();
    let health = &bridge.get("/health?force=1").body["backends"][0];
    assert_eq!([&health["harness"], &health["reason"]], ["amp", "logged_out"], "{health}");

    let mcp = json!({ "mcpServers": { "a": { "command": "true" } } });
    let model = if release == Release::Oldest { "amp/rush" } else { "amp/low" };
    let reply = bridge.chat(model, "hi").session("s").with("mcp", mcp).send();
    assert!(reply.error(502, "not_logged_in").contains("amp login"));
    assert!(!reply.text.contains("authToken") && !bridge.setup.read("log").contains("authToken"));
    eventually("only the worker is left", || bridge.setup.processes().len() == 1);
}

#[test]
fn a_turn_comes_a_message_at_a_time_with_its_tools_and_usage() {
    let frames = stand_in().chat("amp", "shell").stream().rest();
    assert_eq!(text_of(&frames), "Checking.\n\nDone.");
    assert_eq!(frames[0].delta()["reasoning_content"], "hm");
    assert_eq!(
        [&frames[2].data["bridge"]["name"], &frames[3].data["bridge"]["output"]],
        ["Bash", "/project"]
    );
    let usage = &frames.last().unwrap().data["usage"];
    assert_eq!([&usage["prompt_tokens"], &usage["completion_tokens"]], [35, 7]);
}

#[test]
fn a_thread_is_continued_and_rebuilt_when_it_is_gone() {
    let bridge = stand_in();
    bridge.chat("amp/high", "one shell").instructed("be brief").session("s").send().answer();
    let mcp = json!({ "mcpServers": { "a": { "url": "http://127.0.0.1:1/mcp" } } });
    bridge.chat("amp", "two shell").session("s").with("mcp", mcp).send().answer();
    fs::remove_file(bridge.setup.path("out/thread")).unwrap();
    assert_eq!(bridge.chat("amp", "three shell").session("s").send().header("X-Session-Resumed"), "false");

    let turns = bridge.setup.read("out/turns");
    let [first, second, third] = Vec::from_iter(turns.lines())[..] else { panic!("{turns}") };
    assert!(first.starts_with("--no-archive") && first.contains("--mode high --execute | [system] be brief"));
    assert!(second.starts_with("threads continue T-1") && second.ends_with("| two shell "), "{second}");
    assert!(["be brief", "one", "two", "Done.", "three"].iter().all(|said| third.contains(said)), "{third}");
    assert_eq!(bridge.setup.read("out/mcp.json"), r#"{"a":{"headers":{},"url":"http://127.0.0.1:1/mcp"}}"#);
}

#[test]
fn a_failure_and_what_it_cannot_do_are_errors() {
    let bridge = stand_in();
    let reply = bridge.chat("amp", "error").send();
    assert!(reply.status == 402 && reply.text.contains("Out of credits"), "{}", reply.text);
    bridge.chat("amp", "shell").with("mode", "hosted-safe").send().error(400, "invalid_request_error");
    let profile = json!({ "permissions": { "bash": "deny" } });
    bridge.chat("amp", "shell").with("agent_profile", profile).send().error(400, "invalid_request_error");
    assert!(
        Setup::new("[harnesses.amp]\npermissions = 'none'").refusal().contains("harnesses.amp.permissions")
    );
}

//! Forge, on a stand-in whose prompts are shell code.

use std::fs;

use serde_json::json;

use crate::support::{Bridge, Call, eventually, is_alive, test_tool};

fn start() -> Bridge {
    // With no text until the end, a stream's headers wait for the first keep-alive.
    Bridge::start(&format!(
        "[harnesses.forge]\nbuiltin_tools = true\njail.write = ['~/gate']\ncommand = [{:?}]\n[http]\nheartbeat_ms = 50",
        test_tool("forge_stand_in.sh")
    ))
}

fn turn(bridge: &Bridge, code: &str) -> Call {
    bridge.chat("forge", code).session("s")
}

#[test]
fn the_answer_is_the_last_message_alone_and_outlasts_a_crash() {
    let mut bridge = start();
    let code = r#"read -r _ <~/gate; printf '%s %s\n\n@[a]' "$FORGE_SESSION__PROVIDER_ID" "$FORGE_SESSION__MODEL_ID""#;
    bridge.chat("forge/open_router@a/b", code).run("r").stream();
    eventually("the turn has begun", || bridge.setup.path("out/forge").exists());
    bridge.restart();

    bridge.open_gate();
    let reply = bridge.result("r");
    assert_eq!(
        (reply.answer(), &reply.body["usage"]["estimated"]),
        ("open_router a/b\n\n@\u{200b}[a]", &json!(true))
    );
}

#[test]
fn a_failed_turn_never_gives_the_answer_before_it() {
    let bridge = start();
    assert_eq!(turn(&bridge, "echo first").send().answer(), "first");
    assert!(turn(&bridge, "true").send().error(502, "upstream").contains("no answer"));
    turn(&bridge, "echo half; fail 'Invalid Status Code: 429'").send().error(429, "rate_limit_error");
    turn(&bridge, "execute true; fail 'Invalid Status Code: 429'").send().error(424, "rate_limit_error");
    turn(&bridge, "fail '401 Unauthorized'").send().error(502, "not_logged_in");
    assert!(turn(&bridge, "kill -9 $$").send().error(502, "upstream").contains("killed by signal 9"));
}

#[test]
fn a_conversation_is_continued_and_rebuilt_when_it_is_gone() {
    let bridge = start();
    turn(&bridge, "echo MARK").send().answer();
    let count = r#"grep -c 'MAR[K]' "$dir/prompts""#;
    let second = turn(&bridge, count).send();
    assert_eq!((second.answer(), second.header("X-Session-Resumed")), ("1", "true"));
    fs::remove_dir_all(bridge.setup.path("out/forge")).unwrap();
    let third = turn(&bridge, count).send();
    assert_eq!((third.answer(), third.header("X-Session-Resumed")), ("2", "false"));
}

#[test]
fn a_cancel_leaves_no_process_and_the_session_usable() {
    let bridge = start();
    turn(&bridge, "setsid sleep 600 & echo $!@$(readlink /proc/self/ns/pid) >~/out/pid; wait")
        .run("r")
        .stream();
    let started = bridge.setup.reported_pid("pid");
    bridge.cancel("r");

    assert!(!is_alive(started));
    assert_eq!(turn(&bridge, "echo fine").send().answer(), "fine");
}

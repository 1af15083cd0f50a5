//! Input that a turn cannot take. `conformance::people` has the CLIs that take it.

use serde_json::json;

use super::{input, start};
use crate::support::Bridge;

#[test]
fn input_that_the_cli_cannot_take_is_the_sessions_next_turn_once() {
    let mut bridge = Bridge::start("");
    bridge.chat("sh", "say a; hold").run("r").session("s").stream().events(1);
    let more = |bridge: &Bridge| input(bridge, "r", "say b").with("id", "once").send();
    let receipt = more(&bridge);
    assert_eq!((receipt.status, &receipt.body["delivery"]), (202, &json!("next_turn")));
    assert_eq!(bridge.get("/v1/status").body["admission"]["queued"], 1);
    bridge.restart();
    assert_eq!(more(&bridge).body, receipt.body);
    bridge.open_gate();
    assert_eq!(bridge.result(receipt.body["run_id"].as_str().unwrap()).answer(), "b ");
    assert_eq!(
        (more(&bridge).body, bridge.prompts()),
        (receipt.body, vec!["say a; hold".to_owned(), "say b".into()])
    );

    bridge.chat("sh", "say a; hold").run("held").session("s").stream().events(1);
    bridge.call("DELETE", "/v1/sessions/s").send();
    input(&bridge, "held", "say c").send().error(409, "no_session");
    input(&bridge, "r", "say c").send().error(409, "no_session");
    bridge.chat("echo", "hi").run("unnamed").send().answer();
    input(&bridge, "unnamed", "more").send().error(409, "no_session");
    for text in [" ".into(), "x".repeat(40_000)] {
        input(&bridge, "r", &text).send().error(400, "invalid_request_error");
    }
}

#[test]
fn a_turn_behind_a_queued_first_turn_keeps_its_options_even_if_that_never_starts() {
    let bridge = Bridge::start("[admission]\nmax_active = 1");
    bridge.chat("sh", "say a; hold").session("other").stream().events(1);
    let dir = bridge.setup.path("out").canonicalize().unwrap();
    assert_eq!(start(&bridge, "sh", "s", "say first").with("cwd", dir.to_str()).send().body["queued"], true);
    assert_eq!(bridge.get("/v1/sessions/s").body["runs"][0]["prompt"], "say first");
    let next = input(&bridge, "s", "say $(pwd)").send().body["run_id"].take();
    bridge.cancel("s");
    bridge.open_gate();
    assert_eq!(bridge.result(next.as_str().unwrap()).answer().trim(), dir.to_str().unwrap());
}

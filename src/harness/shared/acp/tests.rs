//! Tests of the ACP driver on recorded and made-up output.

use serde_json::{Value, json};

use crate::harness::tests::replay::{Replay, ask, ask_with_image, recording};
use crate::model::{Permissions, Turn};

impl Replay {
    /// Answers the driver's last request.
    fn respond(&mut self, key: &str, value: Value) {
        let request =
            self.written.iter().rfind(|message| message["method"].is_string() && message["id"].is_u64());
        self.feed(json!({ "jsonrpc": "2.0", "id": request.unwrap()["id"], key: value }));
    }

    /// The recorded responses have the ids of another client's requests.
    fn play(&mut self, name: &str) {
        for line in recording(&format!("acp/{name}.jsonl")).lines() {
            let message: Value = serde_json::from_str(line).unwrap();
            match ["result", "error"].into_iter().find(|key| message.get(key).is_some()) {
                Some(key) => self.respond(key, message[key].clone()),
                None => self.feed(line),
            }
        }
    }
}

fn initialized(permissions: Permissions, resume: Option<&str>, turn: &Turn, capabilities: Value) -> Replay {
    let mut agent = Replay::start("acp", permissions, resume, turn);
    agent.respond("result", json!({ "agentCapabilities": capabilities }));
    agent
}

fn opened(permissions: Permissions, turn: &Turn) -> Replay {
    let mut agent = initialized(permissions, None, turn, json!({}));
    agent.respond("result", json!({ "sessionId": "s" }));
    agent
}

#[test]
fn a_tool_that_arrives_in_pieces_is_reported_once() {
    let mut agent = opened(Permissions::Full, &ask("hi"));
    agent.play("opencode-shell");
    let expected =
        ["session", "tool bash", "result /home/user/other\n", "text result: /home/user/other\n", "Stop 11+7"];
    assert_eq!(agent.reported, expected);
}

#[test]
fn permission_is_given_or_refused_for_one_call_only() {
    for (permissions, option) in [(Permissions::Full, "once"), (Permissions::ReadOnly, "reject")] {
        let mut agent = opened(permissions, &ask("hi"));
        agent.play("opencode-shell");
        assert_eq!(agent.last_written()["result"]["outcome"]["optionId"], option);
    }
}

#[test]
fn the_history_that_a_load_replays_is_not_output() {
    let mut agent = initialized(Permissions::Full, Some("old"), &ask("hi"), json!({ "loadSession": true }));
    assert_eq!(agent.last_written()["method"], "session/load");
    agent.play("opencode-load");
    assert_eq!(agent.last_written()["params"]["sessionId"], "old");
    assert_eq!(agent.reported, ["session"]);
}

#[test]
fn a_session_is_lost_if_the_agent_cannot_or_will_not_resume_it() {
    assert_eq!(initialized(Permissions::Full, Some("old"), &ask("hi"), json!({})).reported, ["SessionLost"]);
    let mut agent = initialized(Permissions::Full, Some("old"), &ask("hi"), json!({ "loadSession": true }));
    agent.respond("error", json!({ "code": -32603, "message": "Internal error" }));
    assert_eq!(agent.reported, ["SessionLost"]);
}

#[test]
fn being_logged_out_does_not_lose_the_session() {
    let mut agent = Replay::start("acp", Permissions::Full, Some("old"), &ask("hi"));
    agent.play("kimi-not-logged-in");
    assert_eq!(agent.reported, ["NotLoggedIn"]);
}

#[test]
fn a_turn_with_no_output_is_a_failure() {
    let mut agent = opened(Permissions::Full, &ask("hi"));
    agent.play("kimi-provider-error");
    assert_eq!(agent.reported, ["session", "Provider"]);
}

#[test]
fn a_cancelled_turn_is_cancelled_whatever_the_agent_calls_it() {
    let mut agent = opened(Permissions::Full, &ask("hi"));
    agent.interrupt();
    agent.respond("result", json!({ "stopReason": "end_turn" }));
    assert_eq!(agent.reported, ["session", "Interrupted"]);
}

#[test]
fn kimis_cancelled_turn_is_not_over_before_its_record_is_read() {
    let mut kimi = Replay::start("kimi", Permissions::Full, Some("old"), &ask("hi"));
    kimi.respond("result", json!({ "agentCapabilities": { "loadSession": true } }));
    kimi.respond("result", json!({}));
    kimi.interrupt();
    kimi.respond("result", json!({ "stopReason": "cancelled" }));
    assert!(kimi.reported.last().unwrap().starts_with("ReadFile"), "{:?}", kimi.reported);
}

#[test]
fn what_the_agent_cannot_do_is_refused_and_not_dropped() {
    assert_eq!(
        opened(Permissions::Full, &Turn { model: Some("m".into()), ..ask("hi") }).reported,
        ["UnknownModel"]
    );
    assert_eq!(
        initialized(Permissions::Full, None, &ask_with_image(), json!({})).reported,
        ["InvalidRequest"]
    );
}

#[test]
fn a_leading_slash_is_not_a_command() {
    let agent = opened(Permissions::Full, &ask(" /init"));
    assert_eq!(agent.last_written()["params"]["prompt"][0]["text"], "\u{200b} /init");
}

#[test]
fn geminis_notices_are_no_reasoning_and_its_second_try_is_not_doubled() {
    let mut gemini = Replay::start("gemini", Permissions::Full, None, &ask("hi"));
    gemini.respond("result", json!({}));
    gemini.respond("result", json!({ "sessionId": "s" }));
    for (kind, text, reset) in [
        ("thought", r#"[Retry 1/10] {"error":{"message":"{\"code\": 429}"}}. Retrying in 5s..."#, false),
        ("message", "a ", false),
        ("thought", "_[Stream interrupted. Retrying response...]_", false),
        ("message", "a b", true),
    ] {
        let update = json!({ "sessionUpdate": format!("agent_{kind}_chunk"), "content": { "text": text }, "_meta": { "reset": reset } });
        gemini.feed(json!({ "method": "session/update", "params": { "update": update } }));
    }
    assert_eq!(
        gemini.reported,
        ["session", "retrying RateLimited", "text a ", "retrying Provider", "text b"]
    );
}

#[test]
fn gemini_at_its_login_prompt_is_logged_out() {
    let mut gemini = Replay::start("gemini", Permissions::Full, None, &ask("hi"));
    gemini.feed("\u{1b}[2JPlease visit the following URL to authorize the application:");
    assert_eq!(gemini.reported, ["NotLoggedIn"]);
}

#[test]
fn an_older_opencode_is_read_past_its_answer_and_its_log_tells_of_a_failure() {
    for (output_tokens, end) in [(1, "Stop 0+1"), (0, "Provider")] {
        let mut agent = Replay::oldest("opencode");
        agent.respond("result", json!({}));
        agent.respond("result", json!({ "sessionId": "s" }));
        agent.respond(
            "result",
            json!({ "stopReason": "end_turn", "usage": { "outputTokens": output_tokens } }),
        );
        agent.act(|driver, steps| {
            driver.on_stderr("ERROR now service=session.processor id=1 error=broke stack=x", steps)
        });
        for text in ["a", "b"] {
            (0..3).for_each(|_| agent.respond("result", json!({})));
            let update = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } });
            agent.feed(
                json!({ "method": "session/update", "params": { "sessionId": "s", "update": update } }),
            );
        }
        (0..5).for_each(|_| agent.respond("result", json!({})));
        assert_eq!(agent.reported[agent.reported.len() - 1], end);
        assert!(agent.reported.concat().replace("text ", "").contains("ab"), "{:?}", agent.reported);
    }
}

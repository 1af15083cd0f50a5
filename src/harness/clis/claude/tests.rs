//! Tests of the Claude Code driver on recorded output.

use serde_json::{Value, json};

use crate::harness::tests::replay::{Replay, ask, recording};
use crate::model::{Permissions, Turn};

fn success(id: &str) -> Value {
    json!({ "type": "control_response", "response": { "subtype": "success", "request_id": id } })
}

/// A process that has been sent its prompt.
fn prompted(permissions: Permissions) -> Replay {
    let mut claude = Replay::start("claude", permissions, None, &ask("hi"));
    claude.feed(success("1"));
    claude
}

fn steps_of(name: &str) -> Vec<String> {
    let mut claude = prompted(Permissions::Full);
    claude.feed(recording(&format!("claude/{name}.jsonl")));
    claude.reported
}

#[test]
fn deltas_are_reported_once_though_the_whole_message_repeats_them() {
    assert_eq!(steps_of("thinking"), ["session", "reasoning let me think", "text thought", "Stop 11+7"]);
}

#[test]
fn a_message_that_came_without_deltas_is_reported_whole() {
    let mut claude = prompted(Permissions::Full);
    recording("claude/thinking.jsonl")
        .lines()
        .filter(|line| !line.contains("stream_event"))
        .for_each(|line| claude.feed(line));
    assert_eq!(claude.reported, steps_of("thinking"));
}

#[test]
fn the_clis_own_errors_are_failures_and_never_text() {
    assert_eq!(steps_of("error-529"), ["session", "Provider"]);
    assert_eq!(steps_of("not-logged-in"), ["session", "NotLoggedIn"]);
    assert_eq!(steps_of("stale-resume"), ["SessionLost"]);
}

#[test]
fn only_full_permissions_allow_a_tool() {
    for (permissions, verdict) in [(Permissions::Full, "allow"), (Permissions::ReadOnly, "deny")] {
        let mut claude = prompted(permissions);
        claude.feed(recording("claude/can-use-tool.jsonl"));
        assert_eq!(claude.last_written()["response"]["response"]["behavior"], verdict);
    }
}

#[test]
fn an_unknown_request_gets_an_answer() {
    let mut claude = prompted(Permissions::Full);
    claude.feed(json!({ "type": "control_request", "request_id": "r", "request": { "subtype": "new" } }));
    let response = &claude.last_written()["response"];
    assert_eq!((&response["request_id"], &response["subtype"]), (&json!("r"), &json!("error")));
}

#[test]
fn a_turn_that_the_cli_began_by_itself_is_not_taken_for_the_answer() {
    let mut claude = prompted(Permissions::Full);
    let prompt = claude.last_written()["uuid"].clone();
    let lifecycle = |state| json!({ "type": "command_lifecycle", "command_uuid": prompt, "state": state });
    claude.feed(lifecycle("queued"));
    claude.feed(recording("claude/can-use-tool.jsonl"));
    assert_eq!(claude.last_written()["response"]["response"]["behavior"], "deny");
    claude.feed(lifecycle("started"));
    claude.feed(recording("claude/thinking.jsonl"));
    assert_eq!(claude.reported, steps_of("thinking"));
}

#[test]
fn a_turn_cancelled_during_start_up_never_sends_its_prompt() {
    let mut claude = Replay::start("claude", Permissions::Full, None, &ask("hi"));
    claude.interrupt();
    claude.feed(success("1"));
    assert_eq!((claude.reported, claude.written.len()), (vec!["Interrupted".to_owned()], 1));
}

#[test]
fn half_a_surrogate_pair_does_not_lose_the_line() {
    let mut claude = prompted(Permissions::Full);
    claude.feed(r#"{"type":"result","is_error":false,"result":"cut \ud83d"}"#);
    assert_eq!(claude.reported, ["Stop 0+0"]);
}

#[test]
fn a_model_or_session_cannot_pose_as_a_flag() {
    let turn = Turn { model: Some("--help".into()), ..ask("hi") };
    let args = Replay::start("claude", Permissions::Full, Some("-x"), &turn).args;
    let count = |wanted| args.iter().filter(|arg| *arg == wanted).count();
    assert_eq!(["--model=--help", "--resume=-x", "--help", "-x"].map(count), [1, 1, 0, 0]);
}

#[test]
fn a_message_that_supersedes_another_takes_its_text_back_once() {
    let mut claude = prompted(Permissions::Full);
    for (uuid, text, supersedes) in [("a", "kept", vec![]), ("b", "refused", vec![]), ("c", "new", vec!["b"])]
    {
        claude.feed(json!({ "type": "stream_event", "event": { "type": "message_start" } }));
        let message = json!({ "content": [{ "type": "text", "text": text }] });
        claude
            .feed(json!({ "type": "assistant", "uuid": uuid, "message": message, "supersedes": supersedes }));
    }
    claude.feed(json!({ "type": "assistant", "message": { "content": [] }, "supersedes": ["b"] }));
    assert_eq!(claude.reported, ["text kept", "text refused", "text new", "Supersede(7)"]);
}

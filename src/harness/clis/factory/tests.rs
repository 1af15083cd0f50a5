//! Tests of the Droid driver on made-up output.

use serde_json::{Value, json};

use crate::harness::tests::replay::{Replay, ask};
use crate::model::{Permissions, Turn};

fn opened(turn: &Turn) -> Replay {
    let mut droid = Replay::start("factory", Permissions::Full, None, turn);
    let session =
        json!({ "sessionId": "s", "settings": { "modelId": "m" }, "availableModels": [{ "id": "m" }] });
    droid.feed(json!({ "id": "1", "result": session }));
    droid.feed(json!({ "id": "2", "result": {} }));
    droid
}

fn notice(session: &str, notification: Value) -> Value {
    json!({ "method": "droid.session_notification", "params": { "sessionId": session, "notification": notification } })
}

#[test]
fn neither_a_second_try_nor_a_sub_agent_adds_to_the_answer() {
    let mut droid = opened(&ask("hi"));
    let delta = |text: &str| json!({ "type": "assistant_text_delta", "textDelta": text });
    let end = || json!({ "type": "agent_turn_completed", "reason": "completed" });
    let retry = json!({ "type": "llm_retry", "reason": "overloaded" });
    for (session, notification) in [
        ("s", delta("a ")),
        ("s", retry),
        ("child", delta("x")),
        ("child", end()),
        ("s", delta("a b")),
        ("s", end()),
    ] {
        droid.feed(notice(session, notification));
    }
    assert_eq!(droid.reported, ["session", "text a ", "retrying Provider", "text b", "Stop 0+0"]);
}

#[test]
fn a_model_that_it_does_not_list_is_refused() {
    assert_eq!(opened(&Turn { model: Some("other".into()), ..ask("hi") }).reported, ["UnknownModel"]);
}

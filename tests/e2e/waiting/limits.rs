//! Parking and overage, where more than one CLI or one dialect takes part. `conformance::people` has each CLI's part.

use serde_json::json;

use super::{start, waiting};
use crate::support::{Bridge, Model, Setup};

fn on_subscriptions(settings: &str) -> Option<(Model, Bridge)> {
    let model = Model::start()?;
    let claude = "[harnesses.claude]\nenv = { ANTHROPIC_API_KEY = '', CLAUDE_CODE_OAUTH_TOKEN = 'dummy' }";
    let bridge = model.behind_tuis(Setup::new(&format!("{settings}\n{claude}\n[harnesses.codex]")))?.start();
    Some((model, bridge))
}

#[test]
fn a_background_response_waits_by_default_and_holds_no_place() {
    let Some((_model, bridge)) = on_subscriptions("[admission]\nmax_active = 1") else { return };
    let respond = |id| {
        let call = bridge.call("POST", "/v1/responses").with("model", "claude").with("input", "@@limit 7200");
        call.with("background", true).run(id)
    };
    respond("parked").send();
    let parked = waiting(&bridge, "parked");
    let left = parked["resumesAt"].as_i64().unwrap() - bridge.get("/v1/status").body["now"].as_i64().unwrap();
    assert!((7_000_000..7_202_000).contains(&left), "{parked}");
    assert_eq!((&parked["waitingFor"], &parked["queued"]), (&json!("limit"), &json!(false)));

    respond("failed").with("on_limit", "fail").send();
    bridge.result("failed").error(429, "rate_limit_error");
    assert_eq!(bridge.cancel("parked").body["cancelled"], true);
}

#[test]
fn a_chat_that_has_waited_is_one_answer_from_one_session() {
    let Some((model, bridge)) = on_subscriptions("") else { return };
    let prompt = r#"@@script ["narrate echo kept >file", "until 1 say Done."]"#;
    let first = bridge.chat("claude", prompt).with("builtin_tools", true).with("on_limit", "wait").send();
    assert_eq!(first.answer(), "Checking.\n\nDone.");
    assert_eq!(first.body["usage"]["completion_tokens"], 14, "both attempts count");
    assert_eq!(first.header("x-session-resumed"), "true");
    assert_eq!(model.last_request().to_string().matches("@@script").count(), 1);
}

#[test]
fn an_alias_is_parked_only_once_every_target_is_at_its_limit() {
    let alias = "[models.any]\ntarget = 'claude'\nfallback = ['codex']";
    let Some((_model, mut bridge)) = on_subscriptions(alias) else { return };
    start(&bridge, "any", "first", "@@limit 7200").send();
    let message = waiting(&bridge, "first")["limitMessage"].to_string();
    assert!(message.contains("[claude]") && message.contains("[codex]"), "{message}");
    // The limits are known now, and the run is accepted all the same.
    assert_eq!(start(&bridge, "any", "second", "@@say late").send().status, 202);
    waiting(&bridge, "second");

    bridge.cancel("first");
    bridge.crash();
    let sql = "UPDATE rate_limits SET resets_at = 1 WHERE harness = 'codex'; UPDATE runs SET parking = json_set(parking, '$.until', 1)";
    bridge.setup.database().execute_batch(sql).unwrap();
    bridge.restart();
    let answer = bridge.result("second");
    assert_eq!((answer.answer(), &answer.body["model"]), ("late", &json!("codex")));
}

#[test]
fn a_parked_run_never_goes_on_without_its_session() {
    let Some((model, mut bridge)) = on_subscriptions("") else { return };
    for id in ["deleted", "lost"] {
        start(&bridge, "claude", id, r#"@@script ["shell true", "limit 7200"]"#).send();
        waiting(&bridge, id);
    }
    bridge.call("DELETE", "/v1/sessions/deleted").send();
    assert_eq!(bridge.get("/v1/runs/deleted?wait_ms=30000").body["status"], "cancelled");

    // The same, with a crash between the deletion and the cancel.
    bridge.crash();
    let sql = "PRAGMA foreign_keys = ON; DELETE FROM sessions; UPDATE runs SET parking = json_set(parking, '$.until', 1)";
    bridge.setup.database().execute_batch(sql).unwrap();
    let calls = model.requests().len();
    bridge.restart();
    assert!(bridge.result("lost").text.contains("session was deleted"));
    assert_eq!(model.requests().len(), calls);
}

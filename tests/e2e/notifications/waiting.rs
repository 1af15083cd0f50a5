//! The notifications of a run that waits.

use serde_json::json;

use super::Receiver;
use crate::support::{Model, Setup};

#[test]
fn an_approval_a_question_and_a_limit_each_say_what_the_run_waits_for() {
    let (Some(model), hook) = (Model::start(), Receiver::start()) else { return };
    let Some(bridge) = model.behind_claude(Setup::new(&hook.settings("hook"))).map(Setup::start) else {
        return;
    };
    let wait = |run: &str, prompt: &str| {
        let call = bridge.call("POST", "/v1/runs").with("model", "claude").with("permissions", "ask");
        assert_eq!(call.with("run_id", run).with("prompt", prompt).send().status, 202);
        let told = hook.wait_for("run.waiting", run).body["data"].take();
        assert_eq!((&told["waiting_for"], &told["status"]), (&json!(run), &json!("running")));
        told
    };
    let id_of = |run| bridge.get(&format!("/v1/interactions?run_id={run}")).body["data"][0]["id"].take();

    let told = wait("approval", &format!("@@shell touch {}", "x".repeat(600)));
    let summary = format!("touch {}…", "x".repeat(494));
    assert_eq!(told["interaction"], json!({ "id": id_of("approval"), "tool": "Bash", "summary": summary }));

    let options = json!([{ "label": "A", "description": "a" }, { "label": "B", "description": "b" }]);
    let question =
        json!({ "question": "Which?", "header": "Pick", "multiSelect": false, "options": options });
    let told = wait("question", &format!("@@tool AskUserQuestion {}", json!({ "questions": [question] })));
    assert_eq!(told["interaction"], json!({ "id": id_of("question"), "tool": null, "summary": "Which?" }));

    let told = wait("limit", "@@limit 3600");
    let run = bridge.get("/v1/runs/limit?wait_ms=30000&until=waiting").body;
    assert_eq!(told["limit"], json!({ "resumes_at": run["resumesAt"], "message": run["limitMessage"] }));
}

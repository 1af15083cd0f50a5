//! What a webhook is told, and what never leaves the machine.

use serde_json::json;

use super::receiver::Delivery;
use super::{Receiver, wait_until_all_is_delivered};
use crate::support::{Bridge, Setup, passes};

#[test]
fn each_end_of_a_run_is_a_webhook_that_the_standard_library_verifies() {
    let hook = Receiver::start();
    let settings = format!("[http]\npublic_url = 'https://bridge.test/'\n{}", hook.settings("hook"));
    let bridge = Setup::new(&settings).with_own_port().start();
    let key = passes(bridge.setup.command().args(["keys", "create", "app"]));
    bridge
        .chat("echo", "a private prompt")
        .key(key.trim())
        .run("a:b")
        .with("session_id", "día")
        .send()
        .answer();
    let done = hook.wait_for("run.done", "a:b@app");
    let expected = json!({
        "run_id": "a:b@app", "key": "app", "session_id": "día", "harness": "echo", "model": "echo",
        "status": "done", "waiting_for": null, "error": null, "interaction": null, "limit": null,
        "url": "https://bridge.test/ui#/runs/a%3Ab%40app",
    });
    assert_eq!(done.body["data"], expected);
    let ended_at = bridge.get("/v1/runs/a%3Ab%40app").body["endedAt"].as_u64().unwrap();
    let told_at = humantime::parse_rfc3339(done.body["timestamp"].as_str().unwrap()).unwrap();
    assert!(told_at >= std::time::UNIX_EPOCH + std::time::Duration::from_millis(ended_at));

    bridge.chat("sh", "exit 3").run("broken").send();
    let error = bridge.get("/v1/runs/broken").body["error"].take();
    let failed = hook.wait_for("run.failed", "broken");
    assert_eq!(failed.body["data"]["status"], "error");
    assert_eq!(failed.body["data"]["error"], json!({ "code": error["code"], "message": error["message"] }));

    bridge.chat("sh", "say a; hold").run("stopped").stream().events(1);
    bridge.cancel("stopped");
    let cancelled = hook.wait_for("run.cancelled", "stopped");
    assert!(done.id != failed.id && failed.id != cancelled.id);

    let forged = Delivery { text: done.text.replace("done", "failed"), ..done.clone() };
    let Some(is_forgery_taken) = forged.is_verified() else { return };
    assert!(!is_forgery_taken);
    assert_eq!([done, failed, cancelled].map(|delivery| delivery.is_verified()), [Some(true); 3]);
}

#[test]
fn a_target_gets_only_the_events_the_runs_and_the_text_that_it_is_set_to() {
    let [all, failures, agents] = [(); 3].map(|()| Receiver::start());
    let bridge = Bridge::start(&format!(
        "{}{}events = ['failed']\ntext = false\n{}chats = false",
        all.settings("all"),
        failures.settings("failures"),
        agents.settings("agents"),
    ));
    bridge.chat("echo", "hi").send().answer();
    bridge.chat("sh", "say hi").send().answer();
    bridge.chat("sh", "echo oops >&2; exit 3").send();
    bridge.chat("sh", "echo oops >&2; exit 3").with("store", false).send();
    wait_until_all_is_delivered(&bridge);

    let told = |receiver: &Receiver| {
        let row =
            |it: &Delivery| json!([it.body["type"], it.body["data"]["harness"], it.text.contains("oops")]);
        Vec::from_iter(receiver.deliveries().iter().map(row))
    };
    let (with_text, without_text) = (json!(["run.failed", "sh", true]), json!(["run.failed", "sh", false]));
    let expected = [
        json!(["run.done", "echo", false]),
        json!(["run.done", "sh", false]),
        with_text,
        without_text.clone(),
    ];
    assert_eq!(told(&all), expected);
    assert_eq!(told(&agents), expected[1..]);
    assert_eq!(told(&failures), [without_text.clone(), without_text]);
}

//! The outbox: retries, restarts, bounds, and the secrets of its targets.

use std::collections::BTreeSet;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::receiver::SECRET;
use super::{Receiver, SETTINGS_FILE, pending, wait_until_all_is_delivered};
use crate::support::{Bridge, Setup, StandIn, eventually, holders_of, own_port};

fn webhook(name: &str, url: &str) -> String {
    format!("[notifications.{name}]\nkind = 'webhook'\nurl = '{url}'\nsecret = '{SECRET}'\n")
}

/// What `doctor` says of the target `hook`.
fn check(bridge: &Bridge) -> Value {
    let checks = bridge.call("POST", "/v1/checks").send().body["data"].take();
    checks.as_array().unwrap().iter().find(|check| check["name"] == "notifications.hook").unwrap().clone()
}

#[test]
fn a_refused_notification_comes_again_with_its_id_even_after_a_kill() {
    let hook = Receiver::start();
    hook.answer_with(503);
    let mut bridge = Bridge::start(&hook.settings("hook"));
    bridge.chat("echo", "hi").run("early").send().answer();
    eventually("it is tried again", || hook.attempts().len() >= 2);
    assert_eq!(bridge.setup.read("log").matches("notifications.hook: it answered 503").count(), 1);
    assert_eq!(check(&bridge)["grade"], "failed");
    assert!(
        check(&bridge)["detail"]
            .to_string()
            .contains("503 Service Unavailable (1 to deliver, 0 given up on)")
    );
    let metrics = bridge.call("GET", "/metrics").open().text().unwrap();
    for (name, value) in [("pending", 1), ("failing", 1), ("dropped_total", 0)] {
        assert!(
            metrics.contains(&format!("_notifications_{name}{{target=\"hook\"}} {value}\n")),
            "{metrics}"
        );
    }
    bridge.chat("sh", "say a; hold").run("late").stream().events(1);

    bridge.crash();
    bridge.open_gate();
    hook.answer_with(200);
    bridge.restart();
    let (early, first) = (hook.wait_for("run.done", "early"), &hook.attempts()[0]);
    assert_eq!((&early.id, &early.text), (&first.id, &first.text));
    assert_ne!(early.headers["webhook-timestamp"], first.headers["webhook-timestamp"]);
    hook.wait_for("run.done", "late");
    wait_until_all_is_delivered(&bridge);
    assert_eq!(check(&bridge)["grade"], "ok");
    assert_eq!(BTreeSet::from_iter(hook.attempts().into_iter().map(|attempt| attempt.id)).len(), 2);
}

#[test]
fn a_notification_that_was_not_yet_answered_at_a_kill_comes_again() {
    let hook = StandIn::start();
    let mut bridge = Bridge::start(&webhook("hook", &hook.url));
    bridge.chat("echo", "hi").send().answer();
    let unanswered = hook.next();
    bridge.restart();
    let mut again = hook.next();
    assert_eq!(again.header("webhook-id"), unanswered.header("webhook-id"));
    again.reply(204, "text/plain", "");
    wait_until_all_is_delivered(&bridge);
}

#[test]
fn a_silent_target_holds_up_no_other_and_a_refused_notification_no_later_one() {
    let (silent, hook) = (TcpListener::bind("127.0.0.1:0").unwrap(), StandIn::start());
    let silent_url = format!("http://{}", silent.local_addr().unwrap());
    let bridge = Bridge::start(&(webhook("a-silent", &silent_url) + &webhook("picky", &hook.url)));
    for run in ["refused", "taken"] {
        bridge.chat("echo", "hi").run(run).send().answer();
    }
    loop {
        let mut request = hook.next();
        if request.body()["data"]["run_id"] == "taken" {
            break;
        }
        request.reply(400, "text/plain", "");
    }
    assert!(!bridge.setup.read("log").contains("a-silent"), "its first request has timed out");
}

#[test]
fn news_goes_before_a_backlog_of_refusals() {
    let hook = Receiver::start();
    hook.answer_with(400);
    let mut bridge = Bridge::start(&hook.settings("hook"));
    for run in ["old", "new"] {
        bridge.chat("echo", "hi").run(run).send().answer();
    }
    bridge.crash();
    let sql = "UPDATE outbox SET due_at = num, attempts = iif(num = 1, 9, 0)";
    bridge.setup.database().execute(sql, []).unwrap();
    hook.answer_with(200);
    bridge.restart();
    hook.wait_for("run.done", "old");
    assert_eq!(hook.attempts().last().unwrap().body["data"]["run_id"], "old");
    assert!(hook.deliveries().iter().any(|it| it.body["data"]["run_id"] == "new"));
}

#[test]
fn a_redirect_is_a_failure_and_is_not_followed() {
    let (hook, elsewhere) = (StandIn::start(), StandIn::start());
    let bridge = Bridge::start(&webhook("hook", &hook.url));
    bridge.chat("echo", "hi").send().answer();
    hook.next().reply(307, &format!("text/plain\r\nLocation: {}", elsewhere.url), "");
    hook.next();
    assert!(!elsewhere.was_called());
    assert!(bridge.setup.read("log").contains("redirects are not followed"));
}

#[test]
fn the_outbox_is_bounded_in_size_and_age_and_forgets_a_removed_target() {
    let hook = Receiver::start();
    hook.answer_with(500);
    let mut bridge = Bridge::start(&hook.settings("hook"));
    bridge.chat("echo", "hi").run("oldest").send().answer();
    bridge.crash();
    let fill = "WITH RECURSIVE counter(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM counter WHERE n < 10000)
                INSERT INTO outbox (target, notification, created_at, due_at)
                SELECT target, notification, created_at, due_at FROM outbox, counter";
    bridge.setup.database().execute(fill, []).unwrap();
    bridge.restart();
    bridge.chat("echo", "hi").run("newest").send().answer();
    let sql = "SELECT min(num), (SELECT dropped FROM notification_targets) FROM outbox";
    let first_and_dropped: (u32, u32) =
        bridge.setup.database().query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!((pending(&bridge.setup), first_and_dropped), (10_000, (2, 1)));

    bridge.crash();
    let sql = "UPDATE outbox SET created_at = created_at - 4 * 86400000 WHERE num = 2";
    bridge.setup.database().execute(sql, []).unwrap();
    bridge.restart();
    eventually("the old one is given up", || pending(&bridge.setup) == 9999);
    assert!(bridge.setup.read("log").contains("gave up on msg_"));

    let settings = bridge.setup.read(SETTINGS_FILE).replace(&hook.settings("hook"), "");
    bridge.setup.write(SETTINGS_FILE, &settings);
    bridge.restart();
    bridge.chat("echo", "hi").send().answer();
    assert_eq!(pending(&bridge.setup), 0);
    assert!(
        bridge.setup.read("log").contains("notifications.hook is no longer in the settings; dropped 9999")
    );
}

#[test]
fn a_deleted_runs_notification_is_delivered_without_its_text() {
    let hook = Receiver::start();
    hook.answer_with(503);
    let retention = "[runs]\nidentity_retention_ms = 1\nresult_retention_ms = 1\n";
    let mut bridge = Bridge::start(&format!("{retention}{}", hook.settings("hook")));
    bridge.chat("sh", "echo oops >&2; exit 3").run("gone").send();
    // Taking an expired run's id deletes that run.
    eventually("the id is free", || bridge.chat("echo", "hi").run("gone").send().status == 200);
    bridge.crash();
    hook.answer_with(200);
    bridge.restart();
    let error = &hook.wait_for("run.failed", "gone").body["data"]["error"];
    assert_eq!(error, &json!({ "code": "upstream", "message": null }));
}

#[test]
fn deleting_a_run_or_its_response_takes_its_text_out_of_the_outbox() {
    let hook = Receiver::start();
    hook.answer_with(503);
    let mut bridge = Bridge::start(&hook.settings("hook"));
    for run in ["kept", "run", "response"] {
        let request = bridge.call("POST", "/v1/responses").with("model", "sh");
        request.with("input", "say a; echo oops >&2; exit 3").run(run).send();
    }
    for path in ["/v1/runs/run", "/v1/responses/resp_response"] {
        assert_eq!(bridge.call("DELETE", path).send().status, 200);
    }
    bridge.crash();
    hook.answer_with(200);
    bridge.restart();
    let has_text = |run| hook.wait_for("run.failed", run).body["data"]["error"]["message"].is_string();
    assert_eq!(["kept", "run", "response"].map(has_text), [true, false, false]);
}

#[test]
fn a_targets_address_and_secret_reach_no_log_database_or_agent() {
    let settings = "[notifications.hook]\nkind = 'webhook'\nsecret_file = '~/project/secret'";
    let url = format!("http://127.0.0.1:{}/hush-path?hush=1", own_port());
    let setup = Setup::new(settings).env("BRIDGE_NOTIFY_HOOK_URL", url);
    setup.write("project/secret", &format!("{SECRET}\n"));
    let bridge = setup.start();
    let call = bridge.chat("sh", "say saw $BRIDGE_NOTIFY_HOOK_URL $(cat secret)");
    let reply = call.with("cwd", bridge.setup.path("project").to_str()).send();
    let is_jailed = !bridge.setup.command().get_envs().any(|(name, _)| name == "BRIDGE_JAIL_MODE");
    assert!(!reply.answer().contains("hush"));
    assert!(!is_jailed || !reply.answer().contains(SECRET));
    let sql = "SELECT 1 FROM notification_targets WHERE last_error LIKE 'it cannot be reached%'";
    eventually("the failure is stored", || bridge.setup.database().prepare(sql).unwrap().exists([]).unwrap());
    for secret in ["hush-path"].into_iter().chain(is_jailed.then_some(SECRET)) {
        assert!(!bridge.setup.read("log").contains(secret));
        assert_eq!(holders_of(secret, &bridge.setup.state("")), [] as [std::path::PathBuf; 0]);
    }
}

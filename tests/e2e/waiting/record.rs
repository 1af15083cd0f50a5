//! What a run and a session keep, and forks.

use serde_json::{Value, json};

use super::start;
use crate::support::{Bridge, Setup, eventually, holders_of};

fn kinds(record: &Value) -> Vec<&str> {
    record["items"].as_array().unwrap().iter().map(|item| item["type"].as_str().unwrap()).collect()
}

#[test]
fn a_run_keeps_its_prompt_directory_and_tool_calls_after_its_events_have_expired() {
    let bridge = Bridge::start("[runs]\nreplay_retention_ms = 1\nresult_retention_ms = 600000");
    let (dir, prompt) =
        (bridge.setup.path("out"), format!("say a b; used execute; say c # {}", "é".repeat(300)));
    start(&bridge, "sh", "r", &prompt).with("cwd", dir.to_str()).with("session_id", "a/b").send();
    bridge.result("r").answer();
    let swept =
        || bridge.setup.database().query_row("SELECT output_swept FROM runs", [], |row| row.get(0)).unwrap();
    eventually("its events are compacted", swept);

    let record = bridge.get("/v1/runs/r/record").body;
    assert_eq!((kinds(&record), &record["prompt"]), (vec!["text", "tool", "text"], &json!(prompt)));
    assert_eq!([&record["items"][0]["text"], &record["items"][1]["name"]], ["a b ", "tool"]);
    let start = String::from_iter(prompt.chars().take(200));
    let listed = bridge.get("/v1/runs?id_prefix=r").body["data"][0].take();
    assert_eq!([&listed["prompt"], &listed["cwd"]], [&start, dir.to_str().unwrap()]);
    assert_eq!(bridge.get("/v1/runs?id_prefix=%25").body["data"], json!([]));

    let session = bridge.get("/v1/sessions/a%2Fb").body;
    assert_eq!(
        (&session["runs"], &session["messages"][0]),
        (&json!([record]), &json!({ "role": "user", "text": prompt }))
    );
    bridge.get("/v1/sessions/a").error(404, "not_found_error");
}

#[test]
fn a_prompt_expires_with_its_result() {
    let bridge = Bridge::start("[runs]\nreplay_retention_ms = 1");
    bridge.chat("echo", "MARK-private").run("r").open();
    eventually("it is gone from the database", || {
        let holders = holders_of("MARK-private", &bridge.setup.state(""));
        !holders.iter().any(|file| file.to_string_lossy().contains("bridge.sqlite"))
    });
    let record = bridge.get("/v1/runs/r/record").body;
    assert_eq!(
        [&record["prompt"], &record["run"]["prompt"], &record["items"]],
        [&Value::Null, &Value::Null, &json!([])]
    );
}

#[test]
fn a_fork_gets_the_messages_files_and_limits_and_leaves_its_source_alone() {
    let setup = Setup::new("permissions = 'ask'");
    let table = setup.read(".config/cli-bridge/config.toml");
    let copy = table[table.find("[harnesses.sh]").unwrap()..].replace("[harnesses.sh]", "[harnesses.other]");
    setup.write(".config/cli-bridge/config.toml", &format!("{table}\n{copy}"));
    let bridge = setup.env("BRIDGE_BACKENDS", "sh,other,echo").start();
    let first = "echo kept >file; say one";
    bridge.chat("sh", first).session("s").with("permissions", "ask").send().answer();

    let fork = |text| bridge.chat("other", text).session("s").with("fork_from", "s");
    assert_eq!(fork("say $(cat file)").send().answer(), "kept ");
    // The field may come again with later turns.
    assert_eq!(fork("say again").send().answer(), "again ");
    let shown = |harness| bridge.get(&format!("/v1/sessions/s?harness={harness}")).body;
    let texts = |session: Value| {
        Vec::from_iter(session["messages"].as_array().unwrap().iter().map(|it| it["text"].clone()))
    };
    assert_eq!(texts(shown("other")), [first, "one ", "say $(cat file)", "kept ", "say again", "again "]);
    assert_eq!((texts(shown("sh")).len(), &shown("other")["permissions"]), (2, &json!("ask")));

    bridge.call("DELETE", "/v1/sessions/s?harness=sh").send();
    assert_eq!(bridge.chat("other", "say $(cat file)").session("s").send().answer(), "kept ");
    for (source, session, words) in
        [(json!("none"), "new", "no session"), (json!({ "session_id": "t" }), "s", "already")]
    {
        let refused = bridge.chat("other", "say").session(session).with("fork_from", source).send();
        assert!(refused.error(400, "invalid_request_error").contains(words), "{}", refused.text);
    }
}

#[test]
fn a_fork_keeps_what_it_got_if_its_source_goes_while_it_queues_and_its_first_turn_fails() {
    let bridge = Bridge::start("[admission]\nmax_active = 1");
    bridge.chat("sh", "echo kept >file; say one").session("source").send().answer();
    bridge.chat("sh", "say a; hold").session("other").stream().events(1);
    super::start(&bridge, "sh", "fork", "exit 1").with("fork_from", "source").send();
    bridge.call("DELETE", "/v1/sessions/source").send();
    bridge.open_gate();
    assert_eq!(bridge.result("fork").status, 502);
    assert_eq!(bridge.get("/v1/sessions/fork").body["messages"][1]["text"], "one ");
    assert_eq!(bridge.chat("sh", "say $(cat file)").session("fork").send().answer(), "kept ");
    assert_eq!(bridge.get("/v1/sessions/fork").body["messages"].as_array().unwrap().len(), 4);
}

#[test]
fn a_response_that_follows_a_forks_does_not_fork_again() {
    let bridge = Bridge::start("");
    bridge.chat("echo", "one").session("source").send().answer();
    let respond = || bridge.call("POST", "/v1/responses").with("model", "echo").with("input", "two");
    assert!(
        respond()
            .with("fork_from", "source")
            .send()
            .error(400, "invalid_request_error")
            .contains("session_id")
    );
    let first = respond().with("fork_from", "source").session("fork").send();
    bridge.call("DELETE", "/v1/sessions/source").send();
    let next = respond().with("previous_response_id", first.body["id"].clone()).send();
    assert_eq!(next.status, 200, "{}", next.text);
}

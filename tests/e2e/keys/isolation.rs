//! The same ids, names and histories from two keys are two things.

use serde_json::json;

use super::{column, create, endless, keys, respond, start, under_way};
use crate::support::{Dialogue, Setup, StandIn, eventually};

#[test]
fn a_run_id_and_a_session_name_mean_something_else_for_each_key() {
    let mut bridge = start("");
    let [one, other] = ["one", "other"].map(|name| create(&bridge.setup, name));
    let callers = [&*one, &other, "none"];
    // A turn under way holds up neither the same id nor the same session of anyone else.
    let _held = under_way(endless(&bridge, &one, "held").session("busy"));
    assert_eq!(bridge.chat("echo", "free").key(&other).run("held").session("busy").send().answer(), "free");
    for key in callers {
        let reply = bridge.chat("echo", key).key(key).run("r").session("s").send();
        assert_eq!((reply.answer(), reply.resumed()), (key, false));
    }
    bridge.restart();
    for key in callers {
        assert_eq!(bridge.chat("echo", key).key(key).run("r").session("s").send().answer(), key);
        bridge.chat("echo", "else").key(key).run("r").send().error(409, "run_identity_conflict");
        assert_eq!(column(bridge.call("GET", "/v1/runs?session_id=s").key(key), "id"), json!(["r"]));
    }

    let ids = json!(["r", "r@other", "r@one", "held@other", "held@one"]);
    assert_eq!(column(bridge.call("GET", "/v1/runs"), "id"), ids);
    assert_eq!(
        column(bridge.call("GET", "/v1/runs?after=r@other&key=one"), "id"),
        json!(["r@one", "held@one"])
    );
    assert_eq!(bridge.result("r@other").answer(), other);
    bridge.get("/v1/runs/held").error(404, "not_found_error");
    assert_eq!(bridge.cancel("held@one").body["cancelled"], true);

    assert_eq!(bridge.call("DELETE", "/v1/sessions/s?key=one").send().body["deleted"], 1);
    let sessions = |key| column(bridge.call("GET", "/v1/sessions").key(key), "externalId");
    assert_eq!(callers.map(sessions), [json!(["busy"]), json!(["s", "busy"]), json!(["s"])]);
}

#[test]
fn a_history_continues_only_the_session_of_the_key_that_made_it() {
    let bridge = start("");
    let [one, other] = ["one --agent", "other --agent"].map(|words| create(&bridge.setup, words));
    let send = |chat: &mut Dialogue, key: &str| chat.send(bridge.chat("sh", "").key(key)).resumed();
    let mut chat = Dialogue::default();
    send(chat.say("say hi"), &one);
    // The other key's same chat does not make the first one's ambiguous either.
    send(Dialogue::default().say("say hi"), &other);
    assert!(send(chat.say("say more"), &one));
    chat.say("say again");
    assert_eq!([&*other, "none", &one].map(|key| send(&mut chat.clone(), key)), [false, false, true]);
}

#[test]
fn an_item_of_another_keys_response_is_not_found() {
    let bridge = start("");
    let [one, other] = ["one", "other"].map(|name| create(&bridge.setup, name));
    let item = respond(&bridge, "hi").key(&one).send().body["output"][0]["id"].take();
    let input = json!([{ "type": "item_reference", "id": item }, { "role": "user", "content": "more" }]);
    let status = |key| respond(&bridge, input.clone()).key(key).send().status;
    assert_eq!([&*other, "none", &one].map(status), [404, 404, 200]);
}

#[test]
fn a_retry_attaches_only_to_its_own_keys_run_and_is_not_counted() {
    let bridge = start("");
    let [one, other] =
        ["one --agent --requests-per-day 1", "other --agent"].map(|it| create(&bridge.setup, it));
    let call = |key| bridge.chat("sh", "say a; sleep 600").key(key);
    let id = under_way(call(&one)).headers["x-run-id"].clone();
    let path = format!("/v1/runs/{}", id.to_str().unwrap());
    eventually("its client has left", || bridge.get(&path).body["state"] == "detached");
    let retry = |key| under_way(call(key).header("X-Stainless-Retry-Count", 1)).headers["x-run-id"] == id;
    assert_eq!([&other, &one].map(|key| retry(key)), [false, true]);
}

#[test]
fn a_new_key_with_a_revoked_keys_name_starts_empty() {
    let bridge = start("");
    let old = create(&bridge.setup, "app --requests-per-day 1");
    bridge.chat("echo", "old").key(&old).run("r").session("s").send().answer();
    keys(&bridge.setup, &["revoke", "app"]);
    let new = create(&bridge.setup, "app --requests-per-day 1");
    for list in ["/v1/runs", "/v1/sessions", "/v1/usage"] {
        assert_eq!(bridge.call("GET", list).key(&new).send().body["data"], json!([]), "{list}");
    }
    assert_eq!(bridge.chat("echo", "new").key(&new).run("r").send().answer(), "new");
    assert_eq!(column(bridge.call("GET", "/v1/runs"), "id"), json!(["r@app", "r@1"]));
    assert_eq!([bridge.result("r@app").answer(), bridge.result("r@1").answer()], ["new", "old"]);
}

#[test]
fn the_sandbox_service_must_be_named_and_gets_a_session_for_each_key() {
    let service = StandIn::start();
    let setup = Setup::new("").with_own_port().env("BRIDGE_BACKENDS", "echo,sandbox");
    let bridge = setup.env("SANDBOX_API_URL", &service.url).env("SANDBOX_API_KEY", "k").start();
    bridge.setup.write("profiles/coder.json", "{}");
    let calls = [
        bridge.chat("sandbox/coder", "hi"),
        bridge.chat("echo", "hi").with("execution", json!({ "kind": "sandbox" })),
    ];
    for words in [
        "plain --model sandbox,echo",
        "unnamed --agent",
        "reader --agent --permissions read-only --model sandbox,echo",
    ] {
        let key = create(&bridge.setup, words);
        calls.iter().for_each(|call| _ = call.clone().key(&key).send().error(403, super::FORBIDDEN));
    }
    let key = create(&bridge.setup, "named --agent --model sandbox,echo");
    let session = |call: &crate::support::Call, key| {
        service.answer(call.clone().key(key).session("s"), 500, "{}").0.body()["tasks"][0]["id"].take()
    };
    assert_eq!(
        [session(&calls[0], &key), session(&calls[1], &key), session(&calls[0], "none")],
        ["key-4-s", "key-4-s", "s"]
    );
    let one = create(&bridge.setup, "one --agent --model sandbox/coder,sandbox/default");
    assert_eq!(session(&calls[0], &one), "key-5-s");
    for (field, value) in
        [("agent_profile", json!({ "name": "other" })), ("mcp", json!({ "mcpServers": {} }))]
    {
        calls[0].clone().key(&one).with(field, value).send().error(403, super::FORBIDDEN);
    }
}

#[test]
fn a_released_database_belongs_to_the_owner_and_loses_no_row() {
    let setup = Setup::new("").with_own_port();
    let released =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/formats/schema-9-link-1/bridge.sqlite");
    std::fs::create_dir_all(setup.state("")).unwrap();
    std::fs::write(setup.state("bridge.sqlite"), std::fs::read(released).unwrap()).unwrap();
    setup.database().execute("UPDATE sqlite_sequence SET seq = 1000 WHERE name = 'sessions'", []).unwrap();
    let number = |sql: &str| setup.database().query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    let tables =
        ["runs", "requests", "events", "responses", "sessions", "session_messages", "session_links", "usage"];
    let counts = || tables.map(|table| number(&format!("SELECT count(*) FROM {table}")));
    let before = counts();
    // A file in this directory's place stops the daemon after the migration, and before it takes up any run.
    std::fs::write(setup.state("probes"), "").unwrap();
    assert!(setup.refusal().contains("probes"));
    create(&setup, "app");
    assert!(!before.contains(&0) && counts() == before, "{before:?}");
    assert_eq!(number("SELECT count(*) FROM pragma_foreign_key_check"), 0);
    assert_eq!(number("SELECT sum(seq) FROM sqlite_sequence WHERE name LIKE '%sessions'"), 1000);
    assert_eq!(
        number("SELECT max(api_key) FROM (SELECT api_key FROM runs UNION SELECT api_key FROM sessions)"),
        0
    );
}

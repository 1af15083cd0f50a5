//! The bridge's side of approvals. `conformance::people` has each real CLI's.

use serde_json::{Value, json};

use super::{asked_by, decide, pending, respond, start, waiting};
use crate::keys::create;
use crate::support::{Bridge, Setup, eventually, text_of};

const ASK: &str = "if ask execute deploy; then echo ran >>$HOME/out/log; say yes; else say no; fi";

fn asking(bridge: &Bridge, id: &str) -> Value {
    assert_eq!(start(bridge, "sh", id, ASK).with("permissions", "ask").send().status, 202);
    asked_by(bridge, id)
}

#[test]
fn an_approval_survives_a_crash_and_takes_effect_once() {
    let mut bridge = Bridge::start("permissions = 'ask'");
    let mut stream = bridge.chat("sh", ASK).run("r").session("s").stream();
    let event = stream.events(1).remove(0).data["bridge"].take();
    let asked = asked_by(&bridge, "r");
    for field in ["id", "run_id", "kind", "scope", "summary", "input"] {
        assert_eq!(event[field], asked[field], "{field}");
    }
    assert_eq!(
        [&event["type"], &asked["kind"], &asked["summary"], &asked["scope"]],
        ["interaction", "approval", "deploy", "shell"]
    );
    assert_eq!(
        asked["expires_at"].as_i64().unwrap() / 60_000 - asked["created_at"].as_i64().unwrap() / 60_000,
        24 * 60
    );

    bridge.restart();
    assert_eq!(
        (&waiting(&bridge, "r")["waitingFor"], asked_by(&bridge, "r")),
        (&json!("approval"), asked.clone())
    );
    assert_eq!(bridge.get("/v1/runs?state=waiting").body["data"][0]["id"], "r");
    decide(&bridge, &asked, "allow");
    assert_ne!(bridge.get("/v1/runs/r").body["state"], "waiting");
    bridge.restart();
    decide(&bridge, &asked, "allow");
    let late = respond(&bridge, &asked).with("decision", "deny").send();
    assert!(late.error(409, "interaction_closed").contains("`allowed`"));

    assert_eq!((bridge.result("r").answer(), bridge.setup.read("out/log").as_str()), ("yes ", "ran\n"));
    let frames = bridge.call("GET", "/v1/runs/r/events").stream().rest();
    assert_eq!(
        frames[1].data["bridge"],
        json!({ "type": "interaction_closed", "id": asked["id"], "status": "allowed" })
    );
    assert_eq!(
        (text_of(&frames).as_str(), &bridge.get("/v1/interactions").body["data"]),
        ("yes ", &json!([]))
    );
    assert_eq!(bridge.get("/v1/runs?state=waiting").body["data"], json!([]));
}

#[test]
fn a_waiting_run_frees_its_place_and_queues_for_one_when_it_is_answered() {
    let mut bridge =
        Bridge::start("permissions = 'ask'\n[admission]\nmax_active = 1\n[interactions]\nmax_waiting = 1");
    let first = asking(&bridge, "first");
    bridge.restart();
    let mut held = bridge.chat("sh", "say a; hold").session("other").stream();
    held.events(1);
    decide(&bridge, &first, "allow");
    eventually("it queues", || bridge.get("/v1/status").body["admission"]["queued"] == 1);
    assert_eq!(bridge.setup.read("out/log"), "");
    bridge.open_gate();
    assert_eq!(bridge.result("first").answer(), "yes ");

    // Beyond `max_waiting`, a run keeps its place, and a background run queues behind it.
    let [_, last] = ["second", "third"].map(|id| asking(&bridge, id));
    assert_eq!(start(&bridge, "sh", "fourth", "say done").send().body["queued"], true);
    let status = bridge.get("/v1/status").body;
    assert_eq!([&status["waiting"], &status["admission"]["active"]], [2, 1]);
    let metrics = bridge.call("GET", "/metrics").open().text().unwrap();
    assert!(metrics.contains("cli_bridge_waiting_runs{for=\"approval\"} 2\n"), "{metrics}");
    bridge.restart();
    decide(&bridge, &last, "deny");
    bridge.cancel("second");
    assert_eq!([bridge.result("third").answer(), bridge.result("fourth").answer()], ["no ", "done "]);
}

#[test]
fn nobody_answering_is_a_denial_and_the_wait_does_not_count_against_the_deadline() {
    let bridge = Bridge::start("permissions = 'ask'\n[interactions]\ntimeout_ms = 6000");
    // The agent is up before the deadline starts.
    start(&bridge, "sh", "warm", "say up").with("permissions", "ask").send();
    bridge.result("warm").answer();
    let call = start(&bridge, "sh", "r", ASK).with("session_id", "warm");
    call.with("execution", json!({ "timeoutMs": 5000 })).send();
    assert_eq!(bridge.result("r").answer(), "no ");
    let expired = bridge.get("/v1/interactions?status=all").body["data"][0].take();
    assert_eq!(expired["status"], "expired");
    respond(&bridge, &expired).with("decision", "allow").send().error(409, "interaction_closed");
}

#[test]
fn a_cancel_or_a_dead_worker_withdraws_the_question() {
    let mut bridge = Bridge::start("permissions = 'ask'");
    let [cancelled, orphaned] = ["cancelled", "orphaned"].map(|id| asking(&bridge, id));
    assert_eq!(bridge.cancel("cancelled").body["cancelled"], true);
    bridge.power_off();
    bridge.restart();
    bridge.result("orphaned").error(502, "run_interrupted");
    for asked in [cancelled, orphaned] {
        let late = respond(&bridge, &asked).with("decision", "allow").send();
        assert!(late.error(409, "interaction_closed").contains("`withdrawn`"));
    }
    assert_eq!(
        (bridge.setup.read("out/log").as_str(), &bridge.get("/v1/interactions").body["data"]),
        ("", &json!([]))
    );
}

#[test]
fn what_is_allowed_for_a_session_holds_for_that_kind_of_tool_in_that_session_alone() {
    let mut bridge = Bridge::start("permissions = 'ask'");
    decide(&bridge, &asking(&bridge, "s"), "allow_for_session");
    bridge.result("s").answer();
    bridge.power_off();
    bridge.restart();
    assert_eq!(bridge.chat("sh", ASK).session("s").send().answer(), "yes ");
    assert_eq!(bridge.get("/v1/sessions/s").body["allowedForSession"], json!(["shell"]));
    start(&bridge, "sh", "edit", "ask edit").with("session_id", "s").send();
    assert_eq!([&asked_by(&bridge, "edit")["scope"], &asking(&bridge, "other")["scope"]], ["edit", "shell"]);
}

#[test]
fn a_profile_asks_about_the_tools_that_it_names() {
    let Some(model) = crate::support::Model::start() else { return };
    let Some(setup) = model.behind_claude(Setup::new("[harnesses.claude]")) else { return };
    let bridge = setup.start();
    let (profile, file) = (json!({ "permissions": { "bash": "ask" } }), bridge.setup.path("out/file"));
    let write = format!("tool Write {}", json!({ "file_path": file, "content": "x" }));
    let prompt = format!("@@script {}", json!([write, "shell true", "say ok"]));
    start(&bridge, "claude", "r", &prompt).with("agent_profile", profile).send();
    assert_eq!((&asked_by(&bridge, "r")["scope"], file.exists()), (&json!("shell"), true));
}

#[test]
fn an_agent_that_the_bridge_cannot_make_ask_must_be_set_to_and_an_unasked_use_fails_its_turn() {
    let bridge = Setup::new("").with_asker().start();
    for (field, value) in
        [("permissions", json!("ask")), ("agent_profile", json!({ "permissions": { "bash": "ask" } }))]
    {
        let refused = start(&bridge, "sh", "r", ASK).with(field, value).send();
        assert!(refused.error(400, "invalid_request_error").contains("cannot make it ask"));
    }
    start(&bridge, "asker", "unasked", "used execute; say done").send();
    assert!(bridge.result("unasked").error(502, "upstream").contains("without asking"));

    let on_echo = start(&bridge, "echo", "e", "hi").with("permissions", "ask").send();
    assert!(on_echo.error(400, "invalid_request_error").contains("cannot ask"));
    let server = json!({ "mcpServers": { "x": { "command": "true" } } });
    let with_command = start(&bridge, "asker", "m", "say").with("mcp", server).send();
    assert!(with_command.error(400, "invalid_request_error").contains("none unasked"));
    assert!(Setup::new("[harnesses.echo]\npermissions = 'ask'").refusal().contains("cannot ask"));
}

#[test]
fn a_response_that_does_not_fit_is_refused_and_changes_nothing() {
    let bridge = Bridge::start("permissions = 'ask'");
    let asked = asking(&bridge, "r");
    for (body, words) in [
        (json!({}), "decision: an approval needs"),
        (json!({ "decision": "yes" }), "allow_for_session"),
        (json!({ "answers": { "1": "a" } }), "decision: an approval needs"),
        (json!({ "decision": "allow", "answers": {} }), "either"),
        (json!({ "decision": "allow", "message": "but be careful" }), "only with `deny`"),
        (json!({ "decision": "deny", "message": "x".repeat(40_000) }), "limit"),
    ] {
        let reply = respond(&bridge, &asked).raw_body(body.to_string()).send();
        assert!(reply.error(400, "invalid_request_error").contains(words), "{}", reply.text);
    }
    let unknown = json!({ "run_id": "r", "id": "none" });
    respond(&bridge, &unknown).with("decision", "allow").send().error(404, "not_found_error");
    assert_eq!(asked_by(&bridge, "r"), asked);
}

#[test]
fn an_agent_cannot_answer_even_with_no_jail_and_no_mark() {
    let Some(curl) = crate::support::installed("bin/curl") else { return };
    let setup = Setup::new("permissions = 'ask'\njail.mode = 'off'").with_own_port();
    setup.write("body", r#"{"decision":"allow"}"#);
    let bridge = setup.start();
    let asked = asking(&bridge, "r");
    let path = format!("/v1/runs/r/interactions/{}/respond", asked["id"].as_str().unwrap());
    let (port, socket) =
        (bridge.get("/v1/status").body["addresses"][0].take(), bridge.setup.state("http.sock"));
    let post = format!(
        "{} -s -o /dev/null -w %{{http_code}} -H Content-Type:application/json -d @$HOME/body",
        curl.display()
    );
    for target in [
        format!("http://{}{path}", port.as_str().unwrap()),
        format!("--unix-socket {} http://localhost{path}", socket.display()),
    ] {
        let code = format!("say $({post} {target}) $(env -i setsid -f {post} {target})");
        assert_eq!(bridge.chat("sh", &code).session("accomplice").send().answer(), "403 403 ");
    }
    assert_eq!(asked_by(&bridge, "r"), asked);
}

#[test]
fn a_key_that_is_limited_to_asking_needs_the_owner_to_allow() {
    let bridge = Setup::new("").with_own_port().start();
    let key = create(&bridge.setup, "app --agent --permissions ask");
    let on_a_key = bridge.chat("sh", ASK).session("s").key(&key).send();
    // Nothing could stop this agent from using a tool unasked.
    on_a_key.error(403, "permission_error");

    let Some(model) = crate::support::Model::start() else { return };
    let Some(setup) = model.behind_claude(Setup::new("[harnesses.claude]").with_own_port()) else { return };
    let bridge = setup.start();
    let key = create(&bridge.setup, "app --agent --permissions ask");
    start(&bridge, "claude", "r", "@@shell echo $((6 * 7))").with("permissions", "full").key(&key).send();
    let own = pending(bridge.call("GET", "/v1/interactions").key(&key));
    for decision in ["allow", "allow_for_session"] {
        let refused = respond(&bridge, &own).with("decision", decision).key(&key).send();
        assert!(refused.error(403, "permission_error").contains("only the owner"));
    }
    let as_the_owner_sees_it = pending(bridge.call("GET", "/v1/interactions"));
    assert_eq!([&own["run_id"], &as_the_owner_sees_it["run_id"]], ["r", "r@app"]);
    decide(&bridge, &as_the_owner_sees_it, "allow");
    assert_eq!(bridge.result("r@app").answer(), "result: 42");
}

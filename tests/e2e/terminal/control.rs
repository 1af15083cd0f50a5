//! Taking charge of a terminal that another connection left: its open question, `cancel`, and the command line.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{shell, start_shell, start_tui, start_tui_of};
use crate::support::{Client, Model, Release, Setup, eventually, is_alive, passes, signal};

/// The id of each send that has ended, with its `reason` or its error's `code`.
fn ends(client: &Client) -> Vec<Value> {
    let ends = client.heard.iter().filter(|it| it["event"] == "complete" || it["event"] == "error");
    ends.map(|end| json!([end["id"], end.get("reason").or(end.get("code"))])).collect()
}

fn send_all(client: &mut Client, contents: &[&str]) {
    for (id, content) in contents.iter().enumerate() {
        client.tell("send", json!({ "content": content, "id": id }));
    }
}

#[test]
fn an_open_question_is_listed_and_sent_to_each_new_client_and_a_cancel_closes_it() {
    let Some((mut bridge, mut first, _model)) = start_tui("claude", "") else { return };
    send_all(&mut first, &["@@shell touch made"]);
    let mut asked = first.expect("question");
    asked.as_object_mut().unwrap().remove("seq");
    first.ask("ping", json!({}), "pong");
    drop(first);
    assert_eq!(bridge.connect().next().unwrap(), asked);
    bridge.restart();
    let mut client = bridge.connect();
    assert_eq!(client.next().unwrap(), asked);

    let listed = bridge.get("/v1/terminals").body["data"][0]["question"].take();
    assert_eq!([&listed["id"], &listed["text"]], [&asked["question_id"], &asked["text"]]);
    assert_eq!(listed["options"][0], json!({ "digit": 1, "label": "Yes" }));
    let table = passes(bridge.setup.command().args(["terminals", "list", "--url", &bridge.url]));
    assert!(table.contains("dialog") && table.contains("touch made"), "{table}");

    client.ask("cancel", json!({}), "cancelled");
    assert_eq!(ends(&client), [json!([0, "interrupted"])]);
    assert!(!bridge.setup.path("project/made").exists());

    // An answer needs no id, although this connection saw the first question only repeated.
    client.send("@@shell touch made");
    client.expect("question");
    client.tell("answer", json!({ "digit": 1 }));
    client.expect("complete");
    assert!(bridge.setup.path("project/made").exists());
    assert_eq!(bridge.get("/v1/terminals").body["data"][0]["question"], Value::Null);
    let mut late = bridge.connect();
    late.ask("ping", json!({}), "pong");
    assert!(late.heard.iter().all(|event| event["event"] != "question"));
}

fn a_cancel_ends_the_turn_and_its_queue(release: Release, cli: &str) {
    let Some((_bridge, mut client, model)) = start_tui_of(release, cli, "") else { return };
    assert_eq!(client.ask("cancel", json!({}), "cancelled")["sends"], 0);
    send_all(&mut client, &["@@hold", "MARK-queued", "MARK-queued"]);
    client.wait_for_text("w3");
    client.tell("cancel", json!({}));
    assert_eq!(client.find(|event| event["event"] == "cancelled")["sends"], 3);
    assert_eq!(ends(&client), [0, 1, 2].map(|id| json!([id, "interrupted"])));
    assert_eq!((client.turn("@@say next").as_str(), client.ends()), ("next", 4));
    assert!(!model.has_seen("MARK-queued"));
}

#[test]
fn a_cancel_stops_claude() {
    a_cancel_ends_the_turn_and_its_queue(Release::Pinned, "claude");
}

#[test]
fn a_cancel_stops_codex() {
    a_cancel_ends_the_turn_and_its_queue(Release::Pinned, "codex");
}

#[test(long)]
fn a_cancel_stops_gemini_and_a_codex_that_ignores_escape() {
    a_cancel_ends_the_turn_and_its_queue(Release::Pinned, "gemini");
    a_cancel_ends_the_turn_and_its_queue(Release::Oldest, "codex");
}

#[test]
fn a_cancel_that_has_reached_its_terminal_is_finished_without_the_daemon() {
    let Some((mut bridge, mut client)) = start_shell("") else { return };
    // The command notes the Ctrl-C, and then takes its time to end.
    let slow = "sh -c 'trap \"echo >$HOME/stopping; read _ <$HOME/gate; exit\" INT; echo a; sleep 600'";
    send_all(&mut client, &[slow, "echo >$HOME/never"]);
    client.wait_for_text("a");
    client.tell("cancel", json!({}));
    eventually("it is stopping", || bridge.setup.path("stopping").exists());
    signal(bridge.pid(), Signal::STOP);
    bridge.open_gate();
    bridge.restart();

    let mut next = bridge.connect();
    next.tell("replay", json!({ "after": 0 }));
    next.find(|event| event["event"] == "replay");
    next.heard.clear();
    next.find(|event| event["event"] == "error");
    assert_eq!(ends(&next), [0, 1].map(|id| json!([id, "interrupted"])));
    assert_eq!((next.turn("echo next").as_str(), next.ends()), ("next", 3));
    assert!(!bridge.setup.path("never").exists());
}

#[test]
fn the_command_line_kills_a_terminal() {
    let Some((bridge, mut client)) = start_shell("") else { return };
    client.ask("create", shell("a/b c"), "ready");
    client.tell("send", json!({ "session": "a/b c", "content": "echo a; sleep 600" }));
    client.wait_for_text("a");
    let hosts = bridge.setup.pane_hosts();
    let command = |args: &[&str]| {
        let mut command = bridge.setup.command();
        command.arg("terminals").args(args).args(["--url", &bridge.url]);
        command
    };
    assert_eq!(passes(&mut command(&["kill", "a/b c"])), "killed\n");
    assert_eq!(client.expect("error")["message"], "the session was killed");
    assert_eq!(hosts.into_iter().filter(|host| is_alive(*host)).count(), 1);
    assert_eq!(passes(&mut command(&["list"])), "TERMINAL  STATE  ASKS\ns         idle   -\n");
    assert_eq!(command(&["kill", "a/b c"]).output().unwrap().status.code(), Some(2));
}

#[test]
fn killing_the_terminal_of_an_http_session_keeps_the_session() {
    let Some(model) = Model::start() else { return };
    let Some(bridge) = model.behind_tuis(Setup::new("")).map(Setup::start) else { return };
    bridge.chat("claude-tui", "MARK-one").session("pair").send().answer();
    assert_eq!(bridge.call("DELETE", "/v1/terminals/pair").send().body["deleted"], 1);
    assert_eq!(bridge.get("/v1/terminals").body["data"], json!([]));
    assert_eq!(bridge.chat("claude-tui", "@@recall").session("pair").send().answer(), "recall: MARK-one");
}

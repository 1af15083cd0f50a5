//! What outlives a connection, the daemon, its binary, and tmux.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{shell, start_shell, with_tmux};
use crate::support::{Bridge, Client, eventually, kinds, signal};

const HELD: &str = "echo a; read _ <$HOME/gate; echo b";

/// What a new client is sent before the reply to its first command.
fn backlog(bridge: &Bridge) -> (Client, Vec<Value>) {
    let mut client = bridge.connect();
    client.write(json!({ "cmd": "ping" }));
    client.find(|event| event["event"] == "pong");
    let backlog = Vec::from_iter(client.heard.drain(..).filter(|event| event["event"] != "pong"));
    (client, backlog)
}

fn journal(bridge: &Bridge) -> String {
    fs::read_to_string(format!("{}/journal", bridge.setup.pane_dirs()[0])).unwrap()
}

#[test]
fn turns_that_end_while_the_daemon_is_down_are_told_after_it_starts() {
    let Some((mut bridge, mut client)) = start_shell("") else { return };
    client.tell("send", json!({ "content": HELD, "id": 1 }));
    client.tell("send", json!({ "content": "echo queued", "id": 2 }));
    client.ask("status", json!({}), "status");
    bridge.crash();
    bridge.open_gate();
    eventually("both have ended", || journal(&bridge).matches(r#"{"ended":"#).count() == 2);
    // Only the journal's file is left to tell of them.
    bridge.setup.kill_terminals();
    bridge.restart();
    let mut client = bridge.connect();
    for (id, content) in [(1, "a\nb"), (2, "queued")] {
        let complete = client.expect("complete");
        assert_eq!((&complete["id"], &complete["content"]), (&json!(id), &json!(content)));
    }
    assert_eq!(client.ends(), 2);
}

#[test]
fn events_wait_for_a_client_across_a_restart_and_can_be_replayed() {
    let Some((mut bridge, mut client)) = start_shell("") else { return };
    client.send(HELD);
    let cursor = client.wait_for_text("a")["seq"].as_u64().unwrap();
    drop(client);
    bridge.open_gate();
    let database = bridge.setup.database();
    let ends = || {
        database.query_row(
            "SELECT count(*) FROM terminal_events WHERE notice LIKE '%\"ended\"%'",
            [],
            |row| row.get(0),
        )
    };
    eventually("the end is stored", || ends() == Ok(1));
    bridge.restart();

    let (mut client, missed) = backlog(&bridge);
    assert_eq!(kinds(&missed), ["replace", "jsonl_text", "idle", "complete"]);
    assert_eq!([&client.greeting["buffered"], &client.greeting["sessions"]], [4, 1]);
    assert!(backlog(&bridge).1.is_empty());

    assert_eq!(client.ask("replay", json!({ "after": cursor }), "replay")["count"], 4);
    assert_eq!([(); 4].map(|()| client.next().unwrap()), *missed);
    client.heard.clear();
    client.ask("replay", json!({ "after": 0 }), "complete");
    assert_eq!(
        kinds(&client.heard),
        ["replay", "thinking", "responding", "replace", "jsonl_text", "idle", "complete"]
    );
    assert_eq!(client.heard.iter().filter(|event| event["event"] == "replace").count(), 1);
}

#[test]
fn a_replay_of_events_that_are_gone_says_so() {
    let Some((mut bridge, mut client)) = start_shell("[terminal]\nevent_retention_ms = 0") else { return };
    client.turn("echo old");
    client.ends();
    bridge.restart();
    let mut client = bridge.connect();
    eventually("they are swept", || client.ask("replay", json!({ "after": 0 }), "replay")["count"] == 0);
    assert!(client.expect("error")["message"].as_str().unwrap().contains("no longer kept"));
    let last = client.heard.len();
    assert_eq!(client.turn("echo new"), "new");
    assert!(client.heard[last]["seq"].as_u64().unwrap() > 4, "a seq is never used again");
}

#[test]
fn a_send_ends_in_an_error_when_its_terminal_goes() {
    for way in ["kill", "tmux", "host", "reboot"] {
        let Some((mut bridge, mut client)) = start_shell("") else { return };
        client.tell("send", json!({ "content": HELD, "id": 1 }));
        client.tell("send", json!({ "content": "echo never", "id": 2 }));
        client.wait_for_text("a");
        client.ask("status", json!({}), "status");
        match way {
            "kill" => client.tell("kill", json!({})),
            "tmux" => drop(bridge.setup.tmux(&["kill-server"])),
            "host" => signal(bridge.setup.pane_hosts()[0], Signal::KILL),
            _ => {
                bridge.crash();
                bridge.setup.kill_terminals();
                bridge.restart();
                client = bridge.connect();
            }
        }
        let [first, second] = [(); 2].map(|()| client.expect("error"));
        assert_eq!(
            [&first["id"], &first["content"], &second["id"]],
            [&json!(1), &json!("a"), &json!(2)],
            "{way}"
        );
        assert_eq!(client.ask("create", shell("s"), "ready").get("reused"), None, "{way}");
        assert_eq!((client.turn("echo again").as_str(), client.ends()), ("again", 3), "{way}");
        assert_eq!(
            (bridge.setup.pane_dirs().len(), bridge.setup.terminal_processes().len()),
            (1, 1),
            "{way}"
        );
    }
}

#[test]
fn a_send_that_waits_in_the_daemon_ends_when_the_daemon_is_killed() {
    let settings = "[harnesses.slow]\nkind = 'claude'\ncommand = ['sh', '-c', 'read _ <$HOME/gate']";
    let Some(mut bridge) = with_tmux(settings).map(|setup| setup.start()) else { return };
    let mut client = bridge.connect();
    client.refusal("send", json!({ "content": "refused, and so not lost" }));
    client.tell("create", json!({ "cli": "slow" }));
    client.tell("send", json!({ "content": "hi", "id": 1 }));
    client.ask("ping", json!({}), "pong");
    bridge.restart();
    let error = bridge.connect().expect("error");
    assert_eq!(
        [&error["id"], &error["message"]],
        [&json!(1), &json!("send failed: the daemon stopped before it was typed")]
    );
}

#[test]
fn an_idle_session_is_reaped_and_one_at_work_is_not() {
    let Some(bridge) = with_tmux("[terminal]\nidle_ms = 1").map(|setup| setup.start()) else { return };
    let mut client = bridge.connect();
    // The send is waiting when the create ends.
    client.write(format!(
        "{}\n{}",
        json!({ "cmd": "create", "session": "s", "cli": "sh", "env": { "PS1": "$ " } }),
        json!({ "cmd": "send", "session": "s", "content": HELD })
    ));
    client.wait_for_text("a");
    client.ask("create", shell("idle"), "ready");
    assert_eq!(
        client.expect("reaped"),
        json!({ "session": "idle", "event": "reaped", "resume_session_id": null, "seq": 4 })
    );
    bridge.open_gate();
    assert_eq!(client.expect("complete")["content"], "a\nb");
    client.expect("reaped");
    assert_eq!(client.ask("list", json!({}), "sessions")["sessions"], json!([]));
    assert!(bridge.setup.pane_dirs().is_empty());
}

#[test]
fn a_long_lived_terminals_journal_stays_small() {
    let Some((mut bridge, mut client)) = start_shell("") else { return };
    for _ in 0..4 {
        client.turn("seq 20000");
    }
    eventually("it has started anew", || client.turn("echo x") == "x" && journal(&bridge).len() < 300_000);
    client.send(HELD);
    client.wait_for_text("a");
    bridge.restart();
    bridge.open_gate();
    assert_eq!(bridge.connect().expect("complete")["content"], "a\nb");
}

//! What each release stored, and what its workers say, is understood for ever.
//!
//! `tests/fixtures/formats` has a directory for each pair of versions. None is ever edited. After a new migration
//! or link version, `WRITE_FORMATS=1 scripts/test formats::` adds the next.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::support::{Bridge, Setup};

const KEEP_ALL: &str = "[runs]\nreplay_retention_ms = 999999999999999\n[sessions]\nretention_ms = 0\n\
                        [terminal]\nidle_ms = 1000\nevent_retention_ms = 999999999999999";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats")
}

#[test]
fn every_released_database_opens_and_every_released_worker_is_spoken_to() {
    let current = fixtures().join(current_versions());
    if !current.exists() && std::env::var_os("WRITE_FORMATS").is_some() {
        write(&current);
    }
    assert!(current.exists(), "{} is missing; see the top of this file", current.display());
    fs::read_dir(fixtures()).unwrap().for_each(|release| check(&release.unwrap().path()));
}

fn current_versions() -> String {
    let bridge = Bridge::start("");
    bridge.chat("echo", "hi").send().answer();
    let schema: u32 = bridge.setup.database().query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap();
    let spool = bridge.setup.read(bridge.setup.worker_dirs()[0].join("spool"));
    let began: Value = serde_json::from_str(spool.lines().next().unwrap()).unwrap();
    format!("schema-{schema}-link-{}", began["began"]["version"])
}

fn check(release: &Path) {
    let read = |name| fs::read_to_string(release.join(name)).unwrap();
    // A worker from before the jail gets no further turn that needs one.
    let setup = Setup::new(KEEP_ALL).env("BRIDGE_JAIL_MODE", "off");
    fs::create_dir_all(setup.state("")).unwrap();
    fs::write(setup.state("bridge.sqlite"), fs::read(release.join("bridge.sqlite")).unwrap()).unwrap();
    let worker = worker_dir(&setup);
    fs::create_dir_all(&worker).unwrap();
    let listener = UnixListener::bind(worker.join("socket")).unwrap();
    let bridge = setup.start();

    let mut link = BufReader::new(listener.accept().unwrap().0);
    for line in read("link.jsonl").lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        if let Some(said) = line.get("worker") {
            writeln!(link.get_mut(), "{said}").unwrap();
        } else {
            let heard = link.by_ref().lines().next().unwrap().unwrap();
            assert_covers(&serde_json::from_str(&heard).unwrap(), &line["daemon"], false, "a command");
        }
    }
    assert_eq!([bridge.result("held").answer(), bridge.result("queued").answer()], ["a \n\nb ", "next "]);
    assert!(bridge.prompts().is_empty());

    let stored: Value = serde_json::from_str(&read("replies.json")).unwrap();
    assert_covers(&replies(&bridge, stored["response"]["id"].as_str().unwrap()), &stored, true, "a reply");
    assert!(bridge.chat("sh", "say more").session("kept").send().resumed());
    // Up to schema 9 nothing says what a session holds besides its messages, so its text is not enough to continue it.
    let is_known = !["schema-7-link-1", "schema-9-link-1"].iter().any(|name| release.ends_with(name));
    let resent = bridge.chat("sh", "").with("messages", resent_chat()).send();
    assert_eq!((resent.answer(), resent.resumed()), ("more ", is_known));
}

/// A later version may add fields.
fn assert_covers(new: &Value, old: &Value, has_same_values: bool, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().for_each(|(key, old)| {
            let path = format!("{path}.{key}");
            assert_covers(
                new.get(key).unwrap_or_else(|| panic!("{path} is gone")),
                old,
                has_same_values,
                &path,
            );
        }),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_covers(new, old, has_same_values, path));
        }
        (Value::String(_), Value::String(_)) if !has_same_values => {}
        _ => assert_eq!(new, old, "{path}"),
    }
}

fn replies(bridge: &Bridge, response: &str) -> Value {
    let run = |id: &str| {
        let frames = bridge.call("GET", &format!("/v1/runs/{id}/events")).stream().rest();
        let frames = Vec::from_iter(frames.into_iter().map(|frame| frame.data));
        json!([bridge.get(&format!("/v1/runs/{id}")).body["requestDigest"], frames, bridge.result(id).body])
    };
    let sessions = bridge.get("/v1/sessions").body["data"].as_array().unwrap().clone();
    let mut client = bridge.connect();
    client.tell("replay", json!({ "after": 0 }));
    let count = client.find(|event| event["event"] == "replay")["count"].as_u64().unwrap();
    json!({
        "runs": (["done", "failed", "cancelled"].map(run)),
        "session": sessions.into_iter().find(|session| session.to_string().contains("kept")).unwrap(),
        "response": bridge.get(&format!("/v1/responses/{response}")).body,
        "terminal_events": Vec::from_iter((0..count).map(|_| client.next())),
    })
}

fn resent_chat() -> Value {
    let said = [("user", "say hi"), ("assistant", "hi "), ("user", "say more")];
    said.map(|(role, content)| json!({ "role": role, "content": content })).into()
}

fn worker_dir(setup: &Setup) -> PathBuf {
    let name = setup
        .database()
        .query_row("SELECT worker FROM runs WHERE id = 'held'", [], |row| row.get::<_, String>(0));
    setup.state("workers").join(name.unwrap())
}

fn write(release: &Path) {
    let mut bridge = Setup::new(KEEP_ALL).env("BRIDGE_JAIL_MODE", "off").with_tmux().unwrap().start();
    let kept =
        bridge.chat("sh", "say é; used read; say done").instructed("be brief").session("kept").run("done");
    kept.with("agent_profile", json!({ "name": "profile" })).send().answer();
    bridge.chat("sh", "say part; exit 3").run("failed").send();
    bridge.chat("sh", "say part; hold").run("cancelled").stream().events(1);
    bridge.cancel("cancelled");
    bridge.chat("sh", "say hi").send().answer();
    let response =
        bridge.call("POST", "/v1/responses").with("model", "sh").with("input", "say stored").send();
    let mut client = bridge.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    client.turn("echo typed");
    client.expect("reaped");
    bridge.chat("sh", "say a; hold; used read; say b").session("live").run("held").stream().events(1);
    bridge.chat("sh", "say next").session("live").run("queued").stream();
    let replies = replies(&bridge, response.body["id"].as_str().unwrap());
    bridge.crash();

    fs::create_dir_all(release).unwrap();
    fs::write(release.join("replies.json"), format!("{replies:#}\n")).unwrap();
    bridge.setup.database().execute("UPDATE runs SET cwd = '/workspace' WHERE cwd NOT NULL", []).unwrap();
    bridge.setup.database().execute("VACUUM INTO ?", [release.join("bridge.sqlite").to_str()]).unwrap();
    let socket = worker_dir(&bridge.setup).join("socket");
    let worker = UnixStream::connect(&socket).unwrap();
    fs::remove_file(&socket).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    bridge.restart();
    let (daemon, (log, logged)) = (listener.accept().unwrap().0, mpsc::channel());
    for (speaker, from, to) in [("daemon", &daemon, &worker), ("worker", &worker, &daemon)] {
        let (from, mut to, log) = (from.try_clone().unwrap(), to.try_clone().unwrap(), log.clone());
        std::thread::spawn(move || {
            for line in BufReader::new(from).lines().map_while(Result::ok) {
                let _ =
                    log.send(json!({ speaker: without_this_machine(serde_json::from_str(&line).unwrap()) }));
                let _ = writeln!(to, "{line}");
            }
        });
    }
    bridge.open_gate();
    bridge.result("queued").answer();
    fs::write(
        release.join("link.jsonl"),
        String::from_iter(logged.try_iter().map(|line| format!("{line}\n"))),
    )
    .unwrap();
}

fn without_this_machine(mut line: Value) -> Value {
    for (path, value) in [
        ("/pid", json!(0)),
        ("/start/job/launch/command/0", json!("/usr/bin/agent")),
        ("/start/job/launch/cwd", json!("/workspace")),
        ("/start/job/launch/env", json!({ "HOME": "/home/me" })),
        ("/start/job/login_fix", json!("log in")),
    ] {
        line.pointer_mut(path).into_iter().for_each(|found| *found = value.clone());
    }
    line
}

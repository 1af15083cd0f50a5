//! What survives a restart, a kill, an upgrade and a reboot.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use serde_json::json;

use super::{CLAUDE_ALONE, install, install_echo, property};
use crate::support::{Guest, HELD_TEXT, eventually, text_of};

#[test]
fn turns_of_both_kinds_survive_a_restart_a_kill_and_an_upgrade() {
    let Some((guest, model)) = install("--run-as me", CLAUDE_ALONE, "") else { return };
    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "claude" }), "ready");
    client.turn("hi");
    for (run, disturbance) in [
        ("restart", "systemctl restart cli-bridge"),
        ("kill", "systemctl kill -s KILL cli-bridge"),
        ("upgrade", "/opt/cli-bridge install"),
    ] {
        let (daemon, calls) = (property(&guest, "cli-bridge", "MainPID"), model.requests().len());
        let mut frames = guest.chat("claude", "@@hold").run(run).stream().events(2);
        client.tell("send", json!({ "content": "@@hold", "id": run }));
        client.find(|event| event["event"] == "replace" && event["id"] == run);
        guest.run(disturbance);
        eventually("it is another daemon", || {
            ![&daemon, "0"].contains(&property(&guest, "cli-bridge", "MainPID").as_str())
        });
        client = guest.connect();
        model.release();
        model.release();
        frames.extend(guest.chat("claude", "@@hold").run(run).after(2).stream().rest());
        let complete = client.find(|event| event["event"] == "complete" && event["id"] == run);
        assert_eq!(
            [text_of(&frames).as_str(), complete["content"].as_str().unwrap()],
            [HELD_TEXT; 2],
            "{run}"
        );
        assert_eq!(model.requests().len(), calls + 2, "{run}");
    }
    assert_eq!(property(&guest, "cli-bridge", "User"), "me");
    assert!(guest.run("ls -l /proc/[0-9]*/exe 2>/dev/null; true").contains("cli-bridge (deleted)"));
    assert_eq!(client.turn("@@say **still exact**"), "**still exact**");
}

#[test]
fn no_request_fails_across_ten_restarts() {
    let Some(guest) = install_echo("") else { return };
    let is_over = AtomicBool::new(false);
    let repeat = |request: fn(&Guest)| {
        std::iter::repeat_with(|| request(&guest)).take_while(|()| !is_over.load(Ordering::Relaxed)).count()
    };
    thread::scope(|scope| {
        let chats =
            scope.spawn(|| repeat(|guest| assert_eq!(guest.chat("echo", "hi").send().answer(), "hi")));
        let pings = scope.spawn(|| repeat(|guest| drop(guest.connect().ask("ping", json!({}), "pong"))));
        let restarted = guest.attempt("for _ in $(seq 10); do systemctl restart cli-bridge || exit; done");
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(restarted.as_deref(), Ok(""));
        assert!(chats.join().unwrap() > 0 && pings.join().unwrap() > 0);
    });
}

#[test]
fn a_killed_worker_takes_only_its_own_run_and_a_reboot_interrupts_the_rest() {
    let Some((mut guest, _model)) = install("", CLAUDE_ALONE, "") else { return };
    guest.chat("claude", "MARK-one").session("s").send().answer();
    guest.chat("claude", "@@hold").session("s").run("r").stream().events(1);
    guest.chat("claude", "@@hold").run("victim").stream().events(1);
    let unit =
        || guest.run("journalctl RUN_ID=victim -o cat --output-fields=_SYSTEMD_UNIT | grep worker@ || true");
    eventually("its unit is known", || !unit().is_empty());
    // As the kernel does when memory runs out.
    guest.run(&format!("kill -KILL {}", property(&guest, &unit(), "MainPID")));
    guest.result("victim").error(502, "run_interrupted");
    assert_eq!(guest.call("GET", "/v1/runs/r").send().body["status"], "running");

    guest.reboot();
    // What sockets.target would start.
    guest.run("systemctl start $(ls /etc/systemd/system/sockets.target.wants | grep cli-bridge)");
    let interrupted = guest.result("r");
    interrupted.error(502, "run_interrupted");
    assert!(interrupted.text.contains("- w0"));
    let next = guest.chat("claude", "@@recall").session("s").send();
    assert_eq!((next.answer(), next.header("X-Session-Resumed")), ("recall: MARK-one", "true"));
}

#[test]
fn the_watchdog_ends_a_daemon_whose_store_is_stuck_but_not_one_whose_file_is_gone() {
    let shorten = "mkdir -p /etc/systemd/system/cli-bridge.service.d; printf '[Service]\\nWatchdogSec=4s\\nRestart=no' >/etc/systemd/system/cli-bridge.service.d/test.conf";
    let Some(guest) = install_echo(shorten) else { return };
    let last_ping = || property(&guest, "cli-bridge", "WatchdogTimestampMonotonic");
    // A restart would put an empty database in the place of a missing one, so the pings go on.
    let database = guest.on_disk("var/lib/cli-bridge/bridge.sqlite");
    fs::rename(&database, database.with_extension("moved")).unwrap();
    for _ in 0..2 {
        let before = last_ping();
        eventually("it has pinged", || last_ping() != before);
        assert_eq!(property(&guest, "cli-bridge", "ActiveState"), "active");
    }
    fs::rename(database.with_extension("moved"), &database).unwrap();

    let lock = rusqlite::Connection::open(database).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    eventually("the watchdog has fired", || property(&guest, "cli-bridge", "Result") == "watchdog");
}

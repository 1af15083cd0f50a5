//! What survives the daemon.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Bridge, Setup, eventually, is_alive, signal, text_of, too_long_to_send_at_once};

const HELD: &str = "say a b; hold; say c d";

#[test]
fn a_turn_goes_on_through_a_crash() {
    let mut bridge = Bridge::start("");
    let before = bridge.chat("sh", HELD).run("r").stream().events(2);
    bridge.restart();
    assert!(bridge.banner().contains("taking up 1 run\n"));
    let rest = bridge.chat("sh", HELD).run("r").after(2).stream();
    bridge.open_gate();
    assert_eq!(text_of(&rest.rest()), "c d ");
    assert_eq!(bridge.call("GET", "/v1/runs/r/events").stream().events(2), before);
    assert_eq!(bridge.prompts(), [HELD]);
}

#[test]
fn nothing_is_lost_or_doubled_through_many_crashes() {
    let mut bridge = Bridge::start("[runs]\nmax_replay_deltas = 100000");
    let text = String::from_iter((0..30_000).map(|n| format!("{n} ")));
    let mut frames = Vec::new();
    for count in [1, 10, 100, 1000, 3000, 10_000, usize::MAX] {
        frames.extend(
            bridge.chat("echo/fast", &text).run("r").after(frames.len() as u64).stream().events(count),
        );
        bridge.restart();
    }
    assert!(frames.iter().map(|frame| frame.id.unwrap()).eq(1..=30_001));
    assert_eq!(text_of(&frames), text);
}

#[test]
fn a_turn_that_ends_with_no_daemon_is_read_after_its_worker_has_left() {
    let mut bridge = Bridge::start("[workers]\norphan_ms = 0");
    bridge.chat("sh", HELD).run("r").session("s").stream().events(1);
    bridge.crash();
    bridge.open_gate();
    eventually("the worker has left", || bridge.setup.processes().is_empty());
    bridge.restart();
    assert_eq!(bridge.result("r").answer(), "a b c d ");
    assert_eq!(bridge.chat("sh", "say e").session("s").send().header("X-Session-Resumed"), "true");
    assert_eq!(bridge.prompts(), [HELD, "say e"]);
}

#[test]
fn a_deadline_holds_with_no_daemon() {
    let mut bridge = Bridge::start("timeout_ms = 3000\n[workers]\norphan_ms = 0");
    bridge.chat("sh", HELD).run("r").stream();
    bridge.crash();
    eventually("the worker has left", || bridge.setup.processes().is_empty());
    bridge.restart();
    bridge.result("r").error(504, "timeout");
}

#[test]
fn a_run_whose_worker_is_gone_ends_as_interrupted_at_any_cursor() {
    let mut bridge = Bridge::start("");
    bridge.chat("sh", HELD).run("r").stream().events(2);
    bridge.power_off();
    bridge.restart();

    let result = bridge.result("r");
    result.error(502, "run_interrupted");
    assert_eq!(
        (result.header("X-Run-Status"), &result.body["error"]["partial_content"]),
        ("error", &json!("a b "))
    );
    for cursor in 0..=4 {
        let frames = bridge.chat("sh", HELD).run("r").after(cursor).stream().all_frames();
        assert_eq!(frames.last().unwrap().data["error"]["code"], "run_interrupted");
    }
    let whole = bridge.chat("sh", HELD).run("r").send();
    whole.error(502, "run_interrupted");
    assert_eq!(whole.body["error"]["partial_content"], "a b ");
    assert_eq!(bridge.prompts(), [HELD]);
}

#[test]
fn a_killed_worker_takes_its_processes_with_it() {
    let bridge = Bridge::start("");
    let detached = bridge.chat("sh", "detach; hold").run("r").stream().pid();
    signal(bridge.setup.workers()[0], Signal::KILL);
    bridge.result("r").error(502, "run_interrupted");
    assert!(!is_alive(detached));
}

#[test]
fn a_turn_is_not_sent_until_its_claim_is_stored() {
    let mut bridge = Bridge::start("");
    let database = bridge.setup.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    let body = json!({ "model": "sh", "run_id": "r", "messages": [{ "role": "user", "content": "say a" }] })
        .to_string();
    let _client = bridge.begin_post("/v1/chat/completions", &body);
    eventually("its worker is up", || {
        bridge.setup.worker_dirs().iter().any(|dir| dir.join("socket").exists())
    });
    bridge.crash();
    drop(database);

    bridge.restart();
    assert_eq!(bridge.get("/v1/runs/r").status, 404);
    eventually("the unused worker is cleared away", || bridge.setup.worker_dirs().is_empty());
    assert!(bridge.prompts().is_empty());
}

#[test]
fn a_run_that_was_stored_but_never_sent_is_sent_once_to_its_worker() {
    let mut bridge = Bridge::start("");
    let agent = bridge.chat("sh", "say $ME").session("s").send().answer().to_owned();
    let worker = bridge.setup.workers()[0];
    signal(worker, Signal::STOP);
    let messages = too_long_to_send_at_once("say $ME");
    let call = bridge.chat("sh", "").with("messages", messages).session("s").run("r");
    let client = std::thread::spawn(|| call.send());
    eventually("it is stored", || bridge.get("/v1/runs/r").status == 200);
    bridge.restart();
    assert!(client.join().is_err());
    signal(worker, Signal::CONT);
    assert_eq!(bridge.result("r").answer(), agent);
    assert_eq!(bridge.prompts().len(), 2);
}

#[test]
fn turns_that_wait_behind_their_conversation_survive_in_order() {
    let mut bridge = Bridge::start("");
    for (run, code) in [("1", HELD), ("2", "say second"), ("3", "say third")] {
        bridge.chat("sh", code).session("s").run(run).stream();
    }
    bridge.restart();
    bridge.open_gate();
    assert_eq!(bridge.result("3").answer(), "third ");
    assert_eq!(bridge.prompts(), [HELD, "say second", "say third"]);
}

#[test]
fn a_cancel_that_the_worker_never_heard_is_carried_out_after_a_crash() {
    let mut bridge = Bridge::start("");
    let detached = bridge.chat("sh", "detach; hold").run("r").stream().pid();
    bridge.crash();
    let database = bridge.setup.database();
    database.execute("UPDATE runs SET cancel_requested_at = started_at", []).unwrap();
    bridge.restart();
    bridge.result("r").error(409, "run_cancelled");
    assert!(!is_alive(detached));
}

#[test]
fn a_signal_stops_the_daemon_and_not_its_runs() {
    let mut bridge = Bridge::start("cancel_on_disconnect = true");
    let mut stream = bridge.chat("sh", HELD).stream();
    stream.events(1);
    assert_eq!(bridge.stop(Signal::TERM), "stopped; 1 run will go on, to be read after the next start");
    bridge.open_gate();
    bridge.restart();
    assert_eq!(bridge.result(stream.headers["X-Run-Id"].to_str().unwrap()).answer(), "a b c d ");
    assert!(bridge.banner().contains("echo: ready"));
    assert_eq!(bridge.stop(Signal::INT), "stopped; no runs are under way");
}

#[test]
fn a_turn_and_its_live_cli_survive_an_upgrade() {
    let mut setup = Setup::new("");
    let (built, installed) = (setup.binary.clone(), setup.path("cli-bridge"));
    // Through `cp`: a file that this process had open for writing could be "busy" in another test's child.
    let install =
        || assert!(std::process::Command::new("cp").arg(&built).arg(&installed).status().unwrap().success());
    install();
    setup.binary = installed.clone();
    let mut bridge = setup.start();
    let agent = bridge.chat("sh", "say $ME; hold").session("s").run("r").stream().pid();

    std::fs::remove_file(&installed).unwrap();
    assert_eq!(bridge.chat("echo", "with no binary").send().answer(), "with no binary");
    install();
    bridge.restart();
    bridge.open_gate();
    bridge.result("r").answer();
    bridge.restart();
    assert_eq!(bridge.chat("sh", "say $ME").session("s").send().pid(), agent);
}

#[test]
fn an_sdks_own_retry_finds_the_run_that_it_was_cut_off_from() {
    let mut bridge = Bridge::start("");
    let attempt = |bridge: &Bridge, count: u8| {
        bridge.chat("sh", "say a; hold; say b").header("X-Stainless-Retry-Count", count)
    };
    attempt(&bridge, 0).stream().events(1);
    bridge.restart();
    let retry = attempt(&bridge, 1).stream();
    let run = retry.headers["X-Run-Id"].to_str().unwrap().to_owned();
    drop(retry);
    eventually("it has no reader", || bridge.get(&format!("/v1/runs/{run}")).body["state"] == "detached");
    bridge.open_gate();
    assert_eq!((attempt(&bridge, 2).send().answer(), bridge.prompts().len()), ("a b ", 1));
    assert_ne!(attempt(&bridge, 1).stream().headers["X-Run-Id"], run, "a run that was read is not reused");
}

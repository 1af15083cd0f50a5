//! A run's identity, replay and cancellation, under one daemon.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use serde_json::{Value, json};

use crate::support::{Bridge, eventually, text_of};

fn snapshot(bridge: &Bridge, run: &str) -> Value {
    bridge.get(&format!("/v1/runs/{run}")).body
}

#[test]
fn twenty_identical_requests_at_once_run_once() {
    let bridge = Bridge::start("[admission]\nmax_active = 1\nmax_queue = 0");
    thread::scope(|scope| {
        let calls = Vec::from_iter((0..20).map(|_| bridge.chat("sh", "hold; say $ME").run("r")));
        let replies = Vec::from_iter(calls.into_iter().map(|call| scope.spawn(|| call.send().text)));
        eventually("all are attached", || snapshot(&bridge, "r")["attachedReaders"] == 20);
        assert_eq!(bridge.setup.workers().len(), 1);
        bridge.open_gate();
        assert!(replies.into_iter().all(|reply| reply.join().unwrap() == bridge.result("r").text));
    });
    assert_eq!(bridge.prompts().len(), 1);
}

#[test]
fn a_run_id_belongs_to_one_request() {
    let bridge = Bridge::start("");
    let first = bridge.chat("sh", "say a").with("run_id", "r").send();
    assert_eq!(text_of(&bridge.chat("sh", "say a").run("r").stream().rest()), "a ");

    let other = bridge.chat("sh", "say b").run("r").send();
    other.error(409, "run_identity_conflict");
    assert_eq!(other.body["error"]["expected_request_digest"], first.header("X-Run-Request-Digest"));
    assert_ne!(other.body["error"]["received_request_digest"], first.header("X-Run-Request-Digest"));
    assert_eq!((other.header("X-Should-Retry"), bridge.prompts().len()), ("false", 1));
}

#[test]
fn a_replay_has_the_bytes_of_the_live_stream_from_any_cursor() {
    let bridge = Bridge::start("");
    let call = bridge.chat("sh", "say a b; used read; say c").run("r");
    let live = call.clone().stream().rest();
    assert_eq!(
        live[2].data["bridge"],
        json!({ "type": "tool_use", "id": "t", "name": "tool", "input": null })
    );
    assert_eq!((live.len(), text_of(&live).as_str()), (6, "a b \n\nc "));
    for cursor in 0..=live.len() {
        assert_eq!(call.clone().after(cursor as u64).stream().rest(), live[cursor..]);
        assert_eq!(
            bridge.call("GET", &format!("/v1/runs/r/events?after={cursor}")).stream().rest(),
            live[cursor..]
        );
    }
    let ahead = call.after(7).send();
    ahead.error(409, "invalid_replay_cursor");
    assert_eq!(ahead.body["error"]["last_event_id"], 6);
}

#[test]
fn a_cursor_on_an_unknown_run_starts_nothing() {
    let bridge = Bridge::start("");
    bridge.chat("sh", "say a").run("r").after(3).send().error(409, "invalid_replay_cursor");
    assert_eq!(bridge.chat("sh", "say b").run("r").send().answer(), "b ");
    assert_eq!(bridge.prompts(), ["say b"]);
}

#[test]
fn no_reader_sees_an_event_before_it_is_committed() {
    let bridge = Bridge::start("[http]\nheartbeat_ms = 20");
    let mut stream = bridge.chat("sh", "say a; hold; say secret; hold").stream();
    stream.events(1);
    let database = bridge.setup.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    bridge.open_gate();
    // Each round of this takes a heartbeat, which an uncommitted event would have come before.
    let spool = bridge.setup.worker_dirs()[0].join("spool");
    let mut beats_since_spooled = 0;
    while beats_since_spooled < 20 {
        assert_eq!(stream.frame().unwrap().id, None);
        beats_since_spooled += usize::from(bridge.setup.read(&spool).contains("secret"));
    }
    database.execute_batch("ROLLBACK").unwrap();
    assert_eq!(text_of(&stream.events(1)), "secret ");
}

#[test]
fn the_replay_bound_never_shortens_an_answer() {
    let bridge = Bridge::start("[runs]\nmax_replay_deltas = 10");
    let text = String::from_iter((0..20_000).map(|n| format!("{n} ")));
    let call = bridge.chat("echo/fast", &text).run("r");
    // Read only after the end, so its events are kept for it far outside the bound.
    let slow_reader = call.clone().stream();
    assert_eq!(bridge.result("r").answer(), text);
    assert_eq!(text_of(&slow_reader.rest()), text);
    assert_eq!(bridge.chat("echo/fast", &text).send().answer(), text);

    let gone = call.clone().after(19_990).send();
    gone.error(410, "expired_replay_cursor");
    assert_eq!(gone.body["error"]["first_available_event_id"], 19_992);
    assert_eq!(call.after(19_991).stream().rest().len(), 10);
}

#[test]
fn a_stalled_reader_is_dropped_and_slows_nobody() {
    let bridge = Bridge::start("[http]\nstalled_client_ms = 1000\n[runs]\nmax_replay_deltas = 10");
    drop(bridge.chat("sh", "say a; hold; say $(seq 100000); hold").run("r").stream());
    eventually("it is detached", || snapshot(&bridge, "r")["state"] == "detached");
    let mut stalled = TcpStream::connect(&bridge.url["http://".len()..]).unwrap();
    stalled.write_all(b"GET /v1/runs/r/events HTTP/1.1\r\n\r\n").unwrap();
    eventually("it is attached", || snapshot(&bridge, "r")["attachedReaders"] == 1);
    bridge.open_gate();
    eventually("the run has gone on without it", || {
        let run = snapshot(&bridge, "r");
        run["attachedReaders"] == 0 && run["lastSeq"] == 100_001
    });
}

#[test]
fn output_expires_and_is_swept_while_the_id_stays_bound() {
    let bridge = Bridge::start("resume_by_history = false\n[runs]\nreplay_retention_ms = 0");
    let call = bridge.chat("sh", "touch file; say a").run("r");
    assert_eq!(call.clone().send().answer(), "a ");
    call.clone().send().error(410, "expired_replay_cursor");
    call.after(0).send().error(410, "expired_replay_cursor");
    assert_eq!((&snapshot(&bridge, "r")["replay"]["expired"], bridge.prompts().len()), (&json!(true), 1));

    let database = bridge.setup.database();
    eventually("it is all swept", || {
        let rows: u32 = database.query_row("SELECT count(*) FROM events", [], |row| row.get(0)).unwrap();
        let workspaces = std::fs::read_dir(bridge.setup.state("workspaces")).unwrap().count();
        (rows, workspaces, bridge.setup.worker_dirs().len()) == (0, 0, 0)
    });
}

#[test]
fn an_expired_id_is_free_again() {
    let bridge = Bridge::start("[runs]\nreplay_retention_ms = 0\nidentity_retention_ms = 0");
    bridge.chat("sh", "say a").run("r").send().answer();
    assert_eq!(bridge.get("/v1/runs/r").status, 404);
    assert_eq!(bridge.chat("sh", "say b").run("r").send().answer(), "b ");
}

#[test]
fn a_run_goes_through_the_four_states() {
    let bridge = Bridge::start("");
    let mut stream = bridge.chat("sh", "say a; hold").run("r").stream();
    stream.events(1);
    let running = bridge.get("/v1/runs/r?wait_ms=10");
    assert_eq!((running.header("X-Run-State"), running.header("X-Last-Event-Id")), ("running", "1"));
    assert_eq!(bridge.get("/v1/runs/r/result").status, 202);
    drop(stream);
    eventually("it is detached", || snapshot(&bridge, "r")["state"] == "detached");

    // A stopped worker cannot act on the cancel, so the state lasts.
    let worker = bridge.setup.workers()[0];
    crate::support::signal(worker, rustix::process::Signal::STOP);
    let asked = bridge.call("POST", "/v1/runs/r/cancel").send();
    assert_eq!(
        (asked.status, asked.header("Retry-After"), asked.header("X-Run-State")),
        (202, "1", "cancelling")
    );
    let flags = |body: &Value| ["cancelled", "cancel_requested", "terminal"].map(|flag| body[flag] == true);
    assert_eq!(flags(&asked.body), [false, true, false]);
    crate::support::signal(worker, rustix::process::Signal::CONT);
    assert_eq!(flags(&bridge.cancel("r").body), [true, false, true]);

    let result = bridge.result("r");
    result.error(409, "run_cancelled");
    assert_eq!(
        (result.header("X-Run-State"), &result.body["error"]["partial_content"]),
        ("terminal", &json!("a "))
    );

    bridge.chat("echo", "hi").run("done").send().answer();
    assert_eq!(flags(&bridge.cancel("done").body), [false, false, true]);
    for wait in ["30001", "-1", "1.5", "soon"] {
        bridge.get(&format!("/v1/runs/r?wait_ms={wait}")).error(400, "invalid_request_error");
    }
}

#[test]
fn cancel_on_disconnect_spares_a_run_that_the_caller_named() {
    let bridge = Bridge::start("cancel_on_disconnect = true");
    drop(bridge.chat("sh", "say a; hold; say b").run("named").stream());
    eventually("it is detached", || snapshot(&bridge, "named")["state"] == "detached");
    bridge.open_gate();
    assert_eq!(bridge.result("named").answer(), "a b ");

    let id = bridge.chat("sh", "say a; hold").stream().headers["X-Run-Id"].to_str().unwrap().to_owned();
    bridge.result(&id).error(409, "run_cancelled");
}

#[test]
fn runs_are_listed_newest_first_filtered_and_paged() {
    let bridge = Bridge::start("");
    bridge.chat("echo", "hi").run("a").session("s").send();
    bridge.chat("sh", "exit 1").run("b").send();
    bridge.chat("echo", "hi").run("c").send();
    let _held = bridge.chat("sh", "say a; hold").run("d").session("s").stream();
    let page = |query: &str| {
        let page = bridge.get(&format!("/v1/runs?{query}")).body;
        let ids = page["data"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap());
        ids.chain((page["has_more"] == true).then_some("+")).collect::<String>()
    };
    let queries =
        ["", "limit=2", "limit=2&after=c", "status=running", "status=error", "harness=echo", "session_id=s"];
    assert_eq!(queries.map(page), ["dcba", "dc+", "ba", "d", "b", "ca", "da"]);
}

#[test]
fn a_request_can_shorten_its_deadline() {
    let execution = json!({ "timeoutMs": 1 });
    Bridge::start("").chat("sh", "hold").with("execution", execution).send().error(504, "timeout");
}

#[test]
fn deleting_a_session_removes_its_scratch_directory() {
    let bridge = Bridge::start("");
    let scratch = std::path::PathBuf::from(bridge.chat("sh", "say $PWD").session("s").send().answer().trim());
    assert!(scratch.exists());
    assert_eq!(bridge.call("DELETE", "/v1/sessions/s").send().status, 200);
    assert!(!scratch.exists());
}

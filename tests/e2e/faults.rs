//! When the machine, a CLI or a client misbehaves: a clear error, nothing lost, and recovery with no restart.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::json;

use crate::support::{Bridge, PATIENCE, Setup, Stream, eventually, installed, is_alive, text_of};

const HELD: &str = "say a; hold; say $(seq 3000)";

/// A run that has ended, and one that is under way.
fn begin_work(bridge: &Bridge) -> Stream {
    bridge.chat("sh", "say old").run("old").send().answer();
    let mut stream = bridge.chat("sh", HELD).run("held").stream();
    stream.events(1);
    stream
}

/// Call once the gate has been opened, and the fault is gone.
fn assert_nothing_was_lost(bridge: &Bridge) {
    assert_eq!(bridge.result("old").answer(), "old ");
    assert_eq!(bridge.result("held").answer(), format!("a {}", rest_of_held()));
    assert_eq!(bridge.chat("sh", "say new").run("refused").send().answer(), "new ");
    assert_eq!(bridge.prompts(), ["say old", HELD, "say new"]);
    eventually("it is healthy", || bridge.get("/health").status == 200);
}

fn rest_of_held() -> String {
    (1..=3000).map(|number| format!("{number} ")).collect()
}

fn connect(bridge: &Bridge) -> TcpStream {
    let stream = TcpStream::connect(&bridge.url["http://".len()..]).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn post(stream: &mut TcpStream, length: usize, body: &str) {
    let head = "POST /v1/chat/completions HTTP/1.1\r\nContent-Type: application/json\r\nConnection: close";
    write!(stream, "{head}\r\nContent-Length: {length}\r\n\r\n{body}").unwrap();
}

#[test]
fn a_full_disk() {
    let Some(_in_a_namespace) = installed("") else { return };
    let mut setup = Setup::new("[workers]\norphan_ms = 0");
    let small_disk = r#"mkdir -p ~/.local; mount -t tmpfs -o size=16m tmpfs ~/.local; exec "$0" "$@""#;
    setup.wrapper = ["/usr/bin/unshare", "--mount", "/bin/sh", "-ec", small_disk].to_vec().leak();
    let bridge = setup.start();
    let stream = begin_work(&bridge);
    let ballast = PathBuf::from(format!(
        "/proc/{}/root{}",
        bridge.pid(),
        bridge.setup.path(".local/ballast").display()
    ));
    let mut file = File::create(&ballast).unwrap();
    assert_eq!(io::copy(&mut io::repeat(0), &mut file).unwrap_err().kind(), io::ErrorKind::StorageFull);

    // Larger than any room that the database may have left in its files.
    let too_large = || bridge.chat("sh", &"x".repeat(8 << 20)).run("refused");
    let refused = too_large().send();
    assert!(refused.error(500, "server_error").contains("disk is full"));
    eventually("it is unhealthy", || {
        // The failed write may have given some back.
        io::copy(&mut io::repeat(0), &mut file).unwrap_err();
        bridge.get("/health").body["store"].as_str().is_some_and(|why| why.contains("disk is full")) || {
            too_large().send().error(500, "server_error");
            false
        }
    });
    bridge.open_gate();
    assert_eq!(bridge.result("old").answer(), "old ");
    assert_eq!(bridge.get("/v1/runs/held?wait_ms=500").body["status"], "running");

    file.set_len(0).unwrap();
    assert_eq!(text_of(&stream.rest()), rest_of_held());
    assert_nothing_was_lost(&bridge);
}

#[test]
fn a_database_that_takes_no_writes() {
    let bridge = Bridge::start("");
    let stream = begin_work(&bridge);
    let database = bridge.setup.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    bridge.open_gate();
    assert!(bridge.chat("sh", "say no").run("refused").send().error(500, "server_error").contains("locked"));
    assert_eq!(bridge.result("old").answer(), "old ");
    let health = bridge.get("/health");
    assert_eq!(
        (health.status, &health.body["store"]),
        (503, &json!("the database failed: database is locked"))
    );
    drop(database);
    assert_eq!(text_of(&stream.rest()), rest_of_held());
    assert_nothing_was_lost(&bridge);
}

#[test]
fn health_recovers_with_no_request_to_try_the_database() {
    let bridge = Setup::new("").with_own_port().start();
    let database = bridge.setup.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    bridge.chat("sh", "say no").send().error(500, "server_error");
    let status = bridge.setup.command().arg("status").output().unwrap();
    assert!(
        !status.status.success() && String::from_utf8_lossy(&status.stderr).contains("database is locked")
    );
    drop(database);
    eventually("it is healthy", || bridge.get("/health").status == 200);
}

#[test]
fn a_damaged_or_read_only_database_is_refused_as_it_is() {
    let Some(_in_a_namespace) = installed("") else { return };
    let mut bridge = Bridge::start("");
    begin_work(&bridge);
    bridge.crash();
    bridge.open_gate();
    bridge.setup.database().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let path = bridge.setup.state("bridge.sqlite");
    let sound = fs::read(&path).unwrap();
    for spared in [0, 100, 8192] {
        let damaged = [&sound[..spared], &vec![0x55; sound.len() - spared]].concat();
        fs::write(&path, &damaged).unwrap();
        let refusal = bridge.setup.refusal();
        assert!(refusal.contains("is damaged") && refusal.contains("backup"), "{refusal}");
        assert!(fs::read(&path).unwrap() == damaged);
    }
    fs::write(&path, sound).unwrap();

    let read_only = r#"mount --bind -o ro ~/.local ~/.local; exec "$0" "$@""#;
    bridge.setup.wrapper = ["/usr/bin/unshare", "--mount", "/bin/sh", "-ec", read_only].to_vec().leak();
    let refusal = bridge.setup.refusal();
    assert!(refusal.contains("Read-only file system"), "{refusal}");
    bridge.setup.wrapper = &[];
    bridge.restart();
    assert_nothing_was_lost(&bridge);
}

/// Asserts that `/health`, `status` and `doctor` all give this reason.
fn assert_unhealthy(bridge: &Bridge, reason: &str) {
    let health = bridge.get("/health");
    assert!(health.status == 503 && health.body["store"].to_string().contains(reason), "{}", health.body);
    for command in ["status", "doctor"] {
        let output = bridge.setup.command().arg(command).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(1) && said.contains(reason), "{said}");
    }
}

/// Overwrites one page of the database's file.
fn damage_page(bridge: &Bridge, query: &str) {
    let database = bridge.setup.database();
    database.busy_timeout(PATIENCE).unwrap();
    let is_busy = || database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    eventually("all is in the file", || !is_busy().unwrap());
    let page: u64 = database.query_row(query, [], |row| row.get(0)).unwrap();
    drop(database);
    let file = File::options().write(true).open(bridge.setup.state("bridge.sqlite")).unwrap();
    file.write_all_at(&[0x55; 4096], (page - 1) * 4096).unwrap();
}

#[test]
fn a_run_whose_events_cannot_be_stored_ends_and_its_agent_is_stopped() {
    let bridge = Setup::new("").with_own_port().start();
    let mut stream = bridge.chat("sh", "detach; hold; say more; hold").run("r").stream();
    let detached = stream.pid();
    damage_page(&bridge, "SELECT rootpage FROM sqlite_schema WHERE name = 'events'");
    assert_unhealthy(&bridge, "is damaged");
    bridge.open_gate();
    assert!(stream.rest().iter().any(|frame| frame.data.to_string().contains("is damaged")));
    assert!(!is_alive(detached));
    assert!(bridge.result("r").error(500, "server_error").contains("is damaged"));
    assert!(bridge.chat("sh", "say no").send().error(500, "server_error").contains("is damaged"));
    assert_eq!(bridge.prompts().len(), 1);
}

#[test]
fn runs_end_even_if_no_end_or_cancel_can_be_stored() {
    let bridge = Setup::new("").with_own_port().start();
    let detached = bridge.chat("sh", "detach; hold").session("s").run("held").stream().pid();
    bridge.chat("sh", "say b").session("s").run("queued").stream();
    let refusal = "CREATE TRIGGER broken BEFORE UPDATE ON runs BEGIN SELECT RAISE(ABORT, 'no more'); END";
    bridge.setup.database().execute_batch(refusal).unwrap();
    assert_eq!(bridge.cancel("held").body["terminal"], true);
    for id in ["held", "queued"] {
        assert!(bridge.result(id).error(500, "server_error").contains("no more"));
    }
    assert_eq!(bridge.get("/v1/runs").body["data"][0]["status"], "error");
    assert_unhealthy(&bridge, "no more");
    assert_eq!(bridge.prompts().len(), 1);
    assert!(!is_alive(detached));
}

#[test]
fn a_write_that_fails_for_good_costs_its_run_and_holds_up_no_other() {
    let bridge = Setup::new("").with_own_port().start();
    let refusal = "CREATE TRIGGER broken BEFORE INSERT ON events WHEN NEW.events LIKE '%poison%'
                   BEGIN SELECT RAISE(ABORT, 'not that'); END";
    bridge.setup.database().execute_batch(refusal).unwrap();
    assert!(
        bridge.chat("sh", "say poison").session("s").send().error(500, "server_error").contains("not that")
    );
    assert_unhealthy(&bridge, "not that");
    assert_eq!(bridge.chat("sh", "say well").session("s").send().answer(), "well ");
    assert_eq!(bridge.get("/health").status, 200);
}

#[test]
fn damage_that_no_request_has_met_is_reported_too() {
    let bridge = Setup::new("").with_own_port().start();
    damage_page(&bridge, "SELECT rootpage FROM sqlite_schema WHERE name = 'session_links_by_session'");
    assert!(!bridge.setup.command().arg("doctor").output().unwrap().status.success());
    assert_unhealthy(&bridge, "is damaged");

    let bridge = Setup::new("").with_own_port().start();
    let mut stream = bridge.chat("sh", "say a; hold; say b").stream();
    stream.events(1);
    fs::remove_file(bridge.setup.state("bridge.sqlite")).unwrap();
    assert_unhealthy(&bridge, "deleted or replaced");
    bridge.open_gate();
    assert!(
        stream.rest().last().unwrap().data["error"]["message"].to_string().contains("deleted or replaced")
    );
}

#[test]
fn a_database_that_was_just_deleted_or_replaced_takes_no_work() {
    let bridge = Bridge::start("");
    bridge.chat("sh", "say before").send().answer();
    fs::remove_file(bridge.setup.state("bridge.sqlite")).unwrap();
    assert!(bridge.chat("sh", "say after").send().error(500, "server_error").contains("deleted or replaced"));
    assert_eq!(bridge.prompts(), ["say before"]);

    let bridge = Bridge::start("");
    let mut stream = bridge.chat("sh", "say a; hold; say b").stream();
    stream.events(1);
    let (database, copy) = (bridge.setup.state("bridge.sqlite"), bridge.setup.state("copy"));
    fs::copy(&database, &copy).unwrap();
    fs::rename(copy, database).unwrap();
    bridge.open_gate();
    assert!(
        stream.rest().last().unwrap().data["error"]["message"].to_string().contains("deleted or replaced")
    );
}

#[test]
fn a_terminals_client_is_told_of_events_that_cannot_be_stored() {
    let Some(bridge) = Setup::new("").with_tmux().map(Setup::start) else { return };
    let mut client = bridge.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    let refusal =
        "CREATE TRIGGER broken BEFORE INSERT ON terminal_events BEGIN SELECT RAISE(ABORT, 'no more'); END";
    bridge.setup.database().execute_batch(refusal).unwrap();
    client.tell("send", json!({ "content": "echo hi" }));
    assert!(client.find(|event| event["event"] == "error").to_string().contains("no more"));
}

#[test]
fn no_file_descriptors_left() {
    let bridge = Bridge::start("");
    let stream = begin_work(&bridge);
    let mut accepted = connect(&bridge);
    accepted.write_all(b"HEAD /v1/sessions HTTP/1.1\r\n\r\n").unwrap();
    BufReader::new(&accepted).lines().find(|line| line.as_ref().unwrap().is_empty()).unwrap().unwrap();
    let (daemon, usual) = (Pid::from_raw(bridge.pid().cast_signed()), getrlimit(Resource::Nofile));
    prlimit(daemon, Resource::Nofile, Rlimit { current: Some(3), ..usual }).unwrap();

    let body =
        json!({ "model": "sh", "run_id": "refused", "messages": [{ "role": "user", "content": "say no" }] });
    post(&mut accepted, body.to_string().len(), &body.to_string());
    let refusal = io::read_to_string(accepted).unwrap();
    assert!(refusal.starts_with("HTTP/1.1 500") && refusal.contains("Too many open files"), "{refusal}");
    let mut waiting = connect(&bridge);
    waiting.write_all(b"GET /v1/runs/old HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
    eventually("it says so", || bridge.setup.read("log").contains("cannot accept a connection: Too many"));
    bridge.open_gate();
    assert_eq!(text_of(&stream.rest()), rest_of_held());

    prlimit(daemon, Resource::Nofile, usual).unwrap();
    assert!(io::read_to_string(waiting).unwrap().starts_with("HTTP/1.1 200"));
    assert_nothing_was_lost(&bridge);
}

#[test]
fn a_clock_that_jumps() {
    let Some(setup) = Setup::new("").with_own_clock() else { return };
    let mut bridge = setup.env("FAKETIME_NO_CACHE", "1").start();
    bridge.chat("echo", "hi").session("s").send().answer();
    begin_work(&bridge);
    let hours_left = |bridge: &Bridge| {
        let now = humantime::parse_rfc3339(bridge.get("/health").body["ts"].as_str().unwrap()).unwrap();
        let now = now.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs_f64();
        let expiry = bridge.get("/v1/runs/old").body["identityExpiresAt"].as_f64().unwrap() / 1000.0;
        ((expiry - now) / 3600.0).round()
    };
    for days in [400, -400, 3000] {
        bridge.setup.set_clock(days);
        assert_eq!(bridge.chat("sh", "say old").run("old").send().answer(), "old ");
        assert!(bridge.chat("echo", "hi").session("s").send().resumed());
        assert_eq!(hours_left(&bridge), 30.0 * 24.0);
    }
    bridge.restart();
    bridge.open_gate();
    assert_nothing_was_lost(&bridge);
    assert!(bridge.chat("echo", "hi").session("s").send().resumed());
}

#[test]
fn a_cli_that_prints_a_huge_line_or_endless_noise() {
    let bridge = Bridge::start("");
    let huge = bridge.chat("sh", "head -c 100000000 /dev/zero; hold").session("s").send();
    assert!(huge.error(502, "output_too_large").contains("line of over 64 MiB"));
    for noise in ["yes", "yes >&2"] {
        let call = bridge.chat("sh", noise).session("s").with("execution", json!({ "timeoutMs": 500 }));
        call.send().error(504, "timeout");
    }
    assert_eq!(bridge.chat("sh", "say well").session("s").send().answer(), "well ");
}

#[test]
fn a_client_that_never_finishes_its_request() {
    let bridge = Bridge::start("[http]\nstalled_client_ms = 1000");
    let [mut silent, mut in_head, mut in_body] = [(); 3].map(|()| connect(&bridge));
    in_head.write_all(b"POST /v1/chat/completions HTTP/1.1\r\nContent-").unwrap();
    post(&mut in_body, 100, "{");
    let refusal = io::read_to_string(in_body).unwrap();
    assert!(refusal.starts_with("HTTP/1.1 408") && refusal.contains("stalled_client_ms"), "{refusal}");
    assert_eq!([silent.read(&mut [0]).unwrap(), in_head.read(&mut [0]).unwrap()], [0, 0]);
    assert_eq!(bridge.get("/v1/runs").body["data"], json!([]));
}

#[test]
fn a_client_that_sends_a_byte_now_and_then() {
    let bridge = Bridge::start("[http]\nstalled_client_ms = 500");
    let mut client = connect(&bridge);
    post(&mut client, 1 << 20, "{");
    client.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    let mut status = [0; 12];
    eventually("it is answered", || {
        // It may have closed by now, with its answer still to be read.
        let _ = client.write_all(b" ");
        client.read_exact(&mut status).is_ok()
    });
    assert_eq!(&status, b"HTTP/1.1 408");
}

//! What a caller with neither the bearer nor an allowed account gets. `systemd/callers.rs` has named accounts.

use std::io::{self, Write};
use std::net::TcpStream;
use std::thread;

use rustix::process::{Signal, Uid};
use serde_json::{Value, json};

use crate::support::{Bridge, Setup, eventually, signal, unavailable};

pub const STRANGER: u32 = 4321;
const GUEST: u32 = 4322;

/// Sends a request from a socket that belongs to `uid`.
fn begin(uid: u32, address: &str, line: &str, body: &str) -> Option<TcpStream> {
    let connect = || {
        rustix::thread::set_thread_uid(Uid::from_raw(uid)).ok()?;
        Some(TcpStream::connect(address.trim_start_matches("http://")).unwrap())
    };
    let stream = thread::scope(|scope| scope.spawn(connect).join().unwrap());
    let mut stream = stream.or_else(|| unavailable("only root can call as another account"))?;
    let head = format!("{line} HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json");
    stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
    Some(stream)
}

pub fn call(uid: u32, address: &str, line: &str) -> Option<(u16, Value)> {
    let reply = io::read_to_string(begin(uid, address, line, "")?).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    Some((head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default()))
}

/// With a Claude Code that logs its starts, and is broken until the file `mended` exists.
fn with_broken_cli(settings: &str) -> Setup {
    let setup = Setup::new(settings);
    let script =
        "#!/bin/sh\necho >>~/starts\n[ -e ~/mended ] && echo 0.0.1 && exit\necho \"no $HOME\" >&2; exit 1";
    setup.install("claude", script);
    let program = setup.path("claude");
    setup.env("CLAUDE_BIN", program).env("BRIDGE_BACKENDS", "claude,sh")
}

#[test]
fn another_account_is_refused_in_each_dialects_shape() {
    let bridge = Bridge::start("");
    for path in ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/backup", "/nowhere"] {
        let Some((status, body)) = call(STRANGER, &bridge.url, &format!("POST {path}")) else { return };
        assert_eq!((status, &body["error"]["type"]), (403, &json!("permission_error")), "{path}");
        assert!(body["error"]["message"].as_str().unwrap().contains(r#"add "4321" to http.allowed_users"#));
        assert_eq!(body["type"] == "error", path == "/v1/messages");
    }
    let status = |line| call(STRANGER, &bridge.url, line).unwrap().0;
    assert_eq!(["GET /health", "GET /ui", "GET /health?force=1"].map(status), [200, 200, 403]);
}

#[test]
fn the_account_is_found_on_every_kind_of_loopback_address() {
    for (bound, called) in [
        ("127.0.0.2", "127.0.0.2"),
        ("::1", "[::1]"),
        ("127.0.0.1", "[::ffff:127.0.0.1]"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ] {
        let setup = Setup::new("").env("BRIDGE_HOST", bound);
        let bridge = setup.env("BRIDGE_ALLOWED_USERS", format!("nobody-knows,{GUEST}")).start();
        let address = format!("{called}:{}", bridge.url.rsplit(':').next().unwrap());
        let Some((status, _)) = call(STRANGER, &address, "GET /v1/runs") else { return };
        assert_eq!((status, call(GUEST, &address, "GET /v1/runs").unwrap().0), (403, 200), "{address}");
    }
}

/// The kernel gives uid 0 for a socket that has been closed.
#[test]
fn a_caller_that_has_closed_its_socket_is_not_taken_for_root() {
    let bridge = Bridge::start("");
    let mut run = bridge.chat("sh", "say a; hold").run("r").stream();
    run.events(1);
    signal(bridge.pid(), Signal::STOP);
    // With more bytes behind the request, the server takes it up before it sees that the caller has gone.
    let Some(mut caller) = begin(STRANGER, &bridge.url, "POST /v1/runs/r/cancel", "") else { return };
    caller.write_all(b"GET").unwrap();
    let [from, to] = [caller.local_addr(), caller.peer_addr()].map(|address| address.unwrap().port());
    let row = format!(":{from:04X} 0100007F:{to:04X} 05");
    let is_in_fin_wait_2 = || std::fs::read_to_string("/proc/net/tcp").unwrap().contains(&row);
    drop(caller);
    eventually("only the kernel remembers its socket", is_in_fin_wait_2);
    signal(bridge.pid(), Signal::CONT);
    eventually("it has been answered", || !is_in_fin_wait_2());
    bridge.open_gate();
    drop(run);
    assert_eq!(bridge.result("r").answer(), "a ");
}

#[test]
fn a_bearer_admits_any_account_and_every_account_needs_it() {
    let bridge = Bridge::start("[http]\nbearer = 'sesame'\nallowed_users = ['4321']");
    let Some((status, _)) = call(STRANGER, &bridge.url, "GET /v1/runs") else { return };
    let with_bearer = call(GUEST, &bridge.url, "GET /v1/runs HTTP/1.1\r\nx-api-key: sesame\r\nX-Rest:");
    assert_eq!((status, with_bearer.unwrap().0), (401, 200));
}

#[test]
fn health_starts_nothing_for_a_stranger_and_tells_it_no_detail() {
    let bridge = with_broken_cli("[http]\nbearer = 'sesame'").start();
    let as_owner = |path| bridge.call("GET", path).header("Authorization", "Bearer sesame").send();
    let home = bridge.setup.path("").display().to_string();
    assert!(as_owner("/health?force=1").text.contains(home.trim_end_matches('/')));
    let starts = bridge.setup.read("starts");

    bridge.get("/health?force=1").error(401, "invalid_authentication_error");
    // A failed probe is stale within seconds, and then the next caller who may would repeat it.
    let time = |text: &Value| humantime::parse_rfc3339(text.as_str().unwrap()).unwrap();
    eventually("its verdict is stale", || {
        let health = bridge.get("/health").body;
        let claude = &health["backends"][0];
        assert_eq!((&claude["state"], claude.get("detail")), (&json!("error"), None));
        assert_eq!(bridge.setup.read("starts"), starts);
        time(&health["ts"]).duration_since(time(&claude["probed_at"])).unwrap().as_secs() >= 2
    });
}

#[test]
fn a_stranger_sees_a_failed_harness_change_without_anyone_asking_for_a_probe() {
    let bridge = with_broken_cli("[http]\nbearer = 'sesame'\n[health]\ncache_ms = 0").start();
    let claude = || bridge.get("/health").body["backends"][0].take();
    eventually("it is broken", || claude()["state"] == "error");
    bridge.setup.write("mended", "");
    eventually("it is probed again", || claude()["reason"] == "too_old");
    assert_eq!(claude().get("version"), None);
}

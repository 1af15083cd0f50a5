//! A daemon that cannot start backs off, keeps its sockets, and recovers by itself.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{await_status, configure_echo, install_echo, property};
use crate::support::{AS_ME, Guest, PATIENCE, eventually};

fn is_active(guest: &Guest) -> bool {
    property(guest, "cli-bridge", "ActiveState") == "active"
}

/// In the unit's own pause, which is for a daemon that never began.
fn is_unit_pausing(guest: &Guest) -> bool {
    guest.attempt("pgrep --full --exact 'sleep 5'").is_ok()
}

/// A client that stays in the socket's queue.
fn waiting_client(guest: &Guest) -> TcpStream {
    let mut client = TcpStream::connect(("127.0.0.1", guest.port)).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.write_all(b"GET /v1/models HTTP/1.0\r\n\r\n").unwrap();
    client
}

fn is_answered(mut client: TcpStream) -> bool {
    let mut reply = String::new();
    client.read_to_string(&mut reply).unwrap();
    reply.contains("echo/fast")
}

/// The journal's line for each of the daemon's own pauses, which starts with its time.
fn pauses(guest: &Guest) -> Vec<String> {
    let log = guest.run("journalctl -u cli-bridge -o short-monotonic");
    log.lines().filter(|line| line.contains("in a row")).map(String::from).collect()
}

/// Its first pause is of a second.
fn await_back_off(guest: &Guest) {
    eventually("it has paused twice", || pauses(guest).len() >= 2);
    let pauses = pauses(guest);
    let time_of = |line: &str| line[1..].split_once(']').unwrap().0.trim().parse::<f64>().unwrap();
    assert!(time_of(&pauses[1]) - time_of(&pauses[0]) >= 0.5, "{pauses:?}");
    assert!(pauses[1].ends_with("3 starts in a row have failed; trying again in 2 s"), "{pauses:?}");
    assert_eq!(property(guest, "cli-bridge.socket", "ActiveState"), "active");
}

#[test]
fn a_daemon_that_refuses_to_start_says_why_backs_off_and_recovers_by_itself() {
    let Some(guest) = install_echo("") else { return };
    guest.chat("echo", "kept").run("r").send().answer();
    guest.run("systemctl stop cli-bridge");
    // As a newer version would leave things.
    let path = guest.on_disk("var/lib/cli-bridge/bridge.sqlite");
    let database = rusqlite::Connection::open(&path).unwrap();
    database
        .execute_batch(&format!("VACUUM INTO '{}.schema-2'; PRAGMA user_version = 99", path.display()))
        .unwrap();
    drop(database);
    guest.run("chown cli-bridge /var/lib/cli-bridge/*");

    let mut turned_away = TcpStream::connect(("127.0.0.1", guest.port)).unwrap();
    assert_eq!(turned_away.read(&mut [0]).unwrap(), 0);
    await_back_off(&guest);
    let status = await_status(&guest, "starts in a row have failed");
    guest.run(status.split('`').nth(1).unwrap());
    eventually("it is back, with no connection", || is_active(&guest));
    assert_eq!(guest.result("r").answer(), "kept");
}

#[test]
fn one_crash_costs_no_pause_and_crashes_at_start_do_though_a_client_waits() {
    let Some(guest) = install_echo("") else { return };
    let first = property(&guest, "cli-bridge", "MainPID");
    guest.run(&format!("kill -KILL {first}"));
    eventually("it is back", || {
        assert!(!is_unit_pausing(&guest));
        property(&guest, "cli-bridge", "MainPID") != first && is_active(&guest)
    });
    assert_eq!(pauses(&guest), [""; 0]);

    // The kernel kills it when it binds its own socket. The limit on cores keeps that quick.
    let crash = "/etc/systemd/system/cli-bridge.service.d/crash.conf";
    guest.write(crash, "[Service]\nSystemCallFilter=~bind:kill\nLimitCORE=0");
    guest.attempt("systemctl daemon-reload; systemctl restart cli-bridge").unwrap_err();
    let client = waiting_client(&guest);
    await_back_off(&guest);
    await_status(&guest, "it crashed, or was killed (");

    eventually("a restart by hand, during a pause, has started the count again", || {
        let before = pauses(&guest).len();
        guest.attempt("systemctl restart cli-bridge").unwrap_err();
        eventually("it pauses again", || pauses(&guest).len() > before);
        pauses(&guest)[before].contains(" 2 starts")
    });

    guest.run(&format!("rm {crash}; systemctl daemon-reload"));
    assert!(is_answered(client));
}

#[test]
fn a_program_that_cannot_be_run_is_tried_again_after_a_pause() {
    let Some(guest) = install_echo("") else { return };
    guest.run("systemctl stop cli-bridge; chmod -x /usr/local/bin/cli-bridge");
    let client = waiting_client(&guest);
    eventually("it pauses", || is_unit_pausing(&guest));
    guest.run("chmod +x /usr/local/bin/cli-bridge");
    assert!(is_answered(client));
}

#[test]
fn a_user_service_backs_off_too_even_if_its_sandbox_cannot_be_made() {
    let Some(guest) = Guest::boot() else { return };
    configure_echo(&guest, "/home/me/.config/cli-bridge");
    let drop_in = "/home/me/.config/systemd/user/cli-bridge.service.d/test.conf";
    guest.write(drop_in, "[Service]\nEnvironment=BRIDGE_PORT=x");
    guest.start_user_manager();
    guest.attempt(&format!("{AS_ME} /opt/cli-bridge install --user")).unwrap_err();
    let status = || guest.run(&format!("{AS_ME} systemctl --user show -p StatusText cli-bridge"));
    eventually("it backs off", || status().contains("starts in a row have failed"));

    guest.write(drop_in, "[Service]\nBindPaths=/nowhere");
    guest.run(&format!("{AS_ME} systemctl --user daemon-reload"));
    eventually("it pauses", || is_unit_pausing(&guest));
}

//! The sockets that systemd holds for the daemon.

use serde_json::json;

use super::{CLAUDE_ALONE, SERVICES, assert_hardened, await_status, install, install_echo, property};
use crate::support::{HELD_TEXT, eventually};

#[test]
fn either_socket_starts_it_and_a_full_stop_leaves_nothing() {
    let Some((guest, _model)) = install("", CLAUDE_ALONE, "") else { return };
    assert_hardened(&guest.run(&format!("systemd-analyze security {SERVICES} | grep Overall")));
    guest.run("systemctl stop cli-bridge.service");
    assert_eq!(
        guest.chat("claude", "@@shell id -un").session("s").run("r").send().answer(),
        "result: cli-bridge"
    );
    guest.run("systemctl stop cli-bridge.service");
    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    client.turn("setsid -w sh -c 'sleep 600 >/dev/null &'");
    eventually("its status is live", || {
        property(&guest, "cli-bridge", "StatusText").ends_with("terminals: 1")
    });

    let units = || guest.run("journalctl RUN_ID=r -o cat --output-fields=_SYSTEMD_UNIT");
    eventually("the journal has the run from both sides", || {
        units().contains("cli-bridge.service") && units().contains("cli-bridge-worker@")
    });
    assert!(guest.run("journalctl RUN_ID=r STATUS=done -o cat").contains("run ended: r, done"));

    guest.run("systemctl stop 'cli-bridge*'");
    assert_eq!(guest.run("systemctl list-units --no-legend 'cli-bridge*'"), "");
    assert_eq!(guest.run("find /proc -maxdepth 1 -user cli-bridge; find /run/cli-bridge* -type s"), "");
}

#[test]
fn an_inherited_port_beyond_loopback_needs_the_bearer_credential() {
    let Some(guest) = install_echo("") else { return };
    guest.run(r#"printf '\nhost = "0.0.0.0"' >>/etc/cli-bridge/config.toml"#);
    assert!(guest.attempt("/opt/cli-bridge install").unwrap_err().contains("journalctl -u cli-bridge"));
    await_status(&guest, "0.0.0.0 is not a loopback address");

    guest.run("umask 077; echo sesame >/etc/cli-bridge/bearer; /opt/cli-bridge install");
    guest.chat("echo", "hi").send().error(401, "invalid_authentication_error");
    assert_eq!(guest.chat("echo", "hi").header("Authorization", "Bearer sesame").send().answer(), "hi");

    guest.attempt("rm /etc/cli-bridge/bearer; systemctl restart cli-bridge").unwrap_err();
    await_status(&guest, "the credential bearer does not exist");
    assert_ne!(property(&guest, "cli-bridge", "ActiveState"), "active");
}

#[test]
fn http_is_served_on_several_inherited_sockets_and_a_misnamed_one_is_refused() {
    let Some(guest) = install_echo("") else { return };
    let listen = |lines: &str| {
        guest.write("/etc/systemd/system/cli-bridge.socket.d/test.conf", &format!("[Socket]\n{lines}"));
        guest.attempt("systemctl daemon-reload; systemctl stop cli-bridge cli-bridge.socket; systemctl start cli-bridge")
    };
    listen("ListenStream=/run/http.sock").unwrap();
    assert!(guest.run("curl -s --unix-socket /run/http.sock localhost/v1/models").contains("echo/fast"));
    assert_eq!(guest.chat("echo", "hi").send().answer(), "hi");
    // Without a restart of the socket, systemd closes the old addresses and opens no new one.
    guest.write(
        "/etc/systemd/system/cli-bridge.socket.d/test.conf",
        "[Socket]\nListenStream=\nListenStream=/run/b.sock",
    );
    let _ = guest.attempt("systemctl daemon-reload; systemctl restart cli-bridge");
    await_status(&guest, "systemd passed no HTTP socket");
    for (name, cause) in [("web", "set FileDescriptorName="), ("terminal", "must be a file, not a port")] {
        listen(&format!("FileDescriptorName={name}")).unwrap_err();
        await_status(&guest, cause);
    }
}

/// The NixOS module relies on this, with such a unit for the account and another for the addresses.
#[test]
fn a_switch_that_stops_a_marker_unit_opens_the_new_address_and_loses_no_turn() {
    let Some((guest, model)) = install("", CLAUDE_ALONE, "") else { return };
    let marker = "[Unit]\nWants=cli-bridge.service\nDefaultDependencies=no\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c :";
    guest.write("/etc/systemd/system/marker.service", marker);
    for unit in ["cli-bridge.service", "cli-bridge.socket", "cli-bridge-terminal.socket"] {
        guest.write(
            &format!("/etc/systemd/system/{unit}.d/test.conf"),
            "[Unit]\nPartOf=marker.service\nAfter=marker.service",
        );
    }
    guest.run("systemctl daemon-reload; systemctl start marker");
    let verified = guest.run("systemd-analyze verify multi-user.target marker.service 2>&1 || true");
    assert!(!verified.contains("cycle"), "{verified}");
    guest.chat("claude", "@@hold").run("r").stream().events(1);

    guest.write("/etc/systemd/system/cli-bridge.socket.d/z.conf", "[Socket]\nListenStream=/run/new.sock");
    guest.run("systemctl stop marker; ! systemctl is-active cli-bridge.socket");
    guest.run("systemctl daemon-reload; systemctl start marker");
    eventually("it listens there", || {
        guest.attempt("curl -sf --unix-socket /run/new.sock localhost/").is_ok()
    });
    model.release();
    assert_eq!(guest.result("r").answer(), HELD_TEXT);
}

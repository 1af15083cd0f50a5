//! `cli-bridge install` and `uninstall`.

use serde_json::json;

use super::{CLAUDE_ALONE, SERVICES, assert_hardened, install_echo, property};
use crate::support::{AS_ME, Client, Guest, HELD_TEXT, Model};

#[test]
fn a_mistake_in_the_env_file_leaves_the_running_service_alone() {
    let Some(guest) = install_echo("") else { return };
    let daemon = property(&guest, "cli-bridge", "MainPID");
    let refused = guest.attempt("printf '\\nBRIDGE_PORT=x' >>/etc/cli-bridge/env; /opt/cli-bridge install");
    assert!(refused.unwrap_err().contains("http.port (from BRIDGE_PORT)"));
    assert_eq!(property(&guest, "cli-bridge", "MainPID"), daemon);
}

#[test]
fn a_change_in_a_credential_that_only_root_can_read_is_told_until_the_next_install() {
    let Some(guest) = install_echo("(umask 077; echo A=1 >/etc/cli-bridge/env)") else { return };
    let changed = || guest.call("GET", "/v1/status").send().body["settingsChanged"].to_string();
    assert_eq!(changed(), "null");
    guest.run("echo A=2 >/etc/cli-bridge/env");
    assert!(
        changed().contains("(/etc/cli-bridge/env), and the old ones still hold; run `cli-bridge install`")
    );
    guest.run("/opt/cli-bridge install");
    assert_eq!(changed(), "null");
}

#[test]
fn the_user_units_serve_both_protocols_from_a_persons_home() {
    let (Some(guest), Some(model)) = (Guest::boot(), Model::start()) else { return };
    guest.configure("/home/me/.config/cli-bridge", CLAUDE_ALONE, &model);
    guest.prepare_home(&model);
    guest.start_user_manager();
    guest.run(&format!("{AS_ME} /opt/cli-bridge install --user"));
    assert_hardened(
        &guest.run(&format!("{AS_ME} systemd-analyze --user security {SERVICES} | grep Overall")),
    );

    let connect = || Client::connect(&guest.path("/run/user/1000/cli-bridge/terminal.sock"));
    let mut client = connect();
    client.ask("create", json!({ "cli": "claude" }), "ready");
    assert_eq!(client.turn("@@shell id -un"), "result: me");
    guest.chat("claude", "@@hold").run("r").stream().events(1);
    guest.run(&format!("{AS_ME} /opt/cli-bridge install --user"));
    model.release();
    assert_eq!((guest.result("r").answer(), connect().turn("@@say **on**").as_str()), (HELD_TEXT, "**on**"));
    assert!(guest.path("/home/me/.local/state/cli-bridge/bridge.sqlite").exists());
}

#[test]
fn uninstall_leaves_only_the_settings_the_state_and_the_operators_own_drop_ins() {
    let Some(guest) = install_echo("") else { return };
    guest.chat("echo", "kept").run("r").send().answer();
    guest.write("/etc/systemd/system/cli-bridge.service.d/mine.conf", "");
    guest.run("cli-bridge uninstall");
    assert_eq!(guest.run("systemctl list-units --all --no-legend 'cli-bridge*'"), "");
    let left = guest.run("find /etc/systemd /usr/local/bin /run/cli-bridge* -path '*cli-bridge*' ! -type d");
    assert_eq!(left, "/etc/systemd/system/cli-bridge.service.d/mine.conf");
    assert!(guest.attempt("/opt/cli-bridge uninstall").unwrap_err().contains("has put no service"));

    guest.run("/opt/cli-bridge install");
    assert_eq!(guest.result("r").answer(), "kept");
}

#[test]
fn a_daemon_whose_file_was_replaced_opens_terminals_with_its_own_version() {
    let Some(guest) = install_echo("") else { return };
    guest.run("ln -sf /bin/false /usr/local/bin/cli-bridge");
    let mut client = guest.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    assert!(client.turn("echo $((6*7))").contains("42"));
}

//! Which of a machine's real accounts may call, under the units' sandbox.

use super::{ECHO_ALONE, configure_echo, install_echo, property};
use crate::support::{AS_ME, Guest};

const ACCOUNTS: [&str; 6] = ["root", "me", "ann", "bob", "eve", "nobody"];
const OPEN_SOCKET: &str = "[Socket]\nListenStream=/var/tmp/http.sock\nSocketMode=0666";

/// `bob` is in the group `team`.
pub fn add_accounts(guest: &Guest) {
    guest.run("printf 'u ann 4001\nu bob 4002\nu eve 4003\ng team 4100\nm bob team' | systemd-sysusers -");
}

fn as_account(name: &str) -> String {
    format!("setpriv --reuid {name} --regid $(id -g {name}) --init-groups env HOME=/nowhere")
}

/// Those who get a 200 from curl with these options. The rest must get a 403.
pub fn admitted(guest: &Guest, options: &str) -> Vec<&'static str> {
    let is_admitted = |name: &&str| {
        let curl = format!("curl -s -w '%{{http_code}}' {options} 127.0.0.1:{}/v1/runs", guest.port);
        let reply = guest.run(&format!("{} {curl}", as_account(name)));
        assert!(
            reply.ends_with("200") || reply.ends_with("403") && reply.contains("http.allowed_users"),
            "{reply}"
        );
        reply.ends_with("200")
    };
    ACCOUNTS.into_iter().filter(is_admitted).collect()
}

#[test]
fn a_system_service_admits_its_installer_and_those_that_are_named() {
    let Some(guest) = install_echo("") else { return };
    add_accounts(&guest);
    assert_eq!(admitted(&guest, ""), ["root"]);
    for command in ["ask echo hi", "status", "doctor"] {
        let refusal = guest.attempt(&format!("{} cli-bridge {command} </dev/null", as_account("eve")));
        assert!(refusal.unwrap_err().contains(r#"add "eve" to http.allowed_users"#), "{command}");
    }

    guest.write("/etc/systemd/system/cli-bridge.socket.d/open.conf", OPEN_SOCKET);
    guest.run("systemctl stop 'cli-bridge*'; SUDO_USER=me /opt/cli-bridge install");
    assert_eq!(admitted(&guest, "--interface lo"), ["root", "me"]);
    guest.run(r#"sed -i 's/"me"/&, "@team", "gone"/' /etc/cli-bridge/config.toml; SUDO_USER=ann cli-bridge install"#);
    assert_eq!(admitted(&guest, "--unix-socket /var/tmp/http.sock"), ["root", "me", "ann", "bob"]);
    let report = guest.run("cli-bridge doctor || true");
    assert!(report.contains("http.allowed_users: this machine has no gone"), "{report}");

    // These need no restart.
    let daemon = property(&guest, "cli-bridge", "MainPID");
    guest.run("gpasswd -d bob team; chgrp eve /run/cli-bridge/terminal.sock");
    assert_eq!(admitted(&guest, ""), ["root", "me", "ann"]);
    guest.run("chmod 660 /run/cli-bridge/terminal.sock");
    assert_eq!(admitted(&guest, ""), ["root", "me", "ann", "eve"]);
    assert_eq!(property(&guest, "cli-bridge", "MainPID"), daemon);
}

#[test]
fn a_user_service_tells_accounts_apart_from_inside_its_namespace() {
    let Some(guest) = Guest::boot() else { return };
    add_accounts(&guest);
    let configure = |users: &str| {
        let settings = format!("{ECHO_ALONE}\n[http]\nport = {}\nallowed_users = {users}", guest.port);
        guest.write("/home/me/.config/cli-bridge/config.toml", &settings);
    };
    let drop_in = "/home/me/.config/systemd/user/cli-bridge.socket.d/open.conf";
    configure("['ann', '@team']");
    guest.write(drop_in, OPEN_SOCKET);
    guest.start_user_manager();
    guest.run(&format!(
        "{AS_ME} sh -ec '/opt/cli-bridge install --user; systemctl --user restart cli-bridge'"
    ));
    for way in ["", "--unix-socket /var/tmp/http.sock"] {
        assert_eq!(admitted(&guest, way), ["root", "me", "ann", "bob"], "{way}");
    }

    // This drops the netlink socket, and then all other accounts read as `nobody`.
    configure("['ann', 'nobody']");
    guest.write(drop_in, &format!("[Socket]\nListenStream=\nListenStream=127.0.0.1:{}", guest.port));
    guest.run(&format!(
        "{AS_ME} sh -ec 'systemctl --user stop cli-bridge cli-bridge.socket; /opt/cli-bridge install --user'"
    ));
    assert_eq!(admitted(&guest, ""), ["me"]);
}

#[test(long)]
fn other_accounts_cannot_read_the_secrets_or_write_an_agents_files() {
    let Some(guest) = install_echo("umask 022; echo sesame >/etc/cli-bridge/bearer; : >/etc/cli-bridge/env")
    else {
        return;
    };
    assert_eq!(guest.run("cd /etc/cli-bridge; stat -c %a bearer env"), "640\n640");
    let mask =
        || property(&guest, "cli-bridge-worker@x", "UMask") + &property(&guest, "cli-bridge-tmux", "UMask");
    assert_eq!(mask(), "00070007");
    guest.run("useradd --no-user-group --gid users ann; cli-bridge install --run-as ann");
    assert_eq!(mask(), "00270027");

    let inline = r#"printf '\nbearer = "sesame"' >>"#;
    let refusal = guest.attempt(&format!("{inline}/etc/cli-bridge/config.toml; cli-bridge install"));
    assert!(refusal.unwrap_err().contains("move the token to /etc/cli-bridge/bearer"));
    let own = "/home/me/.config/cli-bridge";
    configure_echo(&guest, own);
    guest.run(&format!("cli-bridge uninstall; {inline}{own}/config.toml; chmod 644 {own}/config.toml"));
    guest.start_user_manager();
    let printed = guest.run(&format!("{AS_ME} /opt/cli-bridge install --user; stat -c %a {own}/config.toml"));
    assert!(printed.ends_with("640"), "{printed}");
}

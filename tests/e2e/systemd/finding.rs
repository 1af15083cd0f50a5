//! The command line finds the service, wherever it listens.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::thread;

use rustix::process::Uid;

use super::{CLAUDE_ALONE, configure_echo, install, install_echo};
use crate::support::{AS_ME, Guest, own_port};

/// Neither the service's account nor root, and with no settings of its own.
const AS_CALLER: &str = "setpriv --reuid me --regid me --clear-groups env HOME=/nowhere BRIDGE_BEARER=sesame";
const WITH_BEARER: &str = "umask 077; echo sesame >/etc/cli-bridge/bearer";

/// The answer, without the run's id that comes before it, or else all that `command` printed.
fn answer_of(guest: &Guest, command: &str) -> Result<String, String> {
    let printed = guest.attempt(&format!("{command} </dev/null"))?;
    Ok(printed.lines().filter(|line| !line.starts_with("cli-bridge: run ")).collect())
}

/// As the NixOS module and `systemctl edit` do. The daemon is left stopped.
fn listen(guest: &Guest, addresses: &[&str]) {
    let lines = String::from_iter(addresses.iter().map(|address| format!("ListenStream={address}\n")));
    let drop_in = format!("[Socket]\nSocketGroup=me\nSocketMode=0660\nListenStream=\n{lines}");
    guest.write("/etc/systemd/system/cli-bridge.socket.d/overrides.conf", &drop_in);
    guest.run("systemctl stop cli-bridge cli-bridge.socket; systemctl daemon-reload; systemctl start cli-bridge.socket");
}

#[test]
fn its_clients_need_no_flags() {
    let Some((guest, _model)) =
        install("--run-as me", CLAUDE_ALONE, "(umask 077; echo sesame >/etc/cli-bridge/bearer)")
    else {
        return;
    };
    for (who, dir) in [("", "/root"), (AS_ME, "/home/me")] {
        guest.run("systemctl stop cli-bridge.service");
        assert_eq!(answer_of(&guest, &format!("{who} cli-bridge ask claude @@say hello")).unwrap(), "hello");
        let report = guest.run(&format!("{who} cli-bridge doctor"));
        assert!(report.contains("one started and answered"), "{report}");
        guest.run(&format!(
            "{who} cli-bridge status && {who} cli-bridge backup {dir}/copy && test -s {dir}/copy"
        ));
    }
    let refusal = guest.attempt("setpriv --reuid nobody env HOME=/nowhere cli-bridge status").unwrap_err();
    assert!(refusal.contains("wants its bearer"), "{refusal}");
}

#[test]
fn any_caller_finds_a_custom_address_of_any_kind() {
    let Some(guest) = install_echo(WITH_BEARER) else { return };
    let ask = |who: &str| answer_of(&guest, &format!("{who} cli-bridge ask echo hi"));
    assert_eq!(ask(AS_CALLER).as_deref(), Ok("hi"));
    for address in ["127.0.0.2:PORT", "[::1]:PORT", "0.0.0.0:PORT", "PORT", "%t/a 100%%.sock"] {
        // The first does not exist on this machine.
        let absent = format!("192.0.2.1:{}", own_port());
        listen(&guest, &[&absent, &address.replace("PORT", &own_port().to_string())]);
        assert_eq!(ask(AS_CALLER).as_deref(), Ok("hi"), "{address}");
    }
    let named =
        answer_of(&guest, &format!("{AS_CALLER} cli-bridge ask echo hi --url '/run/a 100%.sock'")).unwrap();
    assert_eq!(named, "hi");
    let outsider = ask("setpriv --reuid nobody env HOME=/nowhere BRIDGE_BEARER=sesame").unwrap_err();
    assert!(outsider.contains("/run/a 100%.sock: Permission denied"), "{outsider}");
    // A variable still names a daemon of the caller's own.
    let elsewhere = own_port();
    assert!(
        ask(&format!("{AS_CALLER} BRIDGE_PORT={elsewhere}")).unwrap_err().contains(&format!(":{elsewhere}"))
    );
    // The account cannot read the bearer, so it has to wake the daemon and then use its own socket.
    guest.run("systemctl stop cli-bridge");
    assert_eq!(ask("setpriv --reuid cli-bridge env HOME=/nowhere").as_deref(), Ok("hi"));
}

#[test]
fn the_bearer_does_not_go_to_a_port_that_another_user_has_taken() {
    let Some(guest) = install_echo(WITH_BEARER) else { return };
    let custom = own_port();
    listen(&guest, &[&format!("127.0.0.1:{custom}")]);
    let ask = || answer_of(&guest, &format!("{AS_CALLER} cli-bridge ask echo hi"));
    let take = |port: u16| {
        let bind = move || {
            rustix::thread::set_thread_uid(Uid::from_raw(4321)).unwrap();
            TcpListener::bind(("127.0.0.1", port)).unwrap()
        };
        thread::spawn(bind).join().unwrap()
    };
    let in_the_settings = take(guest.port);
    assert_eq!(ask().as_deref(), Ok("hi"));

    guest.run("systemctl stop 'cli-bridge*'");
    let in_the_unit = take(custom);
    assert!(ask().unwrap_err().contains(&format!(":{custom}, since user 4321 listens there")));
    guest.run("cli-bridge uninstall");
    let refusal = guest.attempt(&format!("{AS_CALLER} /opt/cli-bridge status")).unwrap_err();
    assert!(refusal.contains(&format!(":{}, since user 4321 listens there", guest.port)), "{refusal}");
    for listener in [in_the_settings, in_the_unit] {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn a_stopped_user_service_is_found_at_a_custom_address() {
    let Some(guest) = Guest::boot() else { return };
    configure_echo(&guest, "/home/me/.config/cli-bridge");
    guest.write(
        "/home/me/.config/systemd/user/cli-bridge.socket.d/override.conf",
        "[Socket]\nListenStream=\nListenStream=%t/custom.sock",
    );
    guest.start_user_manager();
    guest.run(&format!("{AS_ME} XDG_CONFIG_HOME= /opt/cli-bridge install --user"));
    // A cron job has no XDG variables, and an empty or relative one means the same.
    for variables in ["-u XDG_RUNTIME_DIR", "XDG_CONFIG_HOME= XDG_RUNTIME_DIR=run"] {
        guest.run(&format!("{AS_ME} systemctl --user stop cli-bridge"));
        let asked =
            answer_of(&guest, &format!("{AS_ME} env {variables} /opt/cli-bridge ask echo hi")).unwrap();
        assert_eq!(asked, "hi", "{variables}");
    }
}

//! The shipped units, installed by `cli-bridge install` under a real systemd.

pub mod callers;
mod debugging;
mod failed_starts;
mod finding;
mod installing;
pub mod jobs;
mod nix;
mod restarts;
mod sandbox;
mod sockets;

use crate::support::{Guest, Model, eventually};

const SERVICES: &str = "cli-bridge.service cli-bridge-tmux.service cli-bridge-worker@x.service";
/// Each start of the daemon would probe the real CLIs, which costs more than the rest of it.
const ECHO_ALONE: &str = "backends = ['echo']";
const CLAUDE_ALONE: &str = "backends = ['claude']";

/// `before` runs as root ahead of the installer.
fn install(options: &str, settings: &str, before: &str) -> Option<(Guest, Model)> {
    let (guest, model) = (Guest::boot()?, Model::start()?);
    guest.configure("/etc/cli-bridge", settings, &model);
    guest.prepare_home(&model);
    guest.run(&format!("chmod 600 /etc/cli-bridge/env; {before}\n/opt/cli-bridge install {options}"));
    Some((guest, model))
}

/// The same for the default account, with no real CLI and no model.
fn install_echo(before: &str) -> Option<Guest> {
    let guest = Guest::boot()?;
    configure_echo(&guest, "/etc/cli-bridge");
    guest.run(&format!("{before}\n/opt/cli-bridge install"));
    Some(guest)
}

fn configure_echo(guest: &Guest, dir: &str) {
    guest.write(&format!("{dir}/config.toml"), &format!("{ECHO_ALONE}\n[http]\nport = {}", guest.port));
}

fn property(guest: &Guest, unit: &str, name: &str) -> String {
    guest.run(&format!("systemctl show --value -p {name} {unit}"))
}

/// Returns all of it. systemd clears it at each new try.
#[track_caller]
fn await_status(guest: &Guest, part: &str) -> String {
    let mut status = String::new();
    eventually(&format!("its status says {part:?}"), || {
        status = property(guest, "cli-bridge", "StatusText");
        status.contains(part)
    });
    status
}

/// Those of `SERVICES`. Where agents run, debuggers are allowed and `/proc` hides nothing, and each costs 0.2.
fn assert_hardened(scores: &str) {
    let scores = scores
        .lines()
        .filter_map(|line| line.split_once(".service: ")?.1.split(' ').next()?.parse::<f64>().ok());
    let scores = Vec::from_iter(scores);
    assert!(matches!(scores[..], [..=3.5, ..=3.9, ..=3.9]), "{scores:?}");
}

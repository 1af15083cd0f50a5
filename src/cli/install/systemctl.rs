//! Starts, stops and reloads the units through `systemctl`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::units::{self, DAEMON, HTTP_SOCKET, Scope, TERMINAL_SOCKET, TMUX, WORKER_SOCKET};

const ENABLED: [&str; 3] = [DAEMON, HTTP_SOCKET, TERMINAL_SOCKET];

/// Starts or restarts the daemon. Sockets stay open and terminals keep running, unless their units have changed.
pub fn activate(scope: Scope, changed: &[String]) -> Result<()> {
    let has_changed = |unit: &str| changed.contains(&units::drop_in(unit));
    systemctl(scope, "enable", &[&["--no-reload"], &ENABLED[..]].concat())?;
    reload(scope)?;
    if has_changed(WORKER_SOCKET) {
        // Only the account can have changed, and the old one's processes would lose their files.
        stop_all(scope)?;
    } else if has_changed(HTTP_SOCKET) || has_changed(TERMINAL_SOCKET) {
        systemctl(scope, "stop", &ENABLED)?;
    }
    restart(scope)?;
    if has_changed(TMUX) && !has_changed(WORKER_SOCKET) {
        println!("terminals get the new settings once {TMUX} is restarted, which ends those that are open");
    }
    Ok(())
}

pub fn restart(scope: Scope) -> Result<()> {
    let log =
        if scope == Scope::User { "journalctl --user -u cli-bridge" } else { "journalctl -u cli-bridge" };
    systemctl(scope, "restart", &[DAEMON])
        .with_context(|| format!("the service did not start; `{log}` says why"))?;
    Ok(())
}

pub fn stop_all(scope: Scope) -> Result<()> {
    systemctl(scope, "stop", &["cli-bridge*"]).map(drop)
}

/// Ends every turn and terminal.
pub fn deactivate(scope: Scope) -> Result<()> {
    stop_all(scope)?;
    systemctl(scope, "disable", &ENABLED).map(drop)
}

pub fn reload(scope: Scope) -> Result<()> {
    systemctl(scope, "daemon-reload", &[]).map(drop)
}

/// `0` if the daemon is not running.
pub fn daemon_pid(scope: Scope) -> Result<String> {
    systemctl(scope, "show", &["--value", "--property=MainPID", DAEMON])
}

/// The invocation ids of the units that an upgrade leaves running: the workers and tmux.
pub fn surviving_units(scope: Scope) -> Result<Vec<String>> {
    let ids = systemctl(scope, "show", &["--value", "--property=InvocationID", TMUX, "cli-bridge-worker@*"])?;
    Ok(ids.split_whitespace().map(String::from).collect())
}

fn systemctl(scope: Scope, verb: &str, args: &[&str]) -> Result<String> {
    output_of(Command::new("systemctl").args((scope == Scope::User).then_some("--user")).arg(verb).args(args))
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

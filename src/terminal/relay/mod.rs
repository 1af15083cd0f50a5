//! The relay: the process that a worker runs as its CLI for `claude-tui`.
//!
//! It starts a host in a tmux server of its own, and translates between the host's link and the driver's messages on
//! standard input and output. All of these processes are below the worker, and die with it.

mod translator;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::iter;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::host::{HostDir, HostSetup};
use super::link::{Hello, Numbered};
use super::parsers::{Spec, Unattended};
use super::tmux::{Tmux, TmuxOwner};
use crate::harness::claude::tui::{RelayReport, RelaySetup};
use crate::os::{self, DirAccess};
use crate::supervise::link::{encode, receive};
use crate::supervise::{Supervised, threads};
use translator::Translator;

const NOT_STARTED: &str = "the terminal's host did not start";

/// `jail` goes before the CLI's command. Only the CLI is jailed, so that it cannot reach tmux or the host's link.
pub fn run(dir: PathBuf, program_in_jail: Option<String>, jail: Vec<String>) -> Result<()> {
    // SIGTERM is ignored. The worker also closes standard input, and then the relay exits only after the host has.
    signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::default())?;
    let mut setup: RelaySetup =
        receive(&mut io::stdin().lock()).context("this subcommand is for a worker to start")?;
    let translator = Arc::new(Mutex::new(Translator::new(setup.resume.is_some())));
    // The first prompt is read before any report, so that a failed start has a turn to fail.
    translator.lock().on_command(receive(&mut io::stdin().lock())?);

    let dir = HostDir(dir);
    setup.launch.command.splice(..0, jail);
    start_host(&dir, setup, program_in_jail)?;
    if let Ok(link) = os::with_short_path(&dir.socket(), UnixStream::connect) {
        let _ = follow_link(link, &translator);
    }
    // A host does not wait for its last reports to be read. The translator skips those that it has had.
    let journal = File::open(dir.spool()).context(NOT_STARTED)?;
    Ok(read_reports(BufReader::new(journal), &translator, io::sink())?)
}

fn start_host(
    dir: &HostDir,
    RelaySetup { launch, args, resume, system }: RelaySetup,
    program_in_jail: Option<String>,
) -> Result<()> {
    let program = os::find_tmux(launch.env.get("PATH"))?;
    let tmux = Tmux { program, socket: dir.0.join("tmux"), owner: TmuxOwner::Bridge };
    let (permissions, is_plain_chat) = (launch.tools.permissions, launch.is_plain_chat);
    let spec = Spec {
        name: launch.name.clone(),
        parser: "claude-code".into(),
        command: launch.command,
        args,
        env: launch.env,
        // As without a terminal, a key in the environment is used.
        chosen_variables: vec!["ANTHROPIC_API_KEY".into()],
        cwd: launch.cwd,
        resume,
        unattended: Some(Unattended { permissions, system, is_plain_chat }),
        ..Spec::default()
    };
    // An earlier CLI of this worker may have left the directory.
    let _ = fs::remove_dir_all(&dir.0);
    let setup = HostSetup { spec, tmux, is_tied: true, access: DirAccess::Unconfined, program_in_jail };
    dir.start_host(&launch.name, &launch.name, &setup).context(NOT_STARTED)
}

/// Returns when the host has closed the link.
fn follow_link(link: UnixStream, translator: &Arc<Mutex<Translator>>) -> io::Result<()> {
    let mut reports = BufReader::new(&link);
    let Hello { host, tmux_server, .. } = receive(&mut reports)?;
    translator.lock().to_driver.push(RelayReport::ProcessGroups(vec![host, tmux_server]));
    flush(&mut translator.lock(), &link)?;
    let (shared, to_host) = (Arc::clone(translator), link.try_clone()?);
    threads::spawn(move || {
        while let Ok(command) = receive(&mut io::stdin().lock()) {
            let mut translator = shared.lock();
            translator.on_command(command);
            let _ = flush(&mut translator, &to_host);
        }
        // The host is tied to this link, so it exits.
        let _ = to_host.shutdown(Shutdown::Write);
    })?;
    read_reports(reports, translator, &link)
}

fn read_reports(
    mut lines: impl BufRead,
    translator: &Mutex<Translator>,
    mut to_host: impl Write,
) -> io::Result<()> {
    while let Some(report) = next_report(&mut lines) {
        let mut translator = translator.lock();
        translator.on_report(report);
        flush(&mut translator, &mut to_host)?;
    }
    Ok(())
}

/// Treats a newer host's reports as the daemon does, and like the daemon stops at a line that is not JSON. The host can be
/// newer after an upgrade, if the state directory is mounted `noexec` and so cannot hold the worker's own binary.
fn next_report(lines: &mut impl BufRead) -> Option<Numbered> {
    iter::from_fn(|| receive::<Box<RawValue>>(lines).ok())
        .find_map(|line| serde_json::from_str(line.get()).ok().or_else(|| Numbered::substitute(line.get())))
}

fn flush(translator: &mut Translator, mut to_host: impl Write) -> io::Result<()> {
    let (mut commands, mut reports) = (Vec::new(), Vec::new());
    translator.to_host.drain(..).try_for_each(|command| encode(&command, &mut commands))?;
    translator.to_driver.drain(..).try_for_each(|report| encode(&report, &mut reports))?;
    // If the host is gone, its last reports say why.
    let _ = to_host.write_all(&commands);
    io::stdout().write_all(&reports)
}

#[cfg(test)]
#[test]
fn a_turn_fails_if_a_newer_host_ends_it_in_an_unknown_way() {
    let journal = r#"[1, {"ready": {"resumed": false}}]
        {"bell": 1}
        [2, "redrawn"]
        [3, {"ended": {"send": 1, "ending": "parked"}}]
        [4, {"exi"#;
    let (mut lines, mut translator) = (journal.as_bytes(), Translator::new(false));
    translator.on_command(crate::harness::claude::tui::RelayCommand::Prompt("hi".into()));
    iter::from_fn(|| next_report(&mut lines)).for_each(|report| translator.on_report(report));
    let Some(RelayReport::Failed(failure)) = translator.to_driver.last() else { panic!("the turn is open") };
    assert!(failure.message.contains("from a newer cli-bridge"), "{}", failure.message);
}

//! The CLI's process, on the host's own terminal.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, WaitOptions};

use super::files::Disk;
use super::home::write_private;
use super::{Home, MARK, callback};
use crate::harness::tui::{Family, Invocation, Route, Spec, Start, Tracker};
use crate::harness::{Findings, Probe, Version};
use crate::process;

const VERSION_PATIENCE: Duration = Duration::from_secs(10);
/// Time to save its session before it is killed.
const EXIT_PATIENCE: Duration = Duration::from_millis(1500);
/// They describe the daemon's terminal. With `TMUX`, an agent's own tmux commands would reach the bridge's.
const OF_ANOTHER_TERMINAL: &[&str] = &["TERM", "TERM_PROGRAM", "COLUMNS", "LINES", "TMUX", "TMUX_PANE"];

pub struct Cli {
    pid: Pid,
    exit: Option<ExitStatus>,
}

impl Cli {
    /// An error is a message for the client.
    pub fn spawn(spec: &Spec, home: &Home) -> Result<(Self, Tracker), String> {
        if spec.make_cwd {
            process::make_private_dir(&spec.cwd)
                .map_err(|error| format!("cannot make {}: {error}", spec.cwd.display()))?;
        }
        let own = process::own_executable_for_others();
        let family = Family::named(&spec.parser)?;
        let version = family.needs_version().then(|| ask_version(spec)).flatten();
        let start = Start {
            spec,
            version,
            dir: &home.0,
            hook_command: &format!("{own} pane-hook"),
            files: &Disk(spec),
        };
        let Invocation { parser, args, files, resumes } = family.start(&start)?;

        let mut command = process::command(&spec.command);
        command.args(args).current_dir(&spec.cwd).envs(std::env::var_os("TERM").map(|term| ("TERM", term)));
        let applies = |name: &String| {
            !OF_ANOTHER_TERMINAL.contains(&name.as_str()) || spec.chosen_variables.contains(name)
        };
        command
            .envs(spec.env.iter().filter(|(name, _)| applies(name)))
            .env("PWD", &spec.cwd)
            .env(MARK, &home.0);
        if parser.route() == Route::Editor {
            let own_editor = spec.env.get("VISUAL").or(spec.env.get("EDITOR"));
            command.envs(own_editor.map(|editor| (callback::OWN_EDITOR, editor)));
            command.env("VISUAL", format!("{own} pane-editor"));
        }
        let mut spawn = || {
            files.iter().try_for_each(|(path, text)| write_private(path, text.as_bytes()))?;
            // The host's own goes to its log. `reap` waits for the child.
            command.stderr(io::stdout().as_fd().try_clone_to_owned()?).spawn()
        };
        let child = spawn().map_err(|error| format!("spawn failed: {error}"))?;
        let tracker = Tracker::new(parser, resumes, version, Instant::now());
        Ok((Self { pid: Pid::from_child(&child), exit: None }, tracker))
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// There is no shell to type `fg` into.
    pub fn resume(&self) {
        let _ = rustix::process::kill_process(self.pid, Signal::CONT);
    }

    /// Collects every child that has exited, adopted ones too. Says how the CLI ended, if it has.
    pub fn reap(&mut self) -> Option<String> {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            if pid == self.pid && status.stopped() {
                self.resume();
            } else if pid == self.pid {
                self.exit = Some(ExitStatus::from_raw(status.as_raw()));
            }
        }
        self.exit.map(process::how_it_ended)
    }

    /// Ends the CLI and all that it ever started.
    pub fn stop(&mut self) {
        if self.reap().is_none() {
            // As when a terminal closes. An interactive shell ignores the second alone.
            for signal in [Signal::HUP, Signal::TERM] {
                let _ = rustix::process::kill_process(self.pid, signal);
            }
        }
        let give_up = Instant::now() + EXIT_PATIENCE;
        while self.reap().is_none() && Instant::now() < give_up {
            thread::sleep(Duration::from_millis(2));
        }
        process::kill_all(process::descendants);
        self.reap();
    }
}

fn ask_version(spec: &Spec) -> Option<Version> {
    let mut command = process::command(&spec.command);
    command.envs(&spec.env).current_dir(&spec.cwd);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let mut findings = Findings::default();
    runtime.block_on(process::ask(command, "", &Probe::VERSION, &mut findings, VERSION_PATIENCE)).ok()?;
    findings.version_number()
}

//! The CLI's process, on the host's own terminal.

use std::cell::OnceCell;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions};

use super::callback;
use super::dir::{DIR_VARIABLE, HostDir, HostSetup, write_private};
use super::files::WorkingDir;
use crate::harness::Version;
use crate::os;
use crate::os::jail::View;
use crate::terminal::parsers::{InputMethod, Invocation, ParserKind, Spec, StartContext, Tracker};

const VERSION_TIMEOUT: Duration = Duration::from_secs(10);
/// Time for the CLI to save its session before it is killed.
const EXIT_TIMEOUT: Duration = Duration::from_millis(1500);
/// These describe the daemon's terminal, and are not inherited. With `TMUX`, an agent's own tmux commands would reach
/// the bridge's server.
const TERMINAL_VARIABLES: &[&str] = &["TERM", "TERM_PROGRAM", "COLUMNS", "LINES", "TMUX", "TMUX_PANE"];

pub struct Cli {
    pid: Pid,
    exit: Option<ExitStatus>,
    is_jailed: bool,
    view: OnceCell<View>,
}

impl Cli {
    pub fn spawn(
        HostSetup { spec, access, program_in_jail, .. }: &HostSetup,
        dir: &HostDir,
    ) -> Result<(Self, Tracker)> {
        if spec.make_cwd {
            os::make_private_dir(&spec.cwd).with_context(|| format!("cannot make {}", spec.cwd.display()))?;
        } else {
            os::check_dir(&spec.cwd, *access)?;
        }
        let own = program_in_jail.clone().unwrap_or_else(os::own_executable_for_others);
        let kind = ParserKind::named(&spec.parser)?;
        let (version, hook_command) =
            (kind.oldest.and_then(|_| read_version(spec)), &format!("{own} pane-hook"));
        let context = StartContext { spec, version, dir: &dir.0, hook_command, files: &WorkingDir(spec) };
        let Invocation { parser, args, files, resumes } = kind.start(&context)?;

        let mut command = os::command(&spec.command);
        command.args(args).current_dir(&spec.cwd).envs(std::env::var_os("TERM").map(|term| ("TERM", term)));
        let applies = |name: &String| {
            !TERMINAL_VARIABLES.contains(&name.as_str()) || spec.chosen_variables.contains(name)
        };
        command
            .envs(spec.env.iter().filter(|(name, _)| applies(name)))
            .env("PWD", &spec.cwd)
            .env(DIR_VARIABLE, &dir.0);
        if parser.input_method() == InputMethod::Editor {
            let own_editor = spec.env.get("VISUAL").or(spec.env.get("EDITOR"));
            command.envs(own_editor.map(|editor| (callback::OWN_EDITOR, editor)));
            command.env("VISUAL", format!("{own} pane-editor"));
        }
        let mut spawn = || {
            files.iter().try_for_each(|(path, text)| write_private(path, text.as_bytes()))?;
            // The host's own standard error is its log, so the CLI's is set to the terminal. `reap` waits for the child.
            command.stderr(io::stdout().as_fd().try_clone_to_owned()?).spawn()
        };
        let child = spawn().context("spawn failed")?;
        let tracker = Tracker::new(parser, resumes, version, Instant::now());
        Ok((
            Self {
                pid: Pid::from_child(&child),
                exit: None,
                is_jailed: program_in_jail.is_some(),
                view: OnceCell::new(),
            },
            tracker,
        ))
    }

    /// The id that the CLI knows itself by.
    pub fn id(&self) -> u32 {
        self.view().map_or(self.pid.as_raw_pid().cast_unsigned(), |view| view.pid)
    }

    /// Opens a file that the CLI has named, as the CLI sees it.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        if self.is_jailed { self.view().ok_or(io::ErrorKind::NotFound)?.open(path) } else { File::open(path) }
    }

    fn view(&self) -> Option<&View> {
        if self.is_jailed && self.view.get().is_none() {
            let _ = self.view.set(View::of(self.pid)?);
        }
        self.view.get()
    }

    /// Continues a CLI that Ctrl-Z has stopped, since there is no shell to type `fg` into.
    pub fn resume(&self) {
        os::signal(&[self.pid, os::wrapped_command(self.pid)], Signal::CONT);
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
        self.exit.map(os::describe_exit)
    }

    /// Ends the CLI and all that it ever started.
    pub fn stop(&mut self) {
        if self.reap().is_none() {
            // SIGHUP is what a closing terminal sends. An interactive shell ignores SIGTERM alone.
            let cli = [os::wrapped_command(self.pid)];
            os::signal(&cli, Signal::HUP);
            os::signal(&cli, Signal::TERM);
        }
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.reap().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        os::kill_all(os::descendants);
        self.reap();
    }
}

fn read_version(spec: &Spec) -> Option<Version> {
    let mut command = os::command(&spec.command);
    command.envs(&spec.env).current_dir(&spec.cwd);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let printed = runtime.block_on(crate::readiness::probe::version(command, "", VERSION_TIMEOUT));
    Version::find_in(&printed.ok()??)
}

//! The host's main loop, which does the tracker's I/O.

use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use rustix::termios::{LocalModes, tcgetattr};

use super::callback;
use super::capture_schedule::CaptureSchedule;
use super::cli::Cli;
use super::dir::{HostDir, HostSetup};
use super::files::WorkingDir;
use super::inputs::{self, Input};
use super::journal::Journal;
use super::pane::Pane;
use super::transcript::Transcript;
use crate::supervise::{Received, Supervised};
use crate::terminal::link::{Command, Report};
use crate::terminal::parsers::{Action, CaptureRate, InputMethod, Tracker};
use crate::terminal::tmux::TmuxError;

const MAX_STATUS_BYTES: u64 = 64 << 10;
const MAX_QUEUED_INPUTS: usize = 16;
/// Reading the transcript costs next to nothing, unlike a capture.
const TRANSCRIPT_PERIOD: Duration = Duration::from_millis(10);
/// A tied host exits if its owner has not connected by then.
const FIRST_LINK_TIMEOUT: Duration = Duration::from_secs(30);
/// How many of the screen's last lines go in the message about the CLI's exit.
const EXIT_MESSAGE_LINES: usize = 12;
/// In canonical mode, which a program with no line editor uses, the kernel drops the rest of a longer line.
const MAX_CANONICAL_LINE_BYTES: usize = 4095;

pub fn run(dir: PathBuf) -> Result<()> {
    let _ = rustix::thread::set_name(c"bridge-pane");
    let dir = HostDir(dir);
    let setup =
        dir.take_setup().context("this subcommand is for the daemon to start; try `cli-bridge serve`")?;
    rustix::stdio::dup2_stderr(dir.open_log()?)?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .context("cannot become a subreaper")?;

    let id = std::env::var("TMUX_PANE").context("this is not a tmux pane")?;
    let pane = Pane { name: setup.spec.name.clone(), tmux: setup.tmux.clone(), id, dir: dir.0.clone() };
    pane.publish()?;
    let (sender, inputs) = mpsc::sync_channel(MAX_QUEUED_INPUTS);
    inputs::watch_signals(sender.clone())?;
    let link = inputs::listen(&dir, &sender).context("cannot listen for the daemon")?;
    let schedule = CaptureSchedule::new(inputs::watch_terminal(sender).is_ok());

    let journal = &mut Journal::new(dir.spool(), link);
    let why = match Cli::spawn(&setup, &dir) {
        Ok((cli, tracker)) => {
            let transcript = Transcript::new();
            Host { dir, setup, pane, journal, is_locked: false, cli, tracker, transcript, schedule }
                .serve(&inputs)
        }
        Err(error) => format!("{error:#}"),
    };
    journal.push(Report::Exited(why));
    journal.flush_and_sync();
    Ok(())
}

struct Host<'a> {
    dir: HostDir,
    setup: HostSetup,
    pane: Pane,
    journal: &'a mut Journal,
    /// Whether the pane's input is locked, or may be.
    is_locked: bool,
    cli: Cli,
    tracker: Tracker,
    transcript: Transcript,
    schedule: CaptureSchedule,
}

impl Host<'_> {
    /// Returns why the terminal ended.
    fn serve(mut self, inputs: &Receiver<Input>) -> String {
        let link_deadline = self.setup.is_tied.then(|| Instant::now() + FIRST_LINK_TIMEOUT);
        let why = loop {
            let (rate, now) = (self.capture_rate(), Instant::now());
            let next_capture = self.schedule.next(rate);
            // This comes before any input, so that a flood of hooks cannot put it off.
            if next_capture.is_some_and(|time| time <= now) {
                self.capture();
            }
            self.journal.flush();
            let next_read = (rate != CaptureRate::Idle).then_some(now + TRANSCRIPT_PERIOD);
            let link_deadline = link_deadline.filter(|_| !self.journal.link.was_ever_open());
            if link_deadline.is_some_and(|time| time <= now) {
                break "nobody came for it".into();
            }
            let input = match [next_capture, next_read, link_deadline].into_iter().flatten().min() {
                Some(time) => inputs.recv_timeout(time.saturating_duration_since(Instant::now())).ok(),
                None => inputs.recv().ok(),
            };
            match input.map(|input| self.on_input(input)) {
                Some(ControlFlow::Break(why)) => break why,
                Some(ControlFlow::Continue(())) => {}
                None => self.read_transcript(),
            }
            self.perform_actions();
        };
        self.cli.stop();
        self.read_transcript();
        self.tracker.on_exit(&why);
        self.perform_actions();
        why
    }

    fn capture_rate(&self) -> CaptureRate {
        match self.tracker.capture_rate() {
            // Only a capture leads to the unlock.
            CaptureRate::Idle if self.is_locked => CaptureRate::Normal,
            rate => rate,
        }
    }

    fn on_input(&mut self, input: Input) -> ControlFlow<String> {
        match input {
            Input::Link(event) => match self.journal.on_link_event(event) {
                Some(Received::Command(command)) => return self.on_command(command),
                Some(Received::Unlinked) if self.setup.is_tied => return self.on_command(Command::Quit),
                Some(Received::Unlinked) | None => {}
            },
            Input::Callback(message, mut caller) => {
                drop(caller.write_all(self.on_callback(&message).as_bytes()))
            }
            Input::TerminalUsed { had_keys } => {
                if had_keys {
                    self.tracker.on_keys(Instant::now());
                }
                self.schedule.on_use(had_keys);
            }
            Input::ChildExited => {
                return self.cli.reap().map_or(ControlFlow::Continue(()), |how| self.on_exit(&how));
            }
            Input::Suspend => self.cli.resume(),
            Input::Terminate => return ControlFlow::Break("its terminal was closed".into()),
        }
        ControlFlow::Continue(())
    }

    fn on_command(&mut self, command: Command) -> ControlFlow<String> {
        match command {
            Command::Request(number, request) => {
                self.journal.last_request = number;
                self.tracker.on_request(number, request);
                self.schedule.is_urgent = true;
            }
            Command::Acknowledge(_) if self.tracker.is_in_turn() => {}
            Command::Acknowledge(report) => self.journal.forget_up_to(report),
            Command::Quit => return ControlFlow::Break("the session was killed".into()),
        }
        ControlFlow::Continue(())
    }

    /// Returns the reply.
    fn on_callback(&mut self, message: &[u8]) -> String {
        match message.split_first() {
            Some((&callback::HOOK, payload)) => {
                // The CLI waits for most hooks, so whatever it has written came before this hook.
                self.read_transcript();
                self.schedule.on_use(false);
                self.tracker.on_hook(payload, Instant::now()).into()
            }
            Some((&callback::EDITOR, _)) => self.tracker.on_editor(Instant::now()).unwrap_or_default(),
            _ => String::new(),
        }
    }

    fn on_exit(&mut self, how: &str) -> ControlFlow<String> {
        // The CLI may have lost the session. The client still wants a terminal, and is told that it is a new one.
        if self.tracker.is_starting() && self.setup.spec.resume.take().is_some() {
            self.cli.stop();
            let _ = io::stdout().write_all(b"\x1bc").and_then(|()| io::stdout().flush());
            match Cli::spawn(&self.setup, &self.dir) {
                Ok((cli, tracker)) => {
                    self.cli = cli;
                    self.tracker.replace(tracker);
                }
                Err(error) => return ControlFlow::Break(format!("{error:#}")),
            }
            return ControlFlow::Continue(());
        }
        let Ok(screen) = self.pane.capture(false) else {
            return ControlFlow::Break(format!("the CLI {how}"));
        };
        let lines =
            Vec::from_iter(screen.lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()));
        let tail = lines[lines.len().saturating_sub(EXIT_MESSAGE_LINES)..].join("\n");
        if let Ok(screen) = self.pane.capture(self.needs_scrollback()) {
            self.tracker.on_last_screen(screen);
        }
        ControlFlow::Break(format!("the CLI {how}{}{tail}", if tail.is_empty() { "" } else { ": " }))
    }

    fn needs_scrollback(&self) -> bool {
        self.tracker.parser().input_method() == InputMethod::Line
    }

    fn capture(&mut self) {
        let status_file = self.tracker.parser().status_file(self.cli.id());
        let status = status_file
            .and_then(|path| io::read_to_string(self.cli.open(&path).ok()?.take(MAX_STATUS_BYTES)).ok());
        match self.pane.capture(self.needs_scrollback()) {
            Ok(mut screen) => {
                screen.status = status;
                let location = self.tracker.transcript(Instant::now());
                if let Some(session) = self.transcript.locate(location, self.tracker.parser()) {
                    self.journal.push(Report::Session(session));
                }
                self.read_transcript();
                // Keys that a busy CLI has yet to read have raised no inotify event.
                if rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|unread| unread > 0) {
                    self.tracker.on_keys(Instant::now());
                }
                self.tracker.on_screen(screen, &WorkingDir(&self.setup.spec), Instant::now());
                self.update_input_lock();
            }
            Err(error @ TmuxError::TimedOut) => self.tracker.on_tmux_timeout(error.into(), Instant::now()),
            // The server is exiting, and a hang-up follows.
            Err(_) => {}
        }
        self.perform_actions();
        self.schedule.on_capture(self.capture_rate());
    }

    fn read_transcript(&mut self) {
        self.schedule.is_urgent |= self
            .transcript
            .read(|path| self.cli.open(path), |line| self.tracker.on_record(line, Instant::now()));
    }

    fn update_input_lock(&mut self) {
        let must_lock = self.tracker.is_answering();
        match (must_lock != self.is_locked).then(|| self.pane.lock_input(must_lock)) {
            Some(Ok(())) => self.is_locked = must_lock,
            // The answer fails. A lock that timed out may still take effect, so it has to be undone.
            Some(Err(error)) if must_lock => {
                self.is_locked = true;
                self.tracker.finish_task(Err(error.into()), Instant::now());
            }
            // An unlock is tried again after the next capture.
            Some(Err(_)) | None => {}
        }
    }

    fn perform_actions(&mut self) {
        let (pane, mut has_failed) = (&self.pane, false);
        for action in self.tracker.take_actions() {
            let is_key = matches!(action, Action::Key(_));
            let result = match action {
                Action::Report(report) => {
                    let is_end = matches!(report, Report::Ended { .. });
                    self.journal.push(report);
                    if is_end {
                        self.transcript.ignore_before = SystemTime::now();
                        self.journal.flush_and_sync();
                    }
                    continue;
                }
                // Each input relies on the one before it.
                _ if has_failed => continue,
                Action::Key(key) => pane.input("", Some(&key), self.is_locked),
                Action::Paste(text) => pane.input(&text, None, self.is_locked),
                // This is one call, so that a timeout cannot leave the text on the line without its Enter.
                Action::Line(text) => {
                    check_line_length(&text).and_then(|()| pane.input(&text, Some("Enter"), self.is_locked))
                }
                Action::ClearScrollback => pane.clear_scrollback(),
            };
            has_failed = result.is_err();
            match result {
                Ok(()) => {}
                Err(error @ TmuxError::TimedOut) if is_key => {
                    self.tracker.on_tmux_timeout(error.into(), Instant::now())
                }
                Err(error) => self.tracker.finish_task(Err(error.into()), Instant::now()),
            }
        }
        if has_failed {
            self.perform_actions();
        }
    }
}

fn check_line_length(text: &str) -> Result<(), TmuxError> {
    let is_canonical =
        tcgetattr(io::stdin()).map_err(io::Error::from)?.local_modes.contains(LocalModes::ICANON);
    if is_canonical && text.split('\n').any(|line| line.len() > MAX_CANONICAL_LINE_BYTES) {
        let message =
            format!("this program's terminal takes lines of at most {MAX_CANONICAL_LINE_BYTES} bytes");
        return Err(io::Error::other(message).into());
    }
    Ok(())
}

//! The host's loop: it does the tracker's I/O.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::ops::ControlFlow;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::cli::Cli;
use super::files::Disk;
use super::inputs::{self, Input, Inputs};
use super::journal::Journal;
use super::looks::Looks;
use super::transcript::Transcript;
use super::window::Window;
use super::{Address, Home, Settle, callback};
use crate::harness::tui::{Action, Pace, Spec, Tracker};
use crate::turn::terminal::link::{Command, Report};

const MAX_WAITING_INPUTS: usize = 16;
/// Reading costs next to nothing, unlike a look.
const TRANSCRIPT_PERIOD: Duration = Duration::from_millis(10);
/// For an owner to come and hear how the CLI ended.
const FIRST_LINK_PATIENCE: Duration = Duration::from_secs(30);
const LAST_WORDS_LINES: usize = 12;

pub fn run(dir: PathBuf) -> Result<()> {
    let _ = rustix::thread::set_name(c"bridge-pane");
    let home = Home(dir);
    let Settle { spec, tmux, is_tied, access } =
        home.take_settle().context("this subcommand is for the daemon to start; try `cli-bridge serve`")?;
    rustix::stdio::dup2_stderr(OpenOptions::new().create(true).append(true).mode(0o600).open(home.log())?)?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .context("cannot become a subreaper")?;

    let window = Window { tmux, pane: std::env::var("TMUX_PANE").context("this is not a tmux pane")? };
    home.publish(&Address { name: spec.name.clone(), tmux: window.tmux.clone(), pane: window.pane.clone() })?;
    let (inputs, arrivals) = mpsc::sync_channel(MAX_WAITING_INPUTS);
    inputs::watch_signals(inputs.clone())?;
    inputs::watch_listeners(home.listen().context("cannot listen for the daemon")?, &inputs)?;
    let is_watched = inputs::watch_terminal(inputs.clone()).is_ok();

    let mut journal = Journal::new(home.journal());
    let usable = if spec.make_cwd { Ok(()) } else { crate::process::check_dir(&spec.cwd, access) };
    let why = match usable.and_then(|()| Cli::spawn(&spec, &home)) {
        Err(why) => why,
        Ok((cli, tracker)) => Host {
            journal: &mut journal,
            inputs: &inputs,
            transcript: Transcript::new(),
            looks: Looks::new(is_watched),
            last_request: 0,
            is_input_locked: false,
            home,
            spec,
            window,
            is_tied,
            cli,
            tracker,
        }
        .serve(&arrivals),
    };
    journal.push(Report::Exited(why));
    journal.flush();
    journal.sync_if_alone();
    Ok(())
}

struct Host<'a> {
    home: Home,
    spec: Spec,
    window: Window,
    is_tied: bool,
    inputs: &'a Inputs,
    journal: &'a mut Journal,
    last_request: u64,
    is_input_locked: bool,
    cli: Cli,
    tracker: Tracker,
    transcript: Transcript,
    looks: Looks,
}

impl Host<'_> {
    /// Returns how it all ended.
    fn serve(mut self, arrivals: &Receiver<Input>) -> String {
        let began = Instant::now();
        let why = loop {
            let (pace, now) = (self.tracker.pace(), Instant::now());
            let next_look = self.looks.next(pace);
            // Checked before any input, so that a flood of hooks cannot put it off.
            if next_look.is_some_and(|look| look <= now) {
                self.look();
            }
            self.journal.flush();
            let next_read = (pace != Pace::Resting).then_some(now + TRANSCRIPT_PERIOD);
            let abandon_at =
                (self.is_tied && self.journal.links_opened == 0).then_some(began + FIRST_LINK_PATIENCE);
            if abandon_at.is_some_and(|time| time <= now) {
                break "nobody came for it".into();
            }
            let input = match [next_look, next_read, abandon_at].into_iter().flatten().min() {
                Some(deadline) => {
                    arrivals.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
                }
                None => arrivals.recv().ok(),
            };
            match input.map(|input| self.handle(input)) {
                Some(ControlFlow::Break(why)) => break why,
                Some(ControlFlow::Continue(())) => {}
                None => self.read_transcript(),
            }
            self.act();
        };
        self.cli.stop();
        self.read_transcript();
        self.tracker.on_exit(&why);
        self.act();
        why
    }

    fn handle(&mut self, input: Input) -> ControlFlow<String> {
        let is_live = |link: u64| link == self.journal.links_opened;
        match input {
            Input::Linked(link) => self.journal.adopt(link, self.last_request, self.inputs),
            Input::Command(link, command) if is_live(link) => return self.obey(command),
            Input::Unlinked(link) if is_live(link) && self.is_tied => return self.obey(Command::Quit),
            Input::Unlinked(link) if is_live(link) => self.journal.unlink(),
            Input::Command(..) | Input::Unlinked(_) => {}
            Input::Callback(message, mut caller) => drop(caller.write_all(self.answer(&message).as_bytes())),
            Input::TerminalUsed { had_keys } => {
                if had_keys {
                    self.tracker.on_keys(Instant::now());
                }
                self.looks.note_use(had_keys);
            }
            Input::ChildExited => {
                return self.cli.reap().map_or(ControlFlow::Continue(()), |how| self.on_exit(&how));
            }
            Input::Suspend => self.cli.resume(),
            Input::Terminate => return ControlFlow::Break("its terminal was closed".into()),
        }
        ControlFlow::Continue(())
    }

    fn obey(&mut self, command: Command) -> ControlFlow<String> {
        match command {
            Command::Request(number, request) => {
                self.last_request = number;
                self.tracker.on_request(number, request);
                self.looks.hurry();
            }
            Command::Acknowledge(_) if self.tracker.is_in_turn() => {}
            Command::Acknowledge(report) => self.journal.forget_up_to(report),
            Command::Quit => return ControlFlow::Break("the session was killed".into()),
        }
        ControlFlow::Continue(())
    }

    fn answer(&mut self, message: &[u8]) -> String {
        match message.split_first() {
            Some((&callback::HOOK, payload)) => {
                // The CLI waits for most hooks, so whatever it has written came before this one.
                self.read_transcript();
                let answer = self.tracker.on_hook(payload, Instant::now());
                self.looks.note_use(false);
                answer
            }
            Some((&callback::EDITOR, _)) => self.tracker.on_editor(Instant::now()).unwrap_or_default(),
            _ => String::new(),
        }
    }

    fn on_exit(&mut self, how: &str) -> ControlFlow<String> {
        let screen = self.window.look(false).unwrap_or_default();
        let lines =
            Vec::from_iter(screen.lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()));
        let last_words = lines[lines.len().saturating_sub(LAST_WORDS_LINES)..].join("\n");
        // The CLI may have lost the session. Its client still wants a terminal, and is told that it is new.
        if self.tracker.is_starting() && self.spec.resume.take().is_some() {
            self.cli.stop();
            print!("\x1bc");
            let _ = std::io::stdout().flush();
            match Cli::spawn(&self.spec, &self.home) {
                Ok(started) => (self.cli, self.tracker) = started,
                Err(why) => return ControlFlow::Break(why),
            }
            return ControlFlow::Continue(());
        }
        self.tracker.on_last_screen(self.window.look(self.tracker.wants_scrollback()).unwrap_or_default());
        ControlFlow::Break(format!(
            "the CLI {how}{}{last_words}",
            if last_words.is_empty() { "" } else { ": " }
        ))
    }

    fn look(&mut self) {
        let status_file = self.tracker.parser().status_file(self.cli.id());
        let status = status_file.and_then(|path| fs::read_to_string(path).ok());
        // This fails when the server is going, and a hang-up follows.
        if let Ok(mut screen) = self.window.look(self.tracker.wants_scrollback()) {
            screen.status = status;
            let whereabouts = self.tracker.transcript(Instant::now());
            if let Some(session) = self.transcript.locate(whereabouts, self.tracker.parser()) {
                self.tracker.on_session(session);
            }
            self.read_transcript();
            // A busy CLI has yet to read them, so the watch on the terminal has not told of them.
            if rustix::io::ioctl_fionread(std::io::stdin()).is_ok_and(|unread| unread > 0) {
                self.tracker.on_keys(Instant::now());
            }
            self.tracker.on_screen(screen, &Disk(&self.spec), Instant::now());
            self.act();
        }
        self.looks.note_look(self.tracker.pace());
    }

    fn read_transcript(&mut self) {
        if self.transcript.read(|line| self.tracker.on_record(line, Instant::now())) {
            self.looks.hurry();
        }
    }

    fn act(&mut self) {
        let Window { tmux, pane } = &self.window;
        let mut failure = None;
        if self.tracker.is_answering() != self.is_input_locked {
            match tmux.lock_input(pane, !self.is_input_locked) {
                Ok(()) => self.is_input_locked = !self.is_input_locked,
                // The answer fails with a lock that could not be taken. An unlock is tried again at the next call.
                Err(error) => failure = Some(error).filter(|_| !self.is_input_locked),
            }
        }
        for action in self.tracker.take_actions() {
            let done = match action {
                Action::Report(report) => {
                    let is_end = matches!(report, Report::Ended { .. });
                    self.journal.push(report);
                    if is_end {
                        self.transcript.news_since = SystemTime::now();
                        self.journal.flush();
                        self.journal.sync_if_alone();
                    }
                    continue;
                }
                // Such as the Enter after a paste that was refused.
                _ if failure.is_some() => continue,
                Action::Key(key) if self.is_input_locked => tmux.press_while_locked(pane, &key),
                Action::Key(key) => tmux.press(pane, &key),
                Action::Paste(text) => tmux.paste(pane, &text),
                Action::Line(text) => self.window.paste_lines(&text),
                Action::ClearScrollback => tmux.clear_scrollback(pane),
            };
            failure = done.err();
        }
        if let Some(error) = failure {
            self.tracker.on_action_failed(&error.to_string(), Instant::now());
            self.act();
        }
    }
}

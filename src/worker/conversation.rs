//! Runs turns on a CLI: starts and replaces the process, keeps the deadlines, and cleans up after it.

use std::io;
use std::time::{Duration, Instant};

use super::Home;
use super::cli::{self, Cli, LineTooLong};
use super::inputs::{Inputs, Serial};
use super::link::{self, Job, Report};
use super::spool::Spool;
use super::transcript::Transcript;
use crate::harness::Step;
use crate::process::{self, Process, Ticks};
use crate::turn::{Failure, FailureKind, Outcome};

/// For a CLI to open its session. One that waits at a login prompt never does.
const STARTUP_TIME: Duration = Duration::from_secs(120);
/// For a CLI to end its turn when asked.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// Between a CLI's exit and the end of its output, which a child of its may hold open.
const LAST_WORDS_TIME: Duration = Duration::from_millis(200);
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct Conversation {
    home: Home,
    inputs: Inputs,
    cli: Option<Cli>,
    clis_started: Serial,
    /// When to give up a CLI that has exited or closed its output.
    dying_until: Option<Instant>,
    turn: Option<ActiveTurn>,
    /// The last run's, kept after it ends.
    pub spool: Option<Spool>,
    pub left_running: bool,
}

struct ActiveTurn {
    job: Box<Job>,
    began: Instant,
    /// Processes born from here on are this turn's.
    began_ticks: Ticks,
    has_session: bool,
    transcript: Transcript,
    /// Once the CLI has been asked to stop: the outcome, and how long to wait for it.
    stopping: Option<(Outcome, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cleanup {
    Nothing,
    /// Kill what the turn started.
    Turn,
    /// And the CLI as well.
    TurnAndCli,
}

impl Conversation {
    pub fn new(home: Home, inputs: Inputs) -> Self {
        Self {
            home,
            inputs,
            cli: None,
            clis_started: 0,
            dying_until: None,
            turn: None,
            spool: None,
            left_running: false,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.turn.is_some()
    }

    pub fn start(&mut self, run: &str, job: Box<Job>) {
        cli::reap(self.cli.as_mut());
        let continues = |cli: &Cli| cli.continues(&job.launch, job.resume.as_deref(), &job.turn);
        if self.dying_until.is_some() || !self.cli.as_ref().is_some_and(continues) {
            self.stop_cli();
        }
        let (run_id, on) = (&job.run_id, if self.cli.is_some() { "its live" } else { "a new" });
        tracing::info!(run_id, harness = job.harness, "the worker began run {run_id} on {on} CLI");
        let spool = self.spool.insert(Spool::new(self.home.spool()));
        spool.push(&Report::Began { version: link::VERSION, run: run.into() });
        self.turn = Some(ActiveTurn {
            job,
            began: Instant::now(),
            began_ticks: Ticks::now(),
            has_session: false,
            transcript: Transcript::default(),
            stopping: None,
        });
        self.begin();
    }

    /// Ends the turn early with `outcome`, giving the CLI a moment to save its session.
    pub fn stop(&mut self, outcome: Outcome) {
        let (Some(turn @ ActiveTurn { stopping: None, .. }), Some(cli)) = (&mut self.turn, &mut self.cli)
        else {
            return;
        };
        turn.stopping = Some((outcome, Instant::now() + SETTLE_TIME));
        let mut steps = Vec::new();
        cli.driver.interrupt(&mut steps);
        self.take_steps(steps);
    }

    /// Ends the turn, the CLI, and all that it ever started.
    pub fn shut_down(&mut self) {
        self.abort(FailureKind::Interrupted, "its worker was told to stop");
        self.stop_cli();
        process::kill_all(process::descendants);
        cli::reap(None);
    }

    pub fn on_output(&mut self, serial: Serial, output: &[u8]) {
        let Some(cli) = self.cli.as_mut().filter(|cli| cli.serial == serial) else { return };
        let mut steps = Vec::new();
        let read = cli.read(output, &mut steps);
        if let Some(deadline) = &mut self.dying_until {
            *deadline = Instant::now() + LAST_WORDS_TIME;
        }
        self.take_steps(steps);
        if let Err(LineTooLong) = read {
            self.abort(FailureKind::OutputTooLarge, "it printed a line of over 64 MiB");
        }
    }

    pub fn on_output_closed(&mut self, serial: Serial) {
        if self.cli.as_ref().is_some_and(|cli| cli.serial == serial) {
            // Its last line may lack a newline.
            self.dying_until = Some(Instant::now());
            self.on_output(serial, b"\n");
        }
    }

    pub fn on_child_exited(&mut self) {
        cli::reap(self.cli.as_mut());
        if self.cli.as_ref().is_some_and(Cli::has_exited) {
            self.dying_until.get_or_insert(Instant::now() + LAST_WORDS_TIME);
        }
    }

    /// When [`on_deadline`](Self::on_deadline) is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.dying_until.into_iter().chain(self.turn.as_ref().and_then(ActiveTurn::deadline)).min()
    }

    pub fn on_deadline(&mut self) {
        if self.dying_until.is_some_and(|deadline| deadline <= Instant::now()) {
            let obituary = self.cli.as_ref().map(Cli::obituary).unwrap_or_default();
            return self.abort(FailureKind::Crashed, &obituary);
        }
        let Some(turn) = &self.turn else { return };
        if turn.stopping.is_some() {
            return self.abort(FailureKind::Crashed, "it did not stop when asked");
        }
        let waited = humantime::format_duration(turn.allowance().unwrap_or_default());
        let what = if turn.has_session { "finish" } else { "start its session" };
        let failure = Failure::new(FailureKind::TimedOut, format!("it did not {what} within {waited}"));
        self.stop(turn.explain(failure));
    }

    /// Hands the turn to the CLI, starting one if need be.
    fn begin(&mut self) {
        let Some(ActiveTurn { job, .. }) = &mut self.turn else { return };
        if job.resume.is_none() {
            job.turn.messages.splice(..0, std::mem::take(&mut job.history));
            job.turn.system_is_new = true;
        }
        let cli = match &mut self.cli {
            Some(cli) => cli,
            vacancy => {
                self.clis_started += 1;
                match spawn(self.clis_started, job, &self.home, &self.inputs) {
                    Ok(cli) => vacancy.insert(cli),
                    Err(failure) => return self.abort(failure.kind, &failure.message),
                }
            }
        };
        let mut steps = Vec::new();
        cli.driver.begin(&job.turn, &mut steps);
        self.take_steps(steps);
    }

    fn take_steps(&mut self, steps: Vec<Step>) {
        let serial = self.clis_started;
        for step in steps {
            // A step may replace the CLI, and the rest were meant for the old one.
            if self.clis_started == serial {
                self.take_step(step);
            }
        }
    }

    fn take_step(&mut self, step: Step) {
        let Some(cli) = &mut self.cli else { return };
        if let Step::Write(line) = step {
            if !cli.write(line) {
                self.abort(FailureKind::Crashed, "it stopped reading its input");
            }
            return;
        }
        let (Some(turn), Some(spool)) = (&mut self.turn, &mut self.spool) else { return };
        match step {
            Step::Write(_) => {}
            Step::ProcessGroups(groups) => cli.other_groups = groups,
            Step::Session(id) => {
                turn.has_session = true;
                cli.session = Some(id.clone());
                spool.push(&Report::Session { id, resumed: turn.job.resume.is_some() });
            }
            Step::Accepted => spool.push(&Report::Accepted),
            Step::Event(event) => {
                spool.push(&turn.transcript.number(event));
                if spool.bytes() > turn.job.max_output_bytes {
                    let message =
                        format!("its output passed runs.max_output_bytes ({})", turn.job.max_output_bytes);
                    self.abort(FailureKind::OutputTooLarge, &message);
                }
            }
            Step::Done { finish, usage } => {
                let usage = usage.unwrap_or_else(|| turn.transcript.estimate_usage(&turn.job.turn));
                self.end(Outcome::Done { finish, usage }, Cleanup::Nothing);
            }
            Step::Failed(failure) => {
                // A new process reads the login again.
                let is_spent = matches!(failure.kind, FailureKind::NotLoggedIn | FailureKind::Crashed);
                let outcome = turn.explain(failure);
                self.end(outcome, if is_spent { Cleanup::TurnAndCli } else { Cleanup::Nothing });
            }
            Step::Interrupted => self.end(Outcome::Cancelled, Cleanup::Turn),
            Step::SessionLost if turn.job.resume.is_some() && turn.stopping.is_none() => {
                turn.job.resume = None;
                self.stop_cli();
                self.begin();
            }
            Step::SessionLost => self.abort(FailureKind::Crashed, "it could not open a session"),
        }
    }

    /// Gives up the CLI, and the turn if there is one.
    fn abort(&mut self, kind: FailureKind, message: &str) {
        match &self.turn {
            Some(turn) => self.end(turn.explain(Failure::new(kind, message)), Cleanup::TurnAndCli),
            None => self.stop_cli(),
        }
    }

    fn end(&mut self, outcome: Outcome, cleanup: Cleanup) {
        let Some(turn) = self.turn.take() else { return };
        // Whatever the CLI says after being asked to stop, the turn was stopped.
        let (outcome, cleanup) = match turn.stopping {
            Some((stopped, _)) if cleanup == Cleanup::Nothing => (stopped, Cleanup::Turn),
            Some((stopped, _)) => (stopped, cleanup),
            None => (outcome, cleanup),
        };
        let (run_id, status) = (&turn.job.run_id, outcome.status().as_str());
        tracing::info!(run_id, harness = turn.job.harness, status, "the worker ended run {run_id}");
        if cleanup != Cleanup::Nothing {
            self.kill_since(turn.began_ticks, cleanup == Cleanup::TurnAndCli);
        }
        if turn.transcript.used_tools || self.left_running {
            self.left_running = process::descendants().iter().any(|process| !self.belongs_to_cli(process));
        }
        if let Some(spool) = &mut self.spool {
            spool.push(&Report::Ended { outcome, left_running: self.left_running });
            spool.close();
        }
    }

    /// A CLI's own interrupt misses what its commands detached, so this does not rely on it.
    fn kill_since(&mut self, began: Ticks, replace_cli: bool) {
        let newborn =
            || -> Vec<Process> { process::descendants().into_iter().filter(|p| p.born >= began).collect() };
        // Killing one of its own group, such as an MCP server, would leave the CLI half working.
        if replace_cli || newborn().iter().any(|process| self.belongs_to_cli(process)) {
            self.stop_cli();
        }
        process::kill_all(newborn);
        cli::reap(self.cli.as_mut());
    }

    fn belongs_to_cli(&self, process: &Process) -> bool {
        self.cli.as_ref().is_some_and(|cli| cli.is_in_group(process))
    }

    fn stop_cli(&mut self) {
        self.dying_until = None;
        if let Some(cli) = self.cli.take() {
            cli.stop();
        }
    }
}

impl ActiveTurn {
    fn allowance(&self) -> Option<Duration> {
        self.job.timeout.into_iter().chain((!self.has_session).then_some(STARTUP_TIME)).min()
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.stopping {
            Some((_, deadline)) => Some(*deadline),
            None => self.began.checked_add(self.allowance()?),
        }
    }

    /// Says whose failure it is, and what to do about it.
    fn explain(&self, mut failure: Failure) -> Outcome {
        let Job { harness, login_fix, .. } = &*self.job;
        let said = &failure.message[..failure.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        failure.message = match failure.kind {
            FailureKind::NotLoggedIn => format!("{harness} is not logged in: {login_fix}. It said: {said}"),
            _ => format!("{harness}: {said}"),
        };
        Outcome::Failed(failure)
    }
}

fn spawn(serial: Serial, job: &Job, home: &Home, inputs: &Inputs) -> Result<Cli, Failure> {
    let cwd = &job.launch.cwd;
    if job.make_cwd {
        let cannot =
            |error| Failure::new(FailureKind::Internal, format!("cannot make {}: {error}", cwd.display()));
        process::make_private_dir(cwd).map_err(cannot)?;
    }
    Cli::spawn(serial, &job.launch, job.resume.as_deref(), &job.turn, home, inputs).map_err(|error| {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => FailureKind::CliMissing,
            _ => FailureKind::Crashed,
        };
        let program = job.launch.command.first().map_or("", String::as_str);
        Failure::new(kind, format!("cannot start {program} in {}: {error}", cwd.display()))
    })
}

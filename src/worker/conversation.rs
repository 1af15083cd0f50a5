//! Runs turns on a CLI: starts and replaces the process, keeps the deadlines, and cleans up after it.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::cli::{Cli, LineTooLong};
use super::inputs::{Inputs, Serial};
use super::link::{self, Job, Report};
use super::spool::Spool;
use super::transcript::Transcript;
use super::{Home, child, session_file};
use crate::harness::Step;
use crate::process::{self, Process, Ticks};
use crate::turn::{Failure, FailureKind, Outcome};

/// For a CLI to open its session. One that waits at a login prompt never does.
const STARTUP_TIME: Duration = Duration::from_secs(120);
/// For a CLI to end its turn when asked.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// Between a CLI's exit and the end of its output, which a child of its may hold open.
const LAST_WORDS_TIME: Duration = Duration::from_millis(200);
const PAUSE_TIME: Duration = Duration::from_millis(20);
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct Conversation {
    home: Home,
    inputs: Inputs,
    cli: Option<Cli>,
    clis_started: u64,
    processes_started: Serial,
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
    retries: u32,
    transcript: Transcript,
    /// Once the CLI has been asked to stop: the outcome, and how long to wait for it.
    stopping: Option<(Outcome, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
            processes_started: 0,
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
        self.reap();
        if self.dying_until.is_some() || !self.cli.as_ref().is_some_and(|cli| cli.continues(&job)) {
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
            retries: 0,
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
        self.reap();
    }

    pub fn on_output(&mut self, serial: Serial, output: &[u8]) {
        let Some(cli) = self.cli.as_mut().filter(|cli| cli.child.serial == serial) else { return };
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

    pub fn on_log(&mut self, serial: Serial, line: &str) {
        let Some(cli) = self.cli.as_mut().filter(|cli| cli.child.serial == serial) else { return };
        let mut steps = Vec::new();
        cli.driver.on_log(line, &mut steps);
        self.take_steps(steps);
    }

    pub fn on_output_closed(&mut self, serial: Serial) {
        if self.cli.as_ref().is_some_and(|cli| cli.child.serial == serial) {
            // Its last line may lack a newline.
            self.dying_until = Some(Instant::now());
            self.on_output(serial, b"\n");
        }
    }

    pub fn on_child_exited(&mut self) {
        self.reap();
        if self.cli.as_ref().is_some_and(|cli| cli.child.exit.is_some()) {
            self.dying_until.get_or_insert(Instant::now() + LAST_WORDS_TIME);
        }
    }

    /// When [`on_deadline`](Self::on_deadline) is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.dying_until.into_iter().chain(self.turn.as_ref().and_then(ActiveTurn::deadline)).min()
    }

    pub fn on_deadline(&mut self) {
        if self.dying_until.is_some_and(|deadline| deadline <= Instant::now()) {
            self.reap();
            return match self.cli.as_mut().filter(|_| self.turn.is_some()).map(Cli::on_exit) {
                Some(Ok(steps)) => self.take_steps(steps),
                Some(Err(obituary)) => self.abort(FailureKind::Crashed, &obituary),
                None => self.stop_cli(),
            };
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
                self.processes_started += 1;
                match Cli::spawn(self.processes_started, job, &self.home, &self.inputs) {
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
            if self.clis_started == serial
                && let Err(failure) = self.take_step(step)
            {
                self.abort(failure.kind, &failure.message);
            }
        }
    }

    fn take_step(&mut self, step: Step) -> Result<(), Failure> {
        let Some(cli) = &mut self.cli else { return Ok(()) };
        match step {
            Step::Write(line) => {
                if !cli.child.write(line) {
                    return Err(Failure::new(FailureKind::Crashed, "it stopped reading its input"));
                }
            }
            Step::CloseInput => cli.child.close_input(),
            Step::Run(args) => {
                self.processes_started += 1;
                self.dying_until = None;
                cli.run_again(self.processes_started, &args, &self.inputs)?;
            }
            Step::Pause => std::thread::sleep(PAUSE_TIME),
            Step::ReadFile(file) => {
                let mut steps = Vec::new();
                cli.driver.on_file(&session_file::read_tail(&file).unwrap_or_default(), &mut steps);
                self.take_steps(steps);
            }
            Step::WriteFile(file, text) => match session_file::write(&file, &text) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => self.on_news(Step::SessionLost),
                Err(error) => {
                    return Err(Failure::new(
                        FailureKind::Internal,
                        format!("cannot write {}: {error}", file.name),
                    ));
                }
            },
            Step::ProcessGroups(groups) => cli.child.other_groups = groups,
            Step::Started => cli.child.claim_descendants(),
            news => self.on_news(news),
        }
        Ok(())
    }

    /// Takes the steps that are about the turn, and not about the process.
    fn on_news(&mut self, step: Step) {
        let (Some(cli), Some(turn), Some(spool)) = (&mut self.cli, &mut self.turn, &mut self.spool) else {
            return;
        };
        match step {
            Step::Session(id) => {
                turn.has_session = true;
                cli.session = Some(id.clone());
                spool.push(&Report::Session { id, resumed: turn.job.resume.is_some() });
            }
            Step::Accepted => spool.push(&Report::Accepted),
            Step::Retrying(failure) => {
                if turn.gives_up_after(failure.kind) {
                    let outcome = turn.explain(failure);
                    self.stop(outcome);
                }
            }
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
                let outcome = turn.explain(failure);
                self.end(outcome, Cleanup::Nothing);
            }
            Step::Interrupted => self.end(Outcome::Cancelled, Cleanup::Turn),
            Step::SessionLost if turn.job.resume.is_some() && turn.stopping.is_none() => {
                turn.job.resume = None;
                self.stop_cli();
                self.begin();
            }
            Step::SessionLost => self.abort(FailureKind::Crashed, "it could not open a session"),
            _ => {}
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
            Some((stopped, _)) if spends_cli(&outcome) => (stopped, Cleanup::TurnAndCli),
            Some((stopped, _)) => (stopped, cleanup.max(Cleanup::Turn)),
            None => (outcome, cleanup),
        };
        let cleanup = if spends_cli(&outcome) { Cleanup::TurnAndCli } else { cleanup };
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
        self.reap();
    }

    fn reap(&mut self) {
        child::reap(self.cli.as_mut().map(|cli| &mut cli.child));
    }

    fn belongs_to_cli(&self, process: &Process) -> bool {
        self.cli.as_ref().is_some_and(|cli| cli.child.is_part(process))
    }

    fn stop_cli(&mut self) {
        self.dying_until = None;
        if let Some(mut cli) = self.cli.take() {
            cli.child.stop();
        }
    }
}

/// A new process reads the login again, and starts its servers again.
fn spends_cli(outcome: &Outcome) -> bool {
    use FailureKind::{Crashed, McpServer, NotLoggedIn};

    matches!(outcome.failure_kind(), Some(NotLoggedIn | Crashed | McpServer))
}

impl ActiveTurn {
    /// Some CLIs retry for minutes, or for ever. That is worth it only once there is work to lose.
    fn gives_up_after(&mut self, failed_call: FailureKind) -> bool {
        self.retries += 1;
        let is_refusal = matches!(failed_call, FailureKind::NotLoggedIn | FailureKind::RateLimited);
        self.transcript.is_empty() && self.retries >= if is_refusal { 2 } else { 5 }
    }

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

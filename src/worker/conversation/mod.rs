//! Runs turns on a CLI: starts and replaces the process, keeps the deadlines, and cleans up after it.

mod active_turn;
mod pause;
mod start;
mod steps;

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::cli::Cli;
use super::inputs::{Inputs, Serial};
use super::link::{self, Job, Report};
use super::place::{self, Place};
use super::relay::Relay;
use super::spool::Spool;
use super::{Home, child};
use crate::harness::LineTooLong;
use crate::process::container::Container;
use crate::process::{self, Process, Ticks};
use crate::turn::{Failure, FailureKind, Outcome};
use active_turn::ActiveTurn;
use pause::Pause;

/// For a CLI to end its turn when asked.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// Between a CLI's exit and the end of its output, which a child of its may hold open.
const LAST_WORDS_TIME: Duration = Duration::from_millis(200);
const FIRST_LOOK_TIME: Duration = Duration::from_millis(500);

pub struct Conversation {
    home: Home,
    inputs: Inputs,
    /// The last job's, and the place that it stands for.
    container: Option<Container>,
    place: Rc<dyn Place>,
    cli: Option<Cli>,
    clis_started: u64,
    processes_started: Serial,
    /// When to give up a CLI that has exited or closed its output.
    dying_until: Option<Instant>,
    turn: Option<ActiveTurn>,
    pause: Option<Pause>,
    /// Empty until a CLI has needed one.
    relay_command: Vec<String>,
    /// The last run's, kept after it ends.
    pub spool: Option<Spool>,
    pub left_running: bool,
    /// After a turn with no session that left something running: when to look again, and the last wait.
    next_look: Option<(Instant, Duration)>,
    /// No turn will follow, and nothing is left to keep alive.
    pub is_over: bool,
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
            container: None,
            place: place::open(None, &home),
            home,
            inputs,
            cli: None,
            clis_started: 0,
            processes_started: 0,
            dying_until: None,
            turn: None,
            pause: None,
            relay_command: Vec::new(),
            spool: None,
            left_running: false,
            next_look: None,
            is_over: false,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.turn.is_some()
    }

    pub fn container(&self) -> Option<&Container> {
        self.container.as_ref()
    }

    pub fn start(&mut self, run: &str, job: Box<Job>) {
        self.reap();
        if job.container != self.container {
            self.vacate();
            (self.container, self.place) =
                (job.container.clone(), place::open(job.container.clone(), &self.home));
        }
        let can_take_it = match &self.pause {
            Some(pause) => pause.is_ended_by(&job),
            None => self.cli.as_mut().is_some_and(|cli| cli.continues(&job)),
        };
        let has_exited =
            self.dying_until.is_some() || self.cli.as_ref().is_some_and(|cli| cli.child.exit.is_some());
        if has_exited || self.place.is_lost() || !can_take_it {
            self.stop_cli();
        }
        let (run_id, on) = (&job.run_id, self.cli.as_ref().map_or("a new", Cli::age));
        tracing::info!(run_id, harness = job.harness, "the worker began run {run_id} on {on} CLI");
        let spool = self.spool.insert(Spool::new(self.home.spool()));
        spool.push(&Report::Began { version: link::VERSION, run: run.into() });
        self.turn = Some(ActiveTurn::new(job, self.place.now()));
        match self.pause.take() {
            Some(pause) => self.carry_on(pause),
            None => self.begin(),
        }
    }

    /// Ends the turn early with `outcome`, giving the CLI a moment to save its session.
    pub fn stop(&mut self, outcome: Outcome) {
        if self.pause.is_some() {
            return self.stop_cli();
        }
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
        self.vacate();
    }

    fn vacate(&mut self) {
        self.stop_cli();
        self.place.kill(|_| true);
        self.place.leave();
        // Such as an engine's clients.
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

    pub fn on_relayed(&mut self, relay: Relay, line: &[u8]) {
        let Some(cli) = &mut self.cli else { return };
        cli.relay = Some(relay);
        let mut steps = Vec::new();
        cli.driver.on_relayed(line, &mut steps);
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
        let of_turn = self.turn.as_ref().and_then(ActiveTurn::deadline);
        [
            self.dying_until,
            of_turn,
            self.pause.as_ref().map(|pause| pause.until),
            self.next_look.map(|(at, _)| at),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn on_deadline(&mut self) {
        if self.dying_until.is_some_and(|deadline| deadline <= Instant::now()) {
            self.reap();
            return match self.cli.as_mut().filter(|_| self.turn.is_some()).map(Cli::on_exit) {
                Some(Ok(steps)) => self.take_steps(steps),
                Some(Err(_)) if self.place.is_lost() => {
                    self.abort(FailureKind::Interrupted, "its container went away before the turn ended");
                }
                Some(Err(obituary)) => self.abort(FailureKind::Crashed, &obituary),
                None => self.stop_cli(),
            };
        }
        if self.pause.as_ref().is_some_and(|pause| pause.until <= Instant::now()) {
            return self.stop_cli();
        }
        let Some(turn) = &self.turn else {
            // What seemed left running may have been only a hook of the CLI's.
            self.next_look = self.next_look.map(|(_, wait)| (Instant::now() + wait * 2, wait * 2));
            self.is_over = self.next_look.is_some() && !self.has_leftovers();
            return;
        };
        if turn.stopping.is_some() {
            return self.abort(FailureKind::Crashed, "it did not stop when asked");
        }
        if let Some((failure, _)) = turn.limit_waited_on() {
            return self.stop(turn.explain(failure.clone()));
        }
        let waited = humantime::format_duration(turn.allowance().unwrap_or_default());
        let what = if turn.has_session { "finish" } else { "start its session" };
        let failure = Failure::new(FailureKind::TimedOut, format!("it did not {what} within {waited}"));
        self.stop(turn.explain(failure));
    }

    /// Gives up the CLI, and the turn if there is one.
    fn abort(&mut self, kind: FailureKind, message: &str) {
        match &self.turn {
            Some(turn) => self.end(turn.explain(Failure::new(kind, message)), Cleanup::TurnAndCli),
            None => self.stop_cli(),
        }
    }

    fn end(&mut self, outcome: Outcome, cleanup: Cleanup) {
        let Some(mut turn) = self.turn.take() else { return };
        let spent = turn.spent.take().map(|spent| spent.less(&turn.told_usage));
        let last_reports =
            turn.transcript.flush().into_iter().chain(turn.transcript.cut().map(|_| Report::Cut));
        let outcome = match (outcome, turn.transcript.cut()) {
            (Outcome::Done { usage, .. }, Some(finish)) => Outcome::Done { finish, usage },
            (outcome, _) => outcome,
        };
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
            self.left_running = self.has_leftovers();
        }
        self.next_look = (self.left_running && turn.job.launch.is_one_off)
            .then(|| (Instant::now() + FIRST_LOOK_TIME, FIRST_LOOK_TIME));
        if let Some(spool) = &mut self.spool {
            last_reports.for_each(|report| spool.push(&report));
            let spent = spent.filter(|_| !matches!(outcome, Outcome::Done { .. }));
            spool.push(&Report::Ended { outcome, left_running: self.left_running, spent });
            spool.close();
        }
        if let Some(cli) = self.cli.as_mut().filter(|_| self.pause.is_none()) {
            let ended = crate::turn::now();
            // The client need not wait while the session's file is looked for.
            self.spool.iter_mut().for_each(Spool::flush_patiently);
            cli.note_idle(&self.place, ended);
        }
    }

    /// A CLI's own interrupt misses what its commands detached, so this does not rely on it.
    fn kill_since(&mut self, began: Ticks, replace_cli: bool) {
        let is_newborn = |process: &Process| process.born >= began;
        // Killing one of its own group, such as an MCP server, would leave the CLI half working.
        if replace_cli
            || self
                .place
                .processes()
                .iter()
                .any(|process| is_newborn(process) && self.belongs_to_cli(process))
        {
            self.stop_cli();
        }
        self.place.kill(is_newborn);
        self.reap();
    }

    fn has_leftovers(&self) -> bool {
        self.place.processes().iter().any(|process| !self.belongs_to_cli(process))
    }

    fn reap(&mut self) {
        child::reap(self.cli.as_mut().map(|cli| &mut cli.child));
    }

    fn belongs_to_cli(&self, process: &Process) -> bool {
        self.cli.as_ref().is_some_and(|cli| cli.child.is_part(process))
    }

    /// A turn that waits for results can then never finish, so what it started dies as in a cancel.
    fn stop_cli(&mut self) {
        self.dying_until = None;
        if let Some(cli) = self.cli.take() {
            cli.stop();
        }
        if let Some(pause) = self.pause.take() {
            self.place.kill(|process| process.born >= pause.began_ticks);
            self.reap();
            self.left_running = self.has_leftovers();
        }
    }
}

/// A new process reads the login again, and starts its servers again.
fn spends_cli(outcome: &Outcome) -> bool {
    use FailureKind::{Crashed, McpServer, NotLoggedIn};

    matches!(outcome.failure_kind(), Some(NotLoggedIn | Crashed | McpServer))
}

//! A running CLI and its driver.

use std::io;
use std::rc::Rc;

use super::Home;
use super::child::Child;
use super::inputs::{Inputs, Serial};
use super::link::Job;
use super::place::Place;
use super::relay::Relay;
use super::stamp::Stamp;
use super::watch::SessionWatch;
use crate::config::Env;
use crate::harness::{
    Driver, Exit, Launch, LineTooLong, Lines, Obstacle, Sign, Start, Startup, Step, describe,
};
use crate::process;
use crate::turn::{Failure, FailureKind, Timestamp, Turn};

const MAX_SETTINGS_BYTES: u64 = 4 << 20;

pub struct Cli {
    pub child: Child,
    pub driver: Box<dyn Driver>,
    /// The CLI's own session id, once it has told.
    pub session: Option<String>,
    /// The last one that it was heard through.
    pub relay: Option<Relay>,
    /// Empty in a container, whose files are its image's.
    pub installation: Stamp,
    /// For a spare, until its first turn: the turn that it was started for.
    pub guess: Option<Turn>,
    watch: Option<SessionWatch>,
    launch: Launch,
    /// With whatever hides files from it.
    command: Vec<String>,
    env: Env,
    lines: Lines,
}

impl Cli {
    pub fn spawn(
        serial: Serial,
        start: &Start<'_>,
        make_cwd: bool,
        home: &Home,
        place: &Rc<dyn Place>,
        inputs: &Inputs,
    ) -> Result<Self, Failure> {
        let (launch, startup) = (start.launch, start.startup()?);
        place.prepare(launch, make_cwd, &startup.files)?;

        let env = startup.whole_env(launch);
        let hider = place.hide(&[&startup.hidden_files[..], &startup.hidden_if_possible].concat(), &env);
        refuse_if_unsafe(&startup, !hider.is_empty(), &**place)?;
        let command = [hider, launch.command.clone()].concat();
        let terminal =
            [process::own_command("pane-relay"), vec![home.terminal().display().to_string()]].concat();
        let words = [if startup.is_in_terminal { terminal } else { command.clone() }, startup.args].concat();
        let child =
            Child::spawn(serial, place, &words, &env, startup.cwd.as_ref().unwrap_or(&launch.cwd), inputs);
        Ok(Self {
            child: child.map_err(|error| cannot_start(launch, &error))?,
            driver: startup.driver,
            session: None,
            relay: None,
            installation: Stamp::default(),
            guess: None,
            watch: None,
            launch: launch.clone(),
            command,
            env,
            lines: Lines::default(),
        })
    }

    /// Carries out [`Step::Run`].
    pub fn run_again(
        &mut self,
        serial: Serial,
        args: &[String],
        place: &Rc<dyn Place>,
        inputs: &Inputs,
    ) -> Result<(), Failure> {
        self.child.stop();
        self.lines = Lines::default();
        let words = [&self.command, args].concat();
        self.child = Child::spawn(serial, place, &words, &self.env, &self.launch.cwd, inputs)
            .map_err(|error| cannot_start(&self.launch, &error))?;
        Ok(())
    }

    /// Whether `job` can go to this process.
    pub fn continues(&mut self, job: &Job) -> bool {
        let is_suited = match (&self.guess, describe(self.launch.kind).fixed_at_start) {
            (Some(guess), Some(fixed)) => {
                job.resume.is_none() && fixed(&self.launch, guess) == fixed(&job.launch, &job.turn)
            }
            _ => job.resume.is_some() && self.session == job.resume && self.driver.can_take(&job.turn),
        };
        is_suited
            && self.child.exit.is_none()
            && self.launch.is_like(&job.launch)
            && self.installation.is_current()
            && !self.is_overtaken()
    }

    pub fn note_busy(&mut self) {
        self.watch.iter_mut().for_each(SessionWatch::suspend);
    }

    /// Its turn `ended` just now, so a later prompt in its session is another process's.
    pub fn note_idle(&mut self, place: &Rc<dyn Place>, ended: Timestamp) {
        let Some(session) = &self.session else { return };
        if self.watch.as_ref().is_none_or(|watch| watch.session != *session) {
            self.watch = SessionWatch::new(&self.launch, session, place);
        }
        self.watch.iter_mut().for_each(|watch| watch.resume(ended));
    }

    pub fn stop(mut self) {
        // On its way out it would record its own last turn as the session's.
        if self.is_overtaken() {
            self.child.kill();
        }
        self.child.stop();
    }

    fn is_overtaken(&mut self) -> bool {
        self.watch.as_mut().is_some_and(SessionWatch::is_overtaken)
    }

    /// For the log.
    pub fn age(&self) -> &'static str {
        if self.guess.is_some() { "a spare" } else { "its live" }
    }

    /// Feeds the driver each line that `output` completes.
    pub fn read(&mut self, output: &[u8], steps: &mut Vec<Step>) -> Result<(), LineTooLong> {
        self.lines.feed(output, &mut *self.driver, steps)
    }

    /// What the driver makes of the process's end. If nothing, how it ended, with its last words.
    pub fn on_exit(&mut self) -> Result<Vec<Step>, String> {
        let succeeded = self.child.exit.is_some_and(|status| status.success());
        let (exit, mut steps) = (Exit { succeeded, last_words: self.child.last_words() }, Vec::new());
        self.driver.on_exit(&exit, &mut steps);
        let how = self.child.exit.map_or("closed its output".into(), process::how_it_ended);
        match exit.last_words.as_str() {
            _ if !steps.is_empty() => Ok(steps),
            "" => Err(how),
            last_words => Err(format!("{how}: {last_words}")),
        }
    }
}

/// A CLI that would ignore a limit, or show its model a file that it must not, is not started.
fn refuse_if_unsafe(startup: &Startup, are_files_hidden: bool, place: &dyn Place) -> Result<(), Failure> {
    let refuse = |why: String| Err(Failure::new(FailureKind::InvalidRequest, why));
    let is_found = |obstacle: &&Obstacle| match &obstacle.sign {
        Sign::Extension(dir, extension) => place.holds(dir, extension),
        Sign::Line(file, is_sign) => {
            let text = place.read_tail(file, MAX_SETTINGS_BYTES).unwrap_or_default();
            String::from_utf8_lossy(&text).lines().any(is_sign)
        }
    };
    if let Some(obstacle) = startup.obstacles.iter().find(is_found) {
        return refuse(obstacle.why.clone());
    }
    match (!are_files_hidden).then(|| place.first_with_content(&startup.hidden_files)).flatten() {
        Some(file) => refuse(Startup::cannot_hide(&file)),
        None => Ok(()),
    }
}

fn cannot_start(launch: &Launch, error: &io::Error) -> Failure {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => FailureKind::CliMissing,
        _ => FailureKind::Crashed,
    };
    let program = launch.command.first().map_or("", String::as_str);
    Failure::new(kind, format!("cannot start {program} in {}: {error}", launch.cwd.display()))
}

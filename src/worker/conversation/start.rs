//! Starting a CLI, for a turn or ahead of one.

use super::Conversation;
use crate::harness::{Functions, Launch, Start, describe};
use crate::turn::{Failure, FailureKind, Turn};
use crate::worker::cli::Cli;
use crate::worker::link::{Job, Spare};
use crate::worker::relay;
use crate::worker::stamp::Stamp;
use crate::worker::watch::SessionWatch;

impl Conversation {
    /// If this fails, the first turn starts a CLI of its own, and tells why that fails.
    pub fn prepare(&mut self, spare: &Spare) {
        // A CLI runs a project's hooks and servers as it starts.
        if self.cli.is_some() || !spare.make_cwd {
            return;
        }
        let mut steps = Vec::new();
        if let Ok(mut cli) = self.spawn_cli(&spare.launch, spare.make_cwd, None, &spare.turn) {
            cli.guess = Some(spare.turn.clone());
            cli.driver.warm_up(&mut steps);
            self.cli = Some(cli);
        }
        self.take_steps(steps);
    }

    /// Hands the turn to the CLI, starting one if need be.
    pub(super) fn begin(&mut self) {
        let Some(mut turn) = self.turn.take() else { return };
        let job = &mut turn.job;
        if job.resume.is_none() {
            job.turn.messages.splice(..0, std::mem::take(&mut job.history));
            (job.turn.system_is_new, job.turn.unanswered_prompt) = (true, None);
        }
        let cli = match self.cli.take() {
            Some(cli) => Ok(cli),
            None => self.spawn_cli(&job.launch, job.make_cwd, job.resume.as_deref(), &job.turn),
        };
        let turn = self.turn.insert(turn);
        match cli {
            Ok(cli) => {
                let (cli, mut steps) = (self.cli.insert(cli), Vec::new());
                cli.guess = None;
                cli.note_busy();
                // Taking that prompt back would take a turn made by hand with it.
                let Job { launch, resume, turn: asked, .. } = &mut *turn.job;
                asked.unanswered_prompt.take_if(|prompt| {
                    let watch =
                        resume.as_ref().and_then(|session| SessionWatch::new(launch, session, &self.place));
                    watch.is_some_and(|watch| watch.has_gone_past(prompt))
                });
                cli.driver.begin(&turn.job.turn, &mut steps);
                self.take_steps(steps);
            }
            Err(failure) => self.abort(failure.kind, &failure.message),
        }
    }

    fn spawn_cli(
        &mut self,
        launch: &Launch,
        make_cwd: bool,
        resume: Option<&str>,
        turn: &Turn,
    ) -> Result<Cli, Failure> {
        let needs_relay =
            launch.tools.has_functions() && describe(launch.kind).supports.functions == Functions::ByRelay;
        let no_relay =
            |error| Failure::new(FailureKind::Internal, format!("cannot serve its functions: {error}"));
        if needs_relay {
            let command = relay::command(&self.home).map_err(no_relay)?;
            if self.relay_command.is_empty() {
                relay::listen(&self.home.relay(), self.inputs.clone()).map_err(no_relay)?;
            }
            self.relay_command = command;
        }
        self.clis_started += 1;
        self.processes_started += 1;
        // Taken first, so that a change during the start counts as one after it.
        let installation =
            if self.container.is_some() { Stamp::default() } else { Stamp::of_installation(launch) };
        let relay = if needs_relay { &self.relay_command[..] } else { &[] };
        let start = Start { launch, resume, turn, dir: &self.place.files_dir(), relay };
        let mut cli =
            Cli::spawn(self.processes_started, &start, make_cwd, &self.home, &self.place, &self.inputs)?;
        cli.installation = installation;
        Ok(cli)
    }
}

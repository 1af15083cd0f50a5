//! Carries out what a driver asks for.

use std::io::ErrorKind;
use std::time::Duration;

use super::{Cleanup, Conversation};
use crate::harness::Step;
use crate::turn::{self, Failure, FailureKind, Outcome};
use crate::worker::link::Report;
use crate::worker::place::TAIL_BYTES;
use crate::worker::watch;

const PAUSE_TIME: Duration = Duration::from_millis(20);

impl Conversation {
    pub(super) fn take_steps(&mut self, steps: Vec<Step>) {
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
            Step::Relay(line) => {
                if !cli.relay.as_ref().is_some_and(|relay| relay.write(line)) {
                    return Err(Failure::new(FailureKind::Crashed, "it stopped listening to its functions"));
                }
            }
            Step::CloseInput => cli.child.close_input(),
            Step::Run(args) => {
                self.processes_started += 1;
                self.dying_until = None;
                cli.run_again(self.processes_started, &args, &self.place, &self.inputs)?;
            }
            Step::Pause => std::thread::sleep(PAUSE_TIME),
            Step::ReadFile(file) => {
                let mut steps = Vec::new();
                let tail = self.place.locate(&file).and_then(|path| self.place.read_tail(&path, TAIL_BYTES));
                cli.driver.on_file(&tail.unwrap_or_default(), &mut steps);
                self.take_steps(steps);
            }
            Step::ReadLog => {
                let (job, mut steps) = (self.turn.as_ref().map(|turn| &turn.job), Vec::new());
                let log =
                    job.and_then(|job| watch::read_log(&job.launch, job.resume.as_ref()?, &*self.place));
                cli.driver.on_file(&log.unwrap_or_default(), &mut steps);
                self.take_steps(steps);
            }
            Step::WriteFile(file, text) => {
                match self.place.locate(&file).and_then(|path| self.place.write(&path, &text)) {
                    Ok(()) => {}
                    Err(error) if error.kind() == ErrorKind::NotFound && self.turn.is_some() => {
                        self.on_news(Step::SessionLost)
                    }
                    Err(error) => {
                        return Err(Failure::new(
                            FailureKind::Internal,
                            format!("cannot write {}: {error}", file.name),
                        ));
                    }
                }
            }
            Step::ProcessGroups(groups) => cli.child.other_groups = groups,
            Step::Started => cli.child.claim_descendants(),
            Step::PersonsTurn { is_over: true } if self.turn.is_none() => {
                cli.note_idle(&self.place, turn::now())
            }
            Step::PersonsTurn { .. } => cli.note_busy(),
            Step::Unasked => return Err(Failure::new(FailureKind::Crashed, "it began a turn of its own")),
            news if self.pause.is_some() => self.put_aside(news),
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
                spool.push(&Report::Session { id, resumed: turn.job.resume.is_some(), prompt: None });
            }
            Step::Prompted(prompt) => {
                if let Some(id) = cli.session.clone() {
                    spool.push(&Report::Session {
                        id,
                        resumed: turn.job.resume.is_some(),
                        prompt: Some(prompt),
                    });
                }
            }
            Step::Accepted => {
                turn.limited = None;
                spool.push(&Report::Accepted);
            }
            Step::Spent(usage) => turn.note_spent(Some(usage)),
            Step::Retrying(failure) => {
                if let Some(outcome) = turn.on_retry(failure) {
                    self.stop(outcome);
                }
            }
            Step::Event(event) => {
                turn.transcript.add(event).iter().for_each(|report| spool.push(report));
                if let Some(finish) = turn.transcript.cut() {
                    let usage = turn.usage(None);
                    self.end(Outcome::Done { finish, usage }, Cleanup::TurnAndCli);
                } else if spool.bytes() + turn.transcript.draft.as_ref().map_or(0, String::len) as u64
                    > turn.job.max_output_bytes
                {
                    let message =
                        format!("its output passed runs.max_output_bytes ({})", turn.job.max_output_bytes);
                    self.abort(FailureKind::OutputTooLarge, &message);
                }
            }
            Step::MessageEnded => turn.transcript.end_message(),
            Step::Structured(json) => {
                turn.transcript.draft.iter_mut().for_each(|draft| draft.clone_from(&json))
            }
            Step::Calls { calls, usage } => self.on_calls(calls, usage),
            Step::Done { usage, .. } if turn.job.calling.is_required => {
                turn.note_spent(usage);
                let why = "its model answered without the call that tool_choice requires";
                let outcome = turn.explain(Failure::new(FailureKind::CallNotMade, why));
                self.end(outcome, Cleanup::Nothing);
            }
            Step::Done { finish, usage } => {
                turn.note_spent(usage.clone());
                match turn.job.format.as_ref().map(|format| turn.transcript.deliver(format)) {
                    Some(Err(why)) => {
                        let outcome = turn
                            .explain(Failure::new(FailureKind::FormatNotMet, format!("its answer {why}")));
                        return self.end(outcome, Cleanup::Nothing);
                    }
                    delivered => {
                        delivered.into_iter().flatten().flatten().for_each(|report| spool.push(&report))
                    }
                }
                let usage = turn.usage(usage);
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
            Step::ResumeAt(message) if turn.stopping.is_none() => {
                (turn.job.turn.unanswered_prompt, turn.job.turn.resume_at) = (None, Some(message));
                self.stop_cli();
                self.begin();
            }
            Step::SessionLost | Step::ResumeAt(_) => {
                self.abort(FailureKind::Crashed, "it could not open a session")
            }
            _ => {}
        }
    }
}

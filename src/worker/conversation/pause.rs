//! A turn between two runs, while the client carries out the functions that the model called.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Cleanup, Conversation};
use crate::harness::{Launch, Step, describe};
use crate::process::Ticks;
use crate::turn::{Event, FailureKind, Finish, Format, FunctionCall, Outcome, Turn, Usage};
use crate::worker::link::{Job, Report};

/// Little happens in a pause: the CLI's own tools end, and more calls come.
const MAX_BACKLOG: usize = 1024;
/// So that a CLI never gives up a call and goes on with nobody watching.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(60);

pub struct Pause {
    launch: Launch,
    /// Without its messages.
    turn: Turn,
    format: Option<Format>,
    awaited: BTreeSet<String>,
    told_usage: Usage,
    /// When the turn's first run began.
    pub began_ticks: Ticks,
    /// For the next run.
    backlog: Vec<Step>,
    pub until: Instant,
}

impl Pause {
    /// Whether `job` brings the results, and asks for nothing that the turn under way cannot give.
    pub fn is_ended_by(&self, job: &Job) -> bool {
        let replies = job.results.iter().filter_map(|result| Some(&result.reply_to.as_ref()?.call));
        let (was, is) = (&self.turn, &job.turn);
        job.results.len() == self.awaited.len()
            && BTreeSet::from_iter(replies).into_iter().eq(&self.awaited)
            && (&self.launch, &self.format) == (&job.launch, &job.format)
            && (&was.model, was.effort, &was.system) == (&is.model, is.effort, &is.system)
    }
}

impl Conversation {
    pub fn awaits_results(&self) -> bool {
        self.pause.is_some()
    }

    /// Ends the run with these calls, and keeps the CLI waiting.
    pub(super) fn on_calls(&mut self, mut calls: Vec<FunctionCall>, of_turn: Option<Usage>) {
        let (Some(turn), Some(spool)) = (&mut self.turn, &mut self.spool) else { return };
        turn.transcript.flush().iter().for_each(|report| spool.push(report));
        let job = &turn.job;
        let misfit = calls.iter().find_map(|call| call.misfit(&job.launch.tools.functions));
        if let Some(why) = misfit {
            return self.abort(FailureKind::FormatNotMet, &why);
        }
        // `end` knows better how such a turn ended.
        if turn.stopping.is_some() || turn.transcript.cut().is_some() {
            let usage = turn.usage(of_turn);
            return self.end(Outcome::Done { finish: Finish::Stop, usage }, Cleanup::TurnAndCli);
        }

        let later = calls.split_off(if job.calling.one_at_a_time { calls.len().min(1) } else { calls.len() });
        let awaited = calls.iter().map(|call| call.id.clone()).collect();
        for (index, call) in calls.into_iter().enumerate() {
            turn.transcript.add(Event::Call(index, call)).iter().for_each(|report| spool.push(report));
        }
        let (usage, mut told_usage) = (turn.usage(of_turn.clone()), turn.told_usage.clone());
        told_usage.add(&usage);
        let wait = job.result_wait.min(describe(job.launch.kind).call_timeout - TIMEOUT_MARGIN);
        turn.job.turn.messages.clear();
        self.pause = Some(Pause {
            launch: turn.job.launch.clone(),
            turn: turn.job.turn.clone(),
            format: turn.job.format.clone(),
            awaited,
            told_usage,
            began_ticks: turn.began_ticks,
            backlog: Vec::from_iter(
                (!later.is_empty()).then_some(Step::Calls { calls: later, usage: of_turn }),
            ),
            until: Instant::now() + wait,
        });
        self.end(Outcome::Done { finish: Finish::Calls, usage }, Cleanup::Nothing);
    }

    /// Takes news of the turn while it has no run.
    pub(super) fn put_aside(&mut self, news: Step) {
        let Some(pause) = &mut self.pause else { return };
        let is_waiting =
            matches!(news, Step::Event(_) | Step::MessageEnded | Step::Spent(_) | Step::Calls { .. });
        if is_waiting && pause.backlog.len() < MAX_BACKLOG {
            pause.backlog.push(news);
        } else {
            // It has stopped waiting.
            self.stop_cli();
        }
    }

    /// Gives the CLI the results that the new run has brought.
    pub(super) fn carry_on(&mut self, pause: Pause) {
        let (Some(cli), Some(turn), Some(spool)) = (&mut self.cli, &mut self.turn, &mut self.spool) else {
            return;
        };
        (turn.has_session, turn.told_usage, turn.began_ticks) = (true, pause.told_usage, pause.began_ticks);
        cli.session
            .iter()
            .for_each(|id| spool.push(&Report::Session { id: id.clone(), resumed: true, prompt: None }));
        let mut steps = pause.backlog;
        turn.job.results.drain(..).for_each(|result| cli.driver.reply(result, &mut steps));
        self.take_steps(steps);
    }
}

//! A turn between two runs, while the client carries out the functions that the model called.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::harness::{Launch, Step, describe};
use crate::model::{Format, Turn, Usage};
use crate::os::Ticks;
use crate::worker::link::Job;

/// Little happens in a pause: the CLI's own tools end, and more calls come.
const MAX_DEFERRED_STEPS: usize = 1024;
/// A pause ends this long before the CLI would give up on its call and go on with nobody watching.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(60);

pub struct Pause {
    launch: Launch,
    turn: Turn,
    format: Option<Format>,
    /// The ids of the calls that wait for a result.
    awaited: BTreeSet<String>,
    /// What the turn's runs have reported so far.
    pub reported_usage: Usage,
    /// When the turn's first run began.
    pub began_ticks: Ticks,
    /// Steps for the next run to take.
    pub deferred: Vec<Step>,
    pub was_steered: bool,
    pub deadline: Instant,
}

impl Pause {
    pub fn new(job: &Job, awaited: BTreeSet<String>, reported_usage: Usage, began_ticks: Ticks) -> Self {
        let wait = job.result_wait.min(describe(&job.launch.kind).call_timeout - TIMEOUT_MARGIN);
        Self {
            launch: job.launch.clone(),
            turn: job.turn.clone(),
            format: job.format.clone(),
            awaited,
            reported_usage,
            began_ticks,
            deferred: Vec::new(),
            was_steered: false,
            deadline: Instant::now() + wait,
        }
    }

    /// Whether `job` brings the results, and asks for nothing that the paused turn cannot give.
    pub fn is_ended_by(&self, job: &Job) -> bool {
        let replies = job.results.iter().filter_map(|result| Some(&result.reply_to.as_ref()?.call));
        let (was, is) = (&self.turn, &job.turn);
        job.results.len() == self.awaited.len()
            && BTreeSet::from_iter(replies).into_iter().eq(&self.awaited)
            && (&self.launch, &self.format) == (&job.launch, &job.format)
            && (&was.model, was.effort, &was.system) == (&is.model, is.effort, &is.system)
    }

    /// Keeps a step for the next run. Returns `false` if the step shows that the CLI has stopped waiting.
    pub fn defer(&mut self, step: Step) -> bool {
        let is_waiting =
            matches!(step, Step::Event(_) | Step::MessageEnded | Step::Usage(_) | Step::Calls { .. })
                || matches!(step, Step::Quota(_) | Step::Permission(_) | Step::PermissionWithdrawn(_));
        self.deferred.push(step);
        is_waiting && self.deferred.len() <= MAX_DEFERRED_STEPS
    }
}

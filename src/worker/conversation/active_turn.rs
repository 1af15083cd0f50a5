//! The turn under way: how long it may take, and how its failure is worded.

use std::time::{Duration, Instant};

use crate::process::Ticks;
use crate::turn::{Failure, FailureKind, Outcome, Usage};
use crate::worker::link::Job;
use crate::worker::transcript::Transcript;

/// For a CLI to open its session. One that waits at a login prompt never does.
const STARTUP_TIME: Duration = Duration::from_secs(120);
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct ActiveTurn {
    pub job: Box<Job>,
    began: Instant,
    /// Processes born from here on are this turn's.
    pub began_ticks: Ticks,
    pub has_session: bool,
    retries: u32,
    pub transcript: Transcript,
    /// What the turn's earlier runs have reported, if it has called functions.
    pub told_usage: Usage,
    /// Once the CLI has been asked to stop: the outcome, and how long to wait for it.
    pub stopping: Option<(Outcome, Instant)>,
}

impl ActiveTurn {
    pub fn new(job: Box<Job>, began_ticks: Ticks) -> Self {
        Self {
            transcript: Transcript::new(&job),
            job,
            began: Instant::now(),
            began_ticks,
            has_session: false,
            retries: 0,
            told_usage: Usage::default(),
            stopping: None,
        }
    }

    /// The outcome, if it is time to give up. Some CLIs retry for minutes, or for ever, which is worth it only
    /// once there is work to lose.
    pub fn on_retry(&mut self, failed_call: Failure) -> Option<Outcome> {
        self.retries += 1;
        let is_refusal = matches!(failed_call.kind, FailureKind::NotLoggedIn | FailureKind::RateLimited);
        let most = if is_refusal { 2 } else { 5 };
        (self.transcript.is_empty() && self.retries >= most).then(|| self.explain(failed_call))
    }

    /// This run's share of what the CLI says that the turn has used.
    pub fn usage(&self, of_turn: Option<Usage>) -> Usage {
        of_turn
            .map_or_else(|| self.transcript.estimate_usage(&self.job), |usage| usage.less(&self.told_usage))
    }

    pub fn allowance(&self) -> Option<Duration> {
        self.job.timeout.into_iter().chain((!self.has_session).then_some(STARTUP_TIME)).min()
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.stopping {
            Some((_, deadline)) => Some(*deadline),
            None => self.began.checked_add(self.allowance()?),
        }
    }

    /// Says whose failure it is, and what to do about it.
    pub fn explain(&self, mut failure: Failure) -> Outcome {
        let Job { harness, login_fix, .. } = &*self.job;
        let said = &failure.message[..failure.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        failure.message = match failure.kind {
            FailureKind::NotLoggedIn => format!("{harness} is not logged in: {login_fix}. It said: {said}"),
            _ => format!("{harness}: {said}"),
        };
        Outcome::Failed(failure)
    }
}

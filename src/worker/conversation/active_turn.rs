//! The turn under way: how long it may take, and how its failure is worded.

use std::time::{Duration, Instant};

use crate::harness::{describe, with_reset_time};
use crate::process::Ticks;
use crate::turn::{Failure, FailureKind, Outcome, Usage};
use crate::worker::link::Job;
use crate::worker::transcript::Transcript;

/// For a CLI to open its session. One that waits at a login prompt never does.
const STARTUP_TIME: Duration = Duration::from_secs(120);
/// For a CLI that does not say how long it will wait out a rate limit.
const LIMIT_PATIENCE: Duration = Duration::from_secs(30);
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct ActiveTurn {
    pub job: Box<Job>,
    began: Instant,
    /// Processes born from here on are this turn's. A run that brings results keeps the time of the turn's first.
    pub began_ticks: Ticks,
    pub has_session: bool,
    retries: u32,
    /// The rate limit that the CLI is waiting out, and when to stop waiting with it.
    pub limited: Option<(Failure, Instant)>,
    /// What the CLI says that the whole turn has used so far.
    pub spent: Option<Usage>,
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
            limited: None,
            spent: None,
            told_usage: Usage::default(),
            stopping: None,
        }
    }

    /// The outcome, if it is time to give up. Some CLIs retry for minutes, or for ever, which is worth it only
    /// once there is work to lose.
    pub fn on_retry(&mut self, failed_call: Failure) -> Option<Outcome> {
        self.retries += 1;
        let failed_call = with_reset_time(failed_call);
        let may_sleep =
            failed_call.kind == FailureKind::RateLimited && describe(self.job.launch.kind).hides_retry_waits;
        self.limited = may_sleep.then(|| (failed_call.clone(), Instant::now() + LIMIT_PATIENCE));
        let is_refusal = matches!(failed_call.kind, FailureKind::NotLoggedIn | FailureKind::RateLimited);
        let most = if is_refusal { 2 } else { 5 };
        let is_hopeless = failed_call.lifts_late() || self.transcript.is_empty() && self.retries >= most;
        is_hopeless.then(|| self.explain(failed_call))
    }

    /// The limit, if the model has given the turn nothing since.
    pub fn limit_waited_on(&self) -> Option<&(Failure, Instant)> {
        self.limited.as_ref().filter(|_| self.transcript.is_empty())
    }

    /// A CLI's total for a turn that it broke off can lack the last call, so the larger count stands.
    pub fn note_spent(&mut self, of_turn: Option<Usage>) {
        let tokens = |usage: &Usage| usage.input_tokens.saturating_add(usage.output_tokens);
        self.spent = self.spent.take().into_iter().chain(of_turn).max_by_key(tokens);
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
            None => {
                let of_turn = self.allowance().and_then(|allowance| self.began.checked_add(allowance));
                of_turn.into_iter().chain(self.limit_waited_on().map(|(_, until)| *until)).min()
            }
        }
    }

    /// Says whose failure it is, and what to do about it.
    pub fn explain(&self, failure: Failure) -> Outcome {
        let mut failure = with_reset_time(failure);
        let Job { harness, login_fix, .. } = &*self.job;
        let said = &failure.message[..failure.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        failure.message = match failure.kind {
            FailureKind::NotLoggedIn => format!("{harness} is not logged in: {login_fix}. It said: {said}"),
            _ => format!("{harness}: {said}"),
        };
        Outcome::Failed(failure)
    }
}

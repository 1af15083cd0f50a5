//! Decides whether a run waits out a rate limit, and for how long.

use std::time::Duration;

use crate::model::{Failure, FailureKind, OnLimit, Request, Timestamp, Usage, now};
use crate::store::{Parking, RunInfo};

/// A provider's clock and this machine's differ a little.
const MARGIN_MS: Timestamp = 1000;
/// A limit's end may be read from an error's text. No window is longer than a week, so after that the run tries anyway.
const MAX_WAIT_MS: Timestamp = 8 * 24 * 3600 * 1000;
const MAX_TIMES: u32 = 100;
/// If the end is not known, the wait doubles from a minute to an hour. These many tries outlast a five-hour window.
const MAX_GUESSES: u32 = 11;
const FIRST_GUESS_MS: Timestamp = 60_000;
const LONGEST_GUESS_MS: Timestamp = 3_600_000;
/// A timer stands still while the machine is suspended, so the clock is read this often.
const MAX_SLEEP: Duration = Duration::from_secs(60);

pub fn waits_out(request: &Request, failure: &Failure) -> bool {
    request.on_limit == OnLimit::Wait && failure.kind == FailureKind::RateLimited
}

/// The run's next parking, after it has stored this many `events` and its attempt has `spent` this much. `None` if it has
/// waited too often.
pub fn next(run: &RunInfo, limit: &Failure, events: u64, spent: Option<Usage>) -> Option<Parking> {
    let (count, guesses) = run.parking.as_ref().map_or((0, 0), |last| (last.count, last.guesses));
    let (until, guesses) = match limit.retry_at {
        Some(end) => (end.clamp(now(), now() + MAX_WAIT_MS) + MARGIN_MS, 0),
        None => (now() + (FIRST_GUESS_MS << guesses).min(LONGEST_GUESS_MS), guesses + 1),
    };
    let parking = Parking {
        count: count + 1,
        guesses,
        until,
        limit: limit.clone(),
        events,
        spent: with_earlier(run, spent),
    };
    (count < MAX_TIMES && guesses <= MAX_GUESSES).then_some(parking)
}

/// Adds what the run's earlier attempts have used.
pub fn with_earlier(run: &RunInfo, usage: Option<Usage>) -> Option<Usage> {
    let Some(mut total) = run.parking.as_ref().and_then(|it| it.spent.clone()) else { return usage };
    let Some(usage) = usage else { return Some(total) };
    total.add(&usage);
    Some(Usage {
        context_tokens: usage.context_tokens,
        estimated: total.estimated || usage.estimated,
        ..total
    })
}

/// Returns at once for a run that is not parked.
pub async fn wait(run: &RunInfo) {
    while let Some(left @ 1..) = run.parking.as_ref().map(|it| it.until.saturating_sub(now())) {
        tokio::time::sleep(Duration::from_millis(left.cast_unsigned()).min(MAX_SLEEP)).await;
    }
}

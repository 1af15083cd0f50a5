//! Finds when a rate limit resets, for CLIs that say so only in an error message.

use std::time::Duration;

use crate::model::{Failure, FailureKind, clock, now};

/// What precedes the duration, in lower case.
const PREFIXES: [&str; 6] =
    ["reset after ", "reset in ", "resets in ", "retry after ", "retry in ", "try again in "];
/// Enough for `2 days 3 hours 5 minutes`.
const MAX_WORDS: usize = 6;

/// Sets a rate limit's `retry_at` from its message, unless it already has one that is still ahead.
pub fn with_reset_time(mut failure: Failure) -> Failure {
    if failure.kind == FailureKind::RateLimited {
        let (now, wait) = (now(), || wait_in(&failure.message));
        let known = failure.retry_at.filter(|at| *at > now);
        failure.retry_at = known.or_else(|| Some(now.saturating_add(clock::millis(wait()?))));
    }
    failure
}

fn wait_in(message: &str) -> Option<Duration> {
    let message = message.to_lowercase();
    PREFIXES.iter().find_map(|prefix| {
        let rest = message.split_once(prefix)?.1.split(['"', '\\']).next()?;
        let words =
            rest.split_whitespace().take(MAX_WORDS).map(|word| word.trim_matches(['~', '.', ',', ')']));
        let words = Vec::from_iter(words);
        (1..=words.len()).rev().find_map(|count| humantime::parse_duration(&words[..count].join(" ")).ok())
    })
}

#[cfg(test)]
#[test]
fn a_wait_is_read_from_each_wording() {
    for (message, seconds) in [
        ("Your quota will reset after 2h1m5s.\nSuggested retry after 7265s.", Some(7265)),
        ("You have hit your ChatGPT usage limit (plus plan). Try again in ~118 min.", Some(7080)),
        (r#"429: {"message":"Please retry in 34.5s"}"#, Some(34)),
        ("It will reset in 1 day, 2 hours. To go on now, add credit", Some(93_600)),
        ("Try again in a moment", None),
        ("retry in 99999999999999999999999s", None),
    ] {
        assert_eq!(wait_in(message).map(|wait| wait.as_secs()), seconds, "{message}");
    }
}

//! Counts a key's requests, tokens and turns under way, and holds them to its limits.
//!
//! A request is checked and counted under one lock. The store keeps the same daily counts for the next daemon.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::model::{KeyLimits, Timestamp, Usage, now};
use crate::store::StoredKey;

const DAY_MS: Timestamp = 24 * 3600 * 1000;
/// A turn's tokens are known only at its end. Until then it holds this many, so that near the limit a key's turns run
/// one at a time.
const TOKENS_HELD_BY_A_TURN: u64 = 100_000;

pub struct Meter(Mutex<Counts>);

#[derive(Debug, Clone, Copy)]
pub struct Counts {
    /// The day in UTC that `requests` and `tokens` are of, counted from the Unix epoch.
    day: i64,
    pub requests: u64,
    pub tokens: u64,
    /// The turns that are running or waiting.
    pub turns: u32,
    /// Those of `turns` that will use no tokens.
    turns_without_tokens: u32,
    pub last_used_at: Option<Timestamp>,
}

/// One turn under way. Dropping it ends that, and gives the request back unless it was accepted.
pub struct Ticket {
    meter: Arc<Meter>,
    /// The day that the request was counted on, until it is accepted.
    refundable_day: Option<i64>,
    holds_tokens: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LimitReached {
    #[error("this key has used its {limit} requests for the day")]
    Requests { limit: u64, resets_at: Timestamp },
    #[error("this key has used its {limit} tokens for the day")]
    Tokens { limit: u64, resets_at: Timestamp },
    #[error("this key has as many turns under way as it may have at once, which is {0}")]
    Turns(u32),
    #[error("this key's turns that are under way may use up its tokens for the day")]
    TokensHeld,
}

impl LimitReached {
    /// `None` if the limit may lift as soon as another turn ends.
    pub fn resets_at(self) -> Option<Timestamp> {
        match self {
            Self::Requests { resets_at, .. } | Self::Tokens { resets_at, .. } => Some(resets_at),
            Self::Turns(_) | Self::TokensHeld => None,
        }
    }
}

impl Meter {
    pub fn new(key: &StoredKey) -> Self {
        let StoredKey { requests_today: requests, tokens_today: tokens, last_used_at, .. } = *key;
        Self(Mutex::new(Counts {
            day: now() / DAY_MS,
            requests,
            tokens,
            turns: 0,
            turns_without_tokens: 0,
            last_used_at,
        }))
    }

    pub fn admit(self: &Arc<Self>, limits: &KeyLimits) -> Result<Ticket, LimitReached> {
        let mut counts = self.today();
        counts.check(limits)?;
        counts.requests += 1;
        counts.turns += 1;
        Ok(Ticket { meter: Arc::clone(self), refundable_day: Some(counts.day), holds_tokens: true })
    }

    pub fn readmit(self: &Arc<Self>) -> Ticket {
        self.today().turns += 1;
        Ticket { meter: Arc::clone(self), refundable_day: None, holds_tokens: true }
    }

    pub fn counts(&self) -> Counts {
        *self.today()
    }

    fn today(&self) -> MutexGuard<'_, Counts> {
        let (mut counts, day) = (self.0.lock(), now() / DAY_MS);
        if counts.day != day {
            *counts = Counts { day, requests: 0, tokens: 0, ..*counts };
        }
        counts
    }
}

impl Counts {
    fn check(&self, limits: &KeyLimits) -> Result<(), LimitReached> {
        let resets_at = (self.day + 1) * DAY_MS;
        let [requests, tokens] = [limits.requests_per_day, limits.tokens_per_day].map(|it| it.map(u64::from));
        let with_held = self
            .tokens
            .saturating_add(u64::from(self.turns - self.turns_without_tokens) * TOKENS_HELD_BY_A_TURN);
        match (requests, tokens, limits.turns_at_once.map(u32::from)) {
            (Some(limit), ..) if self.requests >= limit => Err(LimitReached::Requests { limit, resets_at }),
            (_, Some(limit), _) if self.tokens >= limit => Err(LimitReached::Tokens { limit, resets_at }),
            (.., Some(limit)) if self.turns >= limit => Err(LimitReached::Turns(limit)),
            (_, Some(limit), _) if with_held >= limit => Err(LimitReached::TokensHeld),
            _ => Ok(()),
        }
    }
}

impl Ticket {
    /// For work that is not counted in tokens, such as an image.
    pub fn without_tokens(mut self) -> Self {
        self.meter.today().turns_without_tokens += u32::from(self.holds_tokens);
        self.holds_tokens = false;
        self
    }

    /// Call this once the store has counted the request.
    pub fn accept(&mut self) {
        self.refundable_day = None;
        self.meter.today().last_used_at = Some(now());
    }

    /// Ends the turn, and counts its tokens in place of those that it held.
    pub fn finish(self, usage: Option<&Usage>) {
        let used = usage.map_or(0, |usage| usage.input_tokens.saturating_add(usage.output_tokens));
        let mut counts = self.meter.today();
        counts.tokens = counts.tokens.saturating_add(used);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut counts = self.meter.today();
        counts.turns -= 1;
        counts.turns_without_tokens -= u32::from(!self.holds_tokens);
        if self.refundable_day == Some(counts.day) {
            counts.requests = counts.requests.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meter(day: i64, requests: u64, tokens: u64) -> Arc<Meter> {
        Arc::new(Meter(Mutex::new(Counts {
            day,
            requests,
            tokens,
            turns: 0,
            turns_without_tokens: 0,
            last_used_at: None,
        })))
    }

    #[test]
    fn turns_run_side_by_side_until_the_tokens_are_nearly_used() {
        let limits = KeyLimits { tokens_per_day: 150_000.try_into().ok(), ..KeyLimits::default() };
        let meter = meter(now() / DAY_MS, 0, 0);
        let _image = meter.admit(&limits).unwrap().without_tokens();
        let [first, second] = [(); 2].map(|()| meter.admit(&limits).unwrap());
        assert_eq!(meter.admit(&limits).err(), Some(LimitReached::TokensHeld));
        first.finish(Some(&Usage::of_call(40_000, 10_000, 10_000)));
        assert_eq!(meter.admit(&limits).err(), Some(LimitReached::TokensHeld));
        second.finish(None);
        meter.admit(&limits).unwrap().finish(Some(&Usage::of_call(0, 0, u64::MAX)));
        assert!(matches!(meter.admit(&limits), Err(LimitReached::Tokens { .. })));
    }

    #[test]
    fn a_new_day_starts_from_zero() {
        let one = 1.try_into().ok();
        let limits = KeyLimits { requests_per_day: one, tokens_per_day: one, ..KeyLimits::default() };
        let meter = meter(now() / DAY_MS - 1, 1, 1);
        meter.admit(&limits).unwrap().accept();
        assert!(matches!(meter.admit(&limits), Err(LimitReached::Requests { .. })));
    }
}

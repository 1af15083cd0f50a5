//! When to look at the screen. Each look runs tmux, so an idle terminal should get next to none.

use std::time::{Duration, Instant};

use crate::harness::tui::Pace;

const AT_ONCE: Duration = Duration::from_millis(15);
const STEADY: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A transcript can be written after the last thing is drawn.
const SECOND_LOOK: Duration = Duration::from_secs(1);
const UNWATCHED: Duration = Duration::from_secs(1);

pub struct Looks {
    last: Instant,
    /// Whether the terminal's use is noticed without looking.
    is_watched: bool,
    is_urgent: bool,
    /// Since the last look, and before it.
    was_used: bool,
    was_used_before: bool,
    /// Grows while an idle CLI only animates.
    backoff: Duration,
}

impl Looks {
    pub fn new(is_watched: bool) -> Self {
        Self {
            last: Instant::now(),
            is_watched,
            is_urgent: true,
            was_used: false,
            was_used_before: false,
            backoff: STEADY,
        }
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    pub fn note_use(&mut self, had_keys: bool) {
        self.was_used = true;
        if had_keys {
            self.backoff = STEADY;
        }
    }

    pub fn next(&self, pace: Pace) -> Option<Instant> {
        let pause = match pace {
            _ if self.is_urgent => Duration::ZERO,
            Pace::AtOnce => AT_ONCE,
            Pace::Steady => STEADY,
            Pace::Resting if !self.is_watched => UNWATCHED,
            Pace::Resting if self.was_used => self.backoff,
            Pace::Resting if self.was_used_before => SECOND_LOOK,
            Pace::Resting => return None,
        };
        Some(self.last + pause)
    }

    /// `pace` is what the tracker wants after this look.
    pub fn note_look(&mut self, pace: Pace) {
        self.backoff = if pace == Pace::Resting { (self.backoff * 2).min(LONGEST_BACKOFF) } else { STEADY };
        self.was_used_before = std::mem::take(&mut self.was_used);
        (self.last, self.is_urgent) = (Instant::now(), false);
    }
}

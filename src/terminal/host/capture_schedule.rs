//! When to capture the screen. Each capture runs tmux, so an idle terminal should get next to none.

use std::time::{Duration, Instant};

use crate::terminal::parsers::CaptureRate;

const FAST_PERIOD: Duration = Duration::from_millis(15);
const NORMAL_PERIOD: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// One more capture follows the terminal's last use, since a transcript can be written after the last thing is drawn.
const FOLLOW_UP_DELAY: Duration = Duration::from_secs(1);
const UNWATCHED_PERIOD: Duration = Duration::from_secs(1);

pub struct CaptureSchedule {
    last: Instant,
    /// Whether inotify reports the terminal's use. If not, an idle terminal is polled.
    is_watched: bool,
    pub is_urgent: bool,
    /// Whether the terminal has been used since the last capture, and between the last two.
    was_used: bool,
    was_used_before: bool,
    /// Grows while an idle CLI only animates.
    backoff: Duration,
}

impl CaptureSchedule {
    pub fn new(is_watched: bool) -> Self {
        let (last, backoff) = (Instant::now(), NORMAL_PERIOD);
        Self { last, is_watched, is_urgent: true, was_used: false, was_used_before: false, backoff }
    }

    pub fn on_use(&mut self, had_keys: bool) {
        self.was_used = true;
        if had_keys {
            self.backoff = NORMAL_PERIOD;
        }
    }

    pub fn next(&self, rate: CaptureRate) -> Option<Instant> {
        let delay = match rate {
            _ if self.is_urgent => Duration::ZERO,
            CaptureRate::Fast => FAST_PERIOD,
            CaptureRate::Normal => NORMAL_PERIOD,
            CaptureRate::Idle if !self.is_watched => UNWATCHED_PERIOD,
            CaptureRate::Idle if self.was_used => self.backoff,
            CaptureRate::Idle if self.was_used_before => FOLLOW_UP_DELAY,
            CaptureRate::Idle => return None,
        };
        Some(self.last + delay)
    }

    /// `rate` is what the tracker wants after this capture.
    pub fn on_capture(&mut self, rate: CaptureRate) {
        self.backoff =
            if rate == CaptureRate::Idle { (self.backoff * 2).min(MAX_BACKOFF) } else { NORMAL_PERIOD };
        self.was_used_before = std::mem::take(&mut self.was_used);
        (self.last, self.is_urgent) = (Instant::now(), false);
    }
}

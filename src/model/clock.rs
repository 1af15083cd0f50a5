//! Two clocks: system time, which is shown to people, and steady time, which decides when things expire.
//!
//! Steady time is system time with its jumps taken out. Without it, a clock that jumped a day ahead would free every
//! run id, and a client's retry would run twice.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

/// A smaller change counts as drift, or as the delay between reading the two clocks.
const MIN_JUMP_MS: i64 = 5000;

struct Jumps {
    /// When the machine booted, by the system clock as of the last reading. It changes when that clock is set.
    boot_time: Option<Timestamp>,
    skew: i64,
}

static JUMPS: Mutex<Jumps> = Mutex::new(Jumps { boot_time: None, skew: 0 });

pub fn now() -> Timestamp {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn steady_now() -> Timestamp {
    let (now, skew) = read();
    now + skew
}

/// The steady time that is `time` in the past.
pub fn steady_ago(time: Duration) -> Timestamp {
    steady_now().saturating_sub(millis(time))
}

/// Converts system time to steady time.
pub fn steady(at: Timestamp) -> Timestamp {
    at + skew()
}

pub fn to_system_time(steady: Timestamp) -> Timestamp {
    steady.saturating_sub(skew())
}

/// Steady time minus system time. It cancels out every jump seen so far.
pub fn skew() -> i64 {
    read().1
}

/// Restores the skew that an earlier daemon stored. The skew is raised if steady time would otherwise be before
/// `reached`, the last steady time that daemon recorded.
pub fn resume(skew: i64, reached: Timestamp) {
    JUMPS.lock().skew = skew.max(reached.saturating_sub(now()));
}

pub fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

/// Returns the system time and the skew, after checking for a new jump.
fn read() -> (Timestamp, i64) {
    let Jumps { boot_time, skew } = &mut *JUMPS.lock();
    // `Boottime` cannot be set, and keeps counting while the machine is suspended.
    let (now, uptime) = (now(), clock_gettime(ClockId::Boottime));
    let boot = now - millis(uptime.try_into().unwrap_or_default());
    let jump = boot - boot_time.replace(boot).unwrap_or(boot);
    if jump.abs() >= MIN_JUMP_MS {
        tracing::warn!(
            "the clock has jumped by {} s; nothing will expire sooner or later for it",
            jump / 1000
        );
        *skew -= jump;
    }
    (now, *skew)
}

//! The system's time, for people, and a steady time, for what expires.
//!
//! A clock that jumped a day ahead would otherwise free every run id, and a client's retry would run twice.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

/// Less than this is drift, or the time between reading two clocks.
const LEAST_JUMP_MS: i64 = 5000;

/// The system's time at boot as it last seemed, and [`skew`].
static SEEN: Mutex<(Option<Timestamp>, i64)> = Mutex::new((None, 0));

pub fn now() -> Timestamp {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn steady_now() -> Timestamp {
    let (now, skew) = read();
    now + skew
}

/// The steady time, this long ago.
pub fn steady_ago(time: Duration) -> Timestamp {
    steady_now().saturating_sub(millis(time))
}

/// The steady time for one of the system's.
pub fn steady(at: Timestamp) -> Timestamp {
    at + skew()
}

/// The system's time for a steady one.
pub fn for_people(steady: Timestamp) -> Timestamp {
    steady.saturating_sub(skew())
}

/// Steady time less the system's: the opposite of all the jumps that have been seen.
pub fn skew() -> i64 {
    read().1
}

/// Goes on from the skew that an earlier daemon stored, but never from before a steady time that it `reached`.
pub fn resume(skew: i64, reached: Timestamp) {
    SEEN.lock().unwrap_or_else(PoisonError::into_inner).1 = skew.max(reached.saturating_sub(now()));
}

pub fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

fn read() -> (Timestamp, i64) {
    let (last_boot, skew) = &mut *SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    // This clock cannot be set, and runs on while the machine sleeps.
    let (now, uptime) = (now(), clock_gettime(ClockId::Boottime));
    let boot = now - millis(uptime.try_into().unwrap_or_default());
    let jump = boot - last_boot.replace(boot).unwrap_or(boot);
    if jump.abs() >= LEAST_JUMP_MS {
        tracing::warn!(
            "the clock has jumped by {} s; nothing will expire sooner or later for it",
            jump / 1000
        );
        *skew -= jump;
    }
    (now, *skew)
}

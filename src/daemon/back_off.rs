//! Waiting before a start, when the last ones have failed.
//!
//! systemd starts the daemon again at once, and this does the waiting: `RestartSteps=` needs systemd 254, and
//! would also count the crashes of a daemon that ran well in between.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::notify;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A daemon that served this long had started, whatever ended it.
const HEALTHY_LIFE: Duration = Duration::from_secs(30);

/// The note of this start, in the unit's runtime directory. Only a start that fails leaves it behind.
pub struct BackOff {
    file: PathBuf,
    start: Start,
}

#[derive(Serialize, Deserialize)]
struct Start {
    /// How many in a row had failed before it.
    failures: u32,
    /// On the monotonic clock.
    ready_at: Option<Duration>,
    refusal: Option<String>,
}

impl BackOff {
    /// Returns when it is time to start. `None` unless this is a systemd service with a runtime directory.
    pub fn wait() -> Option<Self> {
        // The variables are inherited, so they count only if they are meant for this very process.
        std::env::var("SYSTEMD_EXEC_PID").ok().filter(|pid| *pid == std::process::id().to_string())?;
        let dir = std::env::split_paths(&std::env::var_os("RUNTIME_DIRECTORY")?).next()?;
        // Without this file, the unit's `ExecStopPost=` makes a pause of its own.
        fs::write(dir.join("began"), "began").ok()?;

        let file = dir.join("start.json");
        let last = fs::read(&file).ok().and_then(|json| serde_json::from_slice::<Start>(&json).ok());
        // So `systemctl restart`, which ends the wait, also ends the count.
        let _ = fs::remove_file(&file);
        let failures = last.as_ref().map_or(0, |last| last.failures_by(now()));
        let pause = pause_after(failures);
        if !pause.is_zero() {
            let why = last.and_then(|last| last.refusal).unwrap_or("it crashed, or was killed".into());
            let next =
                format!("{failures} starts in a row have failed; trying again in {} s", pause.as_secs());
            tracing::warn!("{next}");
            notify::refused(&format!("{why} ({next})"));
            std::thread::sleep(pause);
        }
        let this = Self { file, start: Start { failures, ready_at: None, refusal: None } };
        this.save();
        Some(this)
    }

    pub fn note_ready(&mut self) {
        self.start.ready_at = Some(now());
        self.save();
    }

    /// With no refusal, the daemon was told to stop.
    pub fn end(mut self, refusal: Option<String>) {
        self.start.refusal = refusal;
        match self.start.refusal {
            Some(_) => self.save(),
            None => drop(fs::remove_file(self.file)),
        }
    }

    fn save(&self) {
        if let Err(error) = fs::write(&self.file, serde_json::to_vec(&self.start).unwrap_or_default()) {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }
}

impl Start {
    /// With itself, given that it has just failed.
    fn failures_by(&self, now: Duration) -> u32 {
        let ran_well = self.ready_at.is_some_and(|at| now.saturating_sub(at) >= HEALTHY_LIFE);
        if ran_well { 1 } else { self.failures.saturating_add(1) }
    }
}

fn pause_after(failures: u32) -> Duration {
    let seconds = failures.checked_sub(2).map_or(0, |doublings| 2u64.saturating_pow(doublings));
    Duration::from_secs(seconds).min(LONGEST_PAUSE)
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_from_the_second_failure_up_to_a_limit() {
        let pauses = [0, 1, 2, 3, 4, 6, 7, u32::MAX].map(|failures| pause_after(failures).as_secs());
        assert_eq!(pauses, [0, 0, 1, 2, 4, 16, 30, 30]);
    }

    #[test]
    fn a_daemon_that_has_run_well_starts_a_new_count() {
        let start = Start { failures: 6, ready_at: Some(Duration::from_secs(100)), refusal: None };
        assert_eq!([101, 129, 130].map(|now| start.failures_by(Duration::from_secs(now))), [7, 7, 1]);
        assert_eq!(Start { ready_at: None, ..start }.failures_by(Duration::MAX), 7);
    }
}

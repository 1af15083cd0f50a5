//! Delays a start of the daemon when the last starts have failed.
//!
//! systemd restarts the daemon at once, and the daemon waits by itself: `RestartSteps=` needs systemd 254, and
//! would also count the crashes of a daemon that ran well in between.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::notify;

const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A daemon that served this long counts as having started well, whatever ended it.
const HEALTHY_UPTIME: Duration = Duration::from_secs(30);

/// This start's record, a file in the unit's runtime directory. Only a start that fails leaves it behind.
pub struct BackOff {
    file: PathBuf,
    start: StartRecord,
}

#[derive(Serialize, Deserialize)]
struct StartRecord {
    /// How many starts in a row had failed before this one.
    failures: u32,
    /// On the monotonic clock.
    ready_at: Option<Duration>,
    #[serde(rename = "refusal")]
    error: Option<String>,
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
        let last = fs::read(&file).ok().and_then(|json| serde_json::from_slice::<StartRecord>(&json).ok());
        // The file is absent during the pause, so that `systemctl restart` resets the count as well as ending the wait.
        let _ = fs::remove_file(&file);
        let failures = last.as_ref().map_or(0, |last| last.failures_at(now()));
        let pause = pause_after(failures);
        if !pause.is_zero() {
            let why = last.and_then(|last| last.error).unwrap_or("it crashed, or was killed".into());
            let next =
                format!("{failures} starts in a row have failed; trying again in {} s", pause.as_secs());
            tracing::warn!("{next}");
            notify::failed(&format!("{why} ({next})"));
            std::thread::sleep(pause);
        }
        let this = Self { file, start: StartRecord { failures, ready_at: None, error: None } };
        this.save();
        Some(this)
    }

    pub fn record_ready(&mut self) {
        self.start.ready_at = Some(now());
        self.save();
    }

    /// `error` is `None` if the daemon was told to stop.
    pub fn end(mut self, error: Option<String>) {
        self.start.error = error;
        match self.start.error {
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

impl StartRecord {
    /// The number of failures in a row, if this start ended in one at `now`.
    fn failures_at(&self, now: Duration) -> u32 {
        let ran_well = self.ready_at.is_some_and(|at| now.saturating_sub(at) >= HEALTHY_UPTIME);
        if ran_well { 1 } else { self.failures.saturating_add(1) }
    }
}

fn pause_after(failures: u32) -> Duration {
    let seconds = failures.checked_sub(2).map_or(0, |doublings| 2u64.saturating_pow(doublings));
    Duration::from_secs(seconds).min(MAX_PAUSE)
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
        let start = StartRecord { failures: 6, ready_at: Some(Duration::from_secs(100)), error: None };
        assert_eq!([101, 129, 130].map(|now| start.failures_at(Duration::from_secs(now))), [7, 7, 1]);
        assert_eq!(StartRecord { ready_at: None, ..start }.failures_at(Duration::MAX), 7);
    }
}

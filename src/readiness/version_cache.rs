//! Caches the version of a harness's CLI until the program changes, since asking for it can take seconds.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::state::{NotReady, State};
use super::target::ProbeTarget;
use crate::cached::Cached;
use crate::harness::Version;
use crate::worker::ConfigFingerprint;

/// A launcher such as `npx` can start another version with no change to itself.
const TTL: Duration = Duration::from_secs(60);

pub struct VersionCache(Cached<Option<Arc<Entry>>>);

struct Entry {
    installation: Installation,
    printed: Result<Option<String>, NotReady>,
}

/// Changes when the CLI is replaced.
#[derive(PartialEq, Eq)]
enum Installation {
    Program(ConfigFingerprint),
    Image(String),
}

impl VersionCache {
    pub fn new() -> Self {
        Self(Cached::new(None))
    }

    /// For a turn. Waits for the CLI only if it has been replaced, was too old, or failed to answer.
    pub async fn get(&self, target: &ProbeTarget) -> Result<Option<Version>, NotReady> {
        let number = |printed: Option<String>| Version::find_in(&printed?);
        let installation = Installation::of(target).await;
        let entry = self.0.get().filter(|entry| entry.installation == installation && !self.0.is_expired());
        match entry.map(|entry| entry.printed.clone().map(number)) {
            Some(Ok(version)) if target.harness.too_old(version).is_none() => {
                // In a container, the probe would run beside the turn, whose worker kills unknown processes.
                if target.container.is_none() {
                    self.0.refresh(false, probe(target.clone()));
                }
                Ok(version)
            }
            _ => self.refresh(target).await.map(number),
        }
    }

    /// Asks the CLI, and returns the version as it was printed.
    pub async fn refresh(&self, target: &ProbeTarget) -> Result<Option<String>, NotReady> {
        let installation = Installation::of(target).await;
        // Twice, since a probe that is already under way may be running the program that has been replaced.
        for _ in 0..2 {
            self.0.refresh(true, probe(target.clone()));
            let entry = self.0.get_within(Duration::MAX).await;
            if let Some(entry) = entry.filter(|entry| entry.installation == installation) {
                return entry.printed.clone();
            }
        }
        Err(NotReady::new(State::Broken, "it is being replaced"))
    }

    /// Makes the next turn ask again. The old version is dropped, so that turns which come meanwhile wait too.
    pub fn clear(&self) {
        self.0.set_stale(None);
    }
}

impl Installation {
    async fn of(target: &ProbeTarget) -> Self {
        if let Some((_, image)) = &target.container {
            return Self::Image(image.clone());
        }
        let command = target.command.clone();
        let fingerprint = spawn_blocking(move || ConfigFingerprint::of_command(&command)).await;
        Self::Program(fingerprint.unwrap_or_default())
    }
}

async fn probe(target: ProbeTarget) -> (Option<Arc<Entry>>, Duration) {
    let installation = Installation::of(&target).await;
    (Some(Arc::new(Entry { installation, printed: target.version().await })), TTL)
}

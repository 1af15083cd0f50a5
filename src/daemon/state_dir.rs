//! The state directory, which one daemon holds at a time.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::process::make_private_dir;

/// A daemon that was killed a moment ago may not have let go yet.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub struct StateDir {
    path: PathBuf,
    /// The directory itself is locked, so there is no file to go stale or be deleted.
    lock: File,
}

pub fn database_in(state_dir: &Path) -> PathBuf {
    state_dir.join("bridge.sqlite")
}

impl StateDir {
    pub fn lock(path: PathBuf) -> Result<Self> {
        let unusable = || format!("cannot use {} as the state directory", path.display());
        let lock = make_private_dir(&path).and_then(|()| File::open(&path)).with_context(unusable)?;
        let give_up = Instant::now() + LOCK_PATIENCE;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, lock }),
                Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
                Err(TryLockError::WouldBlock) if Instant::now() < give_up => {
                    thread::sleep(Duration::from_millis(5))
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "another cli-bridge is using {}. Nothing was changed. Stop it, or use another --state-dir",
                    path.display()
                ),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn database(&self) -> PathBuf {
        database_in(&self.path)
    }

    pub fn subdirectory(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        make_private_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(path)
    }

    /// The store's threads may write until the process is gone, so the kernel is left to unlock.
    pub fn hold_until_exit(self) {
        std::mem::forget(self.lock);
    }
}

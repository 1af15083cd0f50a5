//! The state directory, which one daemon locks at a time.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::os::make_private_dir;
use crate::terminal::service::TerminalPaths;

/// A daemon that was killed a moment ago may still hold the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

pub struct StateDir {
    pub path: PathBuf,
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
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, lock }),
                Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(5))
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "another cli-bridge is using {}. Nothing was changed. Stop it, or use another --state-dir",
                    path.display()
                ),
            }
        }
    }

    pub fn database(&self) -> PathBuf {
        database_in(&self.path)
    }

    pub fn subdirectory(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        make_private_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(path)
    }

    pub fn terminal_paths(&self) -> Result<TerminalPaths> {
        let (hosts, workspaces) = (self.subdirectory("terminals")?, self.subdirectory("workspaces")?);
        Ok(TerminalPaths { hosts, workspaces, tmux_unit: None, is_temporary: false })
    }

    /// The store's threads may write until the process is gone, so the kernel is left to unlock.
    pub fn hold_until_exit(self) {
        std::mem::forget(self.lock);
    }
}

//! A run's diff: a snapshot is taken before its first attempt, and compared with its directory when it ends.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::git::GitError;
use super::patch;
use super::places::{Places, Workplace};
use super::snapshot::{Manifest, Snapshot};
use crate::model::BackendKind;
use crate::os::jail::resolve;
use crate::os::{blocking, keys_in, make_private_dir, remove_tree};
use crate::store::workdirs::{Changes, Diff};
use crate::store::{self, RunInfo, Store, StoredRun};

/// A turn waits for its snapshot, and its end for the comparison.
const SNAPSHOT_TIME: Duration = Duration::from_secs(10);
const COMPARISON_TIME: Duration = Duration::from_secs(30);
/// A directory whose snapshot took too long does not hold up another turn for this long.
const SLOW_DIR_PAUSE: Duration = Duration::from_secs(600);
const MAX_SLOW_DIRS: usize = 32;
/// A snapshot is taken just before its run is stored. One with no run is removed after this long.
const ORPHAN_AGE: Duration = Duration::from_secs(600);
/// How many diffs of unfinished runs are worked out at once.
const LIVE_COMPARISONS: usize = 2;

pub struct Diffs {
    store: Store,
    places: Arc<Places>,
    slow_dirs: Arc<Mutex<VecDeque<(PathBuf, Instant)>>>,
    comparing: Arc<Semaphore>,
}

impl Diffs {
    pub(super) fn new(store: Store, places: Arc<Places>) -> Self {
        Self {
            store,
            places,
            slow_dirs: Arc::default(),
            comparing: Arc::new(Semaphore::new(LIVE_COMPARISONS)),
        }
    }

    /// Takes the run's snapshot, unless an earlier attempt has taken one there. A failure costs only the diff.
    pub async fn before_attempt(&self, run: &RunInfo, place: Workplace<'_>) {
        let (places, slow_dirs, home) =
            (Arc::clone(&self.places), Arc::clone(&self.slow_dirs), self.home(run));
        let (is_in_container, cwd) = (places.is_in_container(place), place.cwd.to_owned());
        let workspace = (!run.is_owners()).then(|| place.workspace.to_owned());
        let saved = blocking(move || {
            let dir = resolve(&cwd);
            match Manifest::load(&home) {
                // Only a fallback moves a run, and then its earlier attempts have done nothing.
                Some(Manifest::Taken(earlier)) if earlier.dir != dir => {}
                Some(_) => return Ok(()),
                None => make_private_dir(&home)?,
            }
            let taken = match &workspace {
                _ if is_in_container => Err("its directory is inside a container".into()),
                // A key's `cwd` was checked against its workspaces as a real path.
                Some(own) if dir != cwd && !places.is_own(&dir, Some(own)) => {
                    Err("its directory has become a link".into())
                }
                _ => take(&places, &slow_dirs, &dir, workspace.as_deref(), &home),
            };
            taken.map_or_else(Manifest::Failed, Manifest::Taken).save(&home)
        });
        if let Err(error) = saved.await {
            tracing::warn!(run_id = run.id, "cannot store a snapshot, so the run will have no diff: {error}");
        }
    }

    /// Stores the run's diff, and removes its snapshot.
    pub(super) async fn finish(&self, run: &StoredRun) {
        let (places, home) = (Arc::clone(&self.places), self.home(&run.info));
        let is_owners = run.info.is_owners();
        let compared =
            move || compare(&places, &home, is_owners).or_else(|| home.exists().then(never_stored));
        let Ok(Some(diff)) = spawn_blocking(compared).await else { return };
        let is_empty = matches!(&diff, Diff::Changes(it) if it.files.is_empty() && !it.is_truncated);
        if is_empty || self.store.with_retry(|| self.store.save_diff(run.num, diff.clone())).await.is_ok() {
            self.remove(&run.info.key).await;
        }
    }

    /// What the run has changed so far, or had when it ended.
    pub async fn read(&self, run: &StoredRun) -> store::Result<Diff> {
        if run.info.backend != BackendKind::Cli {
            return Ok(Diff::Unavailable("it is a call to an upstream, which has no directory".into()));
        }
        if run.state.worker.is_some() && run.state.cwd.is_none() {
            return Ok(Diff::Unavailable("a release that kept no changes started it".into()));
        }
        let (places, home) = (Arc::clone(&self.places), self.home(&run.info));
        let unstored = match run.state.end {
            Some(_) => spawn_blocking(move || home.exists().then(never_stored)).await,
            None => {
                let permit = Arc::clone(&self.comparing).acquire_owned().await;
                let is_owners = run.info.is_owners();
                // A snapshot that is still being taken means no changes yet. One that the run's end has removed
                // meanwhile may have made the comparison fail.
                spawn_blocking(move || {
                    let _permit = permit;
                    compare(&places, &home, is_owners).filter(|_| home.exists())
                })
                .await
            }
        };
        let unstored = unstored.map_err(|_| store::Error::Stopped)?;
        // The store is read last, since the run may have ended meanwhile. A run that cannot write has neither.
        Ok(self.store.diff(run.num).await?.or(unstored).unwrap_or(Diff::Changes(Changes::default())))
    }

    /// Removes the snapshots of runs that were never accepted, or that ended while the store was failing.
    pub(super) async fn sweep(&self) -> anyhow::Result<()> {
        for key in keys_in(&self.places.snapshots).await? {
            let home = self.places.snapshots.join(&key);
            let modified = tokio::fs::metadata(&home).await.and_then(|it| it.modified());
            if !modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ORPHAN_AGE)) {
                continue;
            }
            match self.store.run_with_key(key.clone()).await? {
                Some((_, false)) => continue,
                Some((run, true)) => self.store.save_diff(run, never_stored()).await?,
                None => {}
            }
            self.remove(&key).await;
        }
        Ok(())
    }

    /// Moves the snapshot away first, so that neither a reader nor the next daemon finds a part of it.
    async fn remove(&self, key: &str) {
        let (home, away) = (self.places.snapshots.join(key), self.places.temporary.join(key));
        // A full disk may refuse the move.
        let removed =
            blocking(move || remove_tree(if fs::rename(&home, &away).is_ok() { &away } else { &home }));
        if let Err(error) = removed.await {
            tracing::warn!("cannot remove a snapshot: {error}");
        }
    }

    /// The directory of the run's snapshot.
    fn home(&self, run: &RunInfo) -> PathBuf {
        self.places.snapshots.join(&run.key)
    }
}

fn take(
    places: &Places,
    slow_dirs: &Mutex<VecDeque<(PathBuf, Instant)>>,
    dir: &Path,
    workspace: Option<&str>,
    home: &Path,
) -> Result<Snapshot, String> {
    let dir = places.enter(dir, workspace).map_err(|error| error.to_string())?;
    if dir.holds_home {
        return Err("its directory has all of a home in it, where other programs write too".into());
    }
    if slow_dirs.lock().iter().any(|(slow, since)| *slow == dir.path && since.elapsed() < SLOW_DIR_PAUSE) {
        return Err(GitError::TooSlow(SNAPSHOT_TIME).to_string());
    }
    Snapshot::take(places, &places.git(SNAPSHOT_TIME), &dir, home).map_err(|error| {
        if matches!(error, GitError::TooSlow(_)) {
            let mut slow_dirs = slow_dirs.lock();
            slow_dirs.truncate(MAX_SLOW_DIRS - 1);
            slow_dirs.push_front((dir.path, Instant::now()));
        }
        error.to_string()
    })
}

/// `None` if `home` has no snapshot. Blocks.
fn compare(places: &Places, home: &Path, is_owners: bool) -> Option<Diff> {
    let snapshot = match Manifest::load(home)? {
        Manifest::Taken(snapshot) => snapshot,
        Manifest::Failed(why) => return Some(Diff::Unavailable(why)),
    };
    let changes = match places.enter(&snapshot.dir, None) {
        _ if resolve(&snapshot.dir) != snapshot.dir => Err("its directory has become a link".into()),
        Ok(dir) => patch::compare(places, &places.git(COMPARISON_TIME), &dir, &snapshot, home, is_owners)
            .map_err(|error| error.to_string()),
        Err(hidden) => Err(hidden.to_string()),
    };
    Some(changes.map_or_else(Diff::Unavailable, Diff::Changes))
}

fn never_stored() -> Diff {
    Diff::Unavailable("the bridge could not store its changes".into())
}

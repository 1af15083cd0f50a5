//! Gives a session a git worktree and a branch of its own, and removes both once that loses nothing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, MutexGuard};

use super::checkout::{self, Checkout};
use super::git::GitError;
use super::places::Places;
use crate::harness::Harness;
use crate::keys::{ApiKey, not_allowed};
use crate::model::{Failure, FailureKind, KeyId, Permissions, new_key, now};
use crate::os::jail::resolve;
use crate::os::{blocking, no_follow};
use crate::store::workdirs::Worktree;
use crate::store::{self, RunInfo, Store};
use crate::worker::jail::{Repository, worktree_around};

const BRANCH_PREFIX: &str = "cli-bridge/";
const MAX_LABEL_CHARS: usize = 40;
const SUFFIX_DIGITS: usize = 6;
/// A run enters its worktree before the store knows of that run. Its claim keeps the sweep away for this long.
const CLAIM_TIME: Duration = Duration::from_secs(600);
const LOCKS: usize = 64;

pub struct Worktrees {
    store: Store,
    places: Arc<Places>,
    /// Each is for the repositories whose paths have its hash. git can fail on meeting a worktree that is half made.
    locks: [Mutex<()>; LOCKS],
    /// By the key of the run: the name of its worktree, and when it entered that.
    claims: parking_lot::Mutex<HashMap<String, (String, Instant)>>,
}

/// A worktree that can be made, or that exists.
pub struct PlannedWorktree {
    name: String,
    workspace: String,
    source: Repository,
    /// Where `cwd` is in the repository.
    inner: PathBuf,
}

impl Worktrees {
    pub(super) fn new(store: Store, places: Arc<Places>) -> Self {
        Self { store, places, locks: std::array::from_fn(|_| Mutex::default()), claims: Default::default() }
    }

    /// Checks that a turn can have a worktree of the repository at `cwd`, and changes nothing.
    pub async fn plan(
        &self,
        harness: &Harness,
        key: Option<&ApiKey>,
        workspace: &str,
        cwd: Option<&str>,
    ) -> Result<PlannedWorktree, Failure> {
        let cwd = PathBuf::from(cwd.ok_or_else(|| invalid("it needs a `cwd` in a git repository"))?);
        if harness.settings.pool.is_some() {
            return Err(invalid(format!(
                "{} runs in a pool, whose containers cannot see one",
                harness.name()
            )));
        }
        if key.is_some_and(|key| key.limits.permission_limit() < Permissions::Ask) {
            return Err(not_allowed(
                "worktree: it adds a branch to the repository, and this key may not write",
            ));
        }
        let (roots, workspace) = (key.map(|key| key.limits.workspaces.clone()), workspace.to_owned());
        let is_owners = key.is_none();
        let planned = self.off_runtime(move |places| locate(places, &cwd, workspace, roots)).await?;
        if self.store.worktree(planned.name.clone()).await?.is_none() {
            self.head_of(&planned.source, is_owners).await?;
        }
        Ok(planned)
    }

    /// Makes the worktree unless it exists, and returns the turn's directory in it. `cancel` ends the wait for the
    /// repository, but never a checkout.
    pub async fn enter(
        &self,
        planned: PlannedWorktree,
        run: &RunInfo,
        cancel: impl Future<Output = ()>,
    ) -> Result<PathBuf, Failure> {
        let PlannedWorktree { name, workspace, source, inner } = planned;
        let _lock = tokio::select! {
            biased;
            () = cancel => return Err(Failure::new(FailureKind::Interrupted, "the run was cancelled")),
            lock = self.lock(&source.common_dir) => lock,
        };
        let worktree = match self.store.worktree(name.clone()).await? {
            Some(known) => known,
            None => Worktree {
                name: name.clone(),
                workspace,
                api_key: run.api_key,
                session: run.session_name.clone(),
                repository: source.top.clone(),
                git_dir: source.common_dir.clone(),
                branch: branch_name(run.session_name.as_ref().unwrap_or(&run.id)),
                base: self.head_of(&source, run.is_owners()).await?,
                created_at: now(),
                is_ready: false,
                kept: None,
            },
        };
        // A person may have removed it. Its branch is then checked out again.
        let state = |it: Checkout<'_>| Ok((it.exists(), it.repository().is_some()));
        let (dir, worktree) = (self.path_of(&worktree), &worktree);
        match (worktree.is_ready, self.with_checkout(worktree, state).await.map_err(failure)?) {
            (true, (true, true)) => {}
            (true, (true, false)) => {
                return Err(invalid(format!(
                    "the repository no longer knows {}. Move that away",
                    dir.display()
                )));
            }
            _ => {
                self.store.save_worktree(Worktree { is_ready: false, ..worktree.clone() }).await?;
                self.with_checkout(worktree, move |it| it.make(&source)).await.map_err(failure)?;
                self.store.save_worktree(Worktree { is_ready: true, kept: None, ..worktree.clone() }).await?;
            }
        }
        self.claims.lock().insert(run.key.clone(), (name, Instant::now()));
        self.off_runtime(move |_| match no_follow::add_dirs(&dir, &inner) {
            Ok(_) if dir.join(&inner).is_dir() => Ok(PathBuf::from_iter(dir.iter().chain(&inner))),
            _ => Err(invalid(format!("{} is not a directory on its branch", inner.display()))),
        })
        .await
    }

    pub(super) fn leave(&self, run: &RunInfo) {
        self.claims.lock().remove(&run.key);
    }

    /// Oldest first. `None` is everyone's.
    pub async fn list(&self, api_key: Option<KeyId>) -> store::Result<Vec<Worktree>> {
        self.store.worktrees(api_key).await
    }

    pub fn path_of(&self, worktree: &Worktree) -> PathBuf {
        self.places.worktrees.join(&worktree.name)
    }

    /// The worktree that `dir` is in.
    pub async fn around(&self, dir: &Path) -> store::Result<Option<Worktree>> {
        let Some(name) = worktree_around(dir, &self.places.worktrees) else { return Ok(None) };
        self.store.worktree(name.to_owned()).await
    }

    /// The directory that stands for `cwd` in one of the workspace's worktrees.
    pub(super) async fn place_of(&self, cwd: &str, workspace: &str) -> store::Result<Option<PathBuf>> {
        let cwd = tokio::fs::canonicalize(cwd).await.unwrap_or(cwd.into());
        let worktrees = self.store.worktrees_of(workspace.to_owned()).await?;
        let found = worktrees.iter().filter_map(|it| Some((it, cwd.strip_prefix(&it.repository).ok()?)));
        let nearest = found.min_by_key(|(_, inner)| inner.iter().count());
        Ok(nearest.map(|(worktree, inner)| self.path_of(worktree).iter().chain(inner).collect()))
    }

    /// Removes the worktrees of a deleted session, unless they hold unmerged work or another session shares them.
    pub async fn release(&self, workspace: String) -> store::Result<()> {
        for worktree in self.store.worktrees_of(workspace).await? {
            self.remove_if_unneeded(worktree).await?;
        }
        Ok(())
    }

    pub(super) async fn sweep(&self, rechecks: bool) -> store::Result<()> {
        self.claims.lock().retain(|_, (_, since)| since.elapsed() < CLAIM_TIME);
        let mut worktrees = self.store.worktrees(None).await?;
        worktrees.retain(|it| rechecks || it.kept.is_none());
        if worktrees.is_empty() {
            return Ok(());
        }
        let unused =
            self.store.unused_workspaces(worktrees.iter().map(|it| it.workspace.clone()).collect()).await?;
        for worktree in worktrees.into_iter().filter(|it| unused.contains(&it.workspace)) {
            self.remove_if_unneeded(worktree).await?;
        }
        Ok(())
    }

    async fn remove_if_unneeded(
        &self,
        Worktree { name, git_dir, workspace, .. }: Worktree,
    ) -> store::Result<()> {
        let _lock = self.lock(&git_dir).await;
        let is_claimed = self.claims.lock().values().any(|(claimed, _)| *claimed == name);
        if is_claimed || self.store.unused_workspaces(vec![workspace]).await?.is_empty() {
            return Ok(());
        }
        let Some(mut worktree) = self.store.worktree(name.clone()).await? else { return Ok(()) };
        let why = match self.with_checkout(&worktree, |it| it.unmerged_work()).await {
            Ok(Some(work)) => work.to_owned(),
            Err(error) => format!("it could not be checked for unmerged work: {error}"),
            Ok(None) => {
                // Otherwise the files that a crash left half removed would pass for uncommitted changes.
                worktree.is_ready = false;
                self.store.save_worktree(worktree.clone()).await?;
                match self.with_checkout(&worktree, |it| it.remove()).await {
                    Ok(()) => return self.store.forget_worktree(name).await,
                    Err(error) => format!("it could not be removed: {error}"),
                }
            }
        };
        if worktree.kept.as_ref() != Some(&why) {
            let path = self.path_of(&worktree);
            tracing::info!(
                "the worktree {} of the branch {} stays, since {why}",
                path.display(),
                worktree.branch
            );
            self.store.save_worktree(Worktree { kept: Some(why), ..worktree }).await?;
        }
        Ok(())
    }

    async fn head_of(&self, source: &Repository, is_owners: bool) -> Result<String, Failure> {
        let source = source.clone();
        self.off_runtime(move |places| {
            let head = checkout::head_of(places, &source, is_owners).map_err(failure)?;
            head.ok_or_else(|| {
                invalid(format!("{} has no commit to start a branch from", source.top.display()))
            })
        })
        .await
    }

    async fn lock(&self, git_dir: &Path) -> MutexGuard<'_, ()> {
        self.locks[usize::from(hash(git_dir)[0]) % LOCKS].lock().await
    }

    async fn with_checkout<T: Send + 'static>(
        &self,
        worktree: &Worktree,
        job: impl FnOnce(Checkout<'_>) -> Result<T, GitError> + Send + 'static,
    ) -> Result<T, GitError> {
        let (places, worktree) = (Arc::clone(&self.places), worktree.clone());
        blocking(move || Ok(job(Checkout::new(&places, &worktree)))).await?
    }

    async fn off_runtime<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Places) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let places = Arc::clone(&self.places);
        blocking(move || Ok(job(&places))).await.map_err(|error| failure(error.into()))?
    }
}

/// `roots` are the workspaces of the turn's key, if it has one. Blocks.
fn locate(
    places: &Places,
    cwd: &Path,
    workspace: String,
    roots: Option<Vec<PathBuf>>,
) -> Result<PlannedWorktree, Failure> {
    let cwd = resolve(cwd);
    let source =
        places.repository_of(&cwd).filter(|it| it.top.to_str().and(it.common_dir.to_str()).is_some());
    let source = source.ok_or_else(|| invalid(format!("{} is not in a git repository", cwd.display())))?;
    if roots.as_ref().is_some_and(|roots| !roots.iter().any(|root| source.top.starts_with(root))) {
        return Err(not_allowed("worktree: all of the repository must be in this key's workspaces"));
    }
    // The worktree would be a copy that no jail hides.
    let top = places.enter(&source.top, roots.is_some().then_some(&workspace)).map_err(invalid)?;
    if top.holds_home {
        return Err(invalid("the repository is a home directory"));
    }
    let inner = cwd.strip_prefix(&source.top).unwrap_or(Path::new("")).to_owned();
    places.enter(&cwd, roots.is_some().then_some(&workspace)).map_err(invalid)?;
    if roots.is_some() && places.guards.protects(&cwd, &source.top) {
        return Err(not_allowed("worktree: `cwd` is in a directory that the jail protects"));
    }
    // A session that moves to another repository gets another worktree, and finds its first again if it moves back.
    let name = format!("{workspace}-{}", hex::encode(&hash(&source.top)[..SUFFIX_DIGITS / 2]));
    Ok(PlannedWorktree { name, workspace, source, inner })
}

/// A name that git accepts, that a person recognises, and that no earlier session of that name has had.
fn branch_name(label: &str) -> String {
    let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let label = String::from_iter(words.flat_map(|word| word.chars().chain(['-'])).take(MAX_LABEL_CHARS));
    let separator = if label.is_empty() || label.ends_with('-') { "" } else { "-" };
    format!("{BRANCH_PREFIX}{label}{separator}{}", &new_key()[..SUFFIX_DIGITS])
}

fn hash(path: &Path) -> [u8; 32] {
    Sha256::digest(path.as_os_str().as_encoded_bytes()).into()
}

fn invalid(why: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::InvalidRequest, format!("worktree: {why}"))
}

fn failure(error: GitError) -> Failure {
    let kind = match error {
        GitError::Missing | GitError::NoLandlock => FailureKind::CliMissing,
        GitError::Io(_) => FailureKind::Internal,
        GitError::TooSlow(_) | GitError::TooLarge | GitError::Failed(_) => FailureKind::InvalidRequest,
    };
    Failure::new(kind, format!("worktree: {error}"))
}

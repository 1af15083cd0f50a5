//! Lists, imports and expires sessions. A session that expires takes its files with it.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::transcripts;
use crate::harness::{Catalog, JAILS_DIR};
use crate::model::KeyId;
use crate::model::clock::{steady_ago, steady_now};
use crate::os::{blocking, keys_in, remove_tree};
use crate::pool::Pools;
use crate::store::{self, ImportedSession, Session, SessionCursor, Store};
use crate::workdirs::Workdirs;
use crate::worker::WorkerManager;

pub struct Sessions {
    pub(super) store: Store,
    pub(super) workers: Arc<WorkerManager>,
    pools: Pools,
    pub(super) catalog: Arc<Catalog>,
    /// How long a named session is kept after its last use.
    retention: Option<Duration>,
    /// The directory that holds the scratch directories.
    pub(super) workspaces: PathBuf,
    /// The directory beside it, which holds what jailed conversations keep, under the same names.
    pub(super) jails: PathBuf,
    pub(super) workdirs: Arc<Workdirs>,
}

impl Sessions {
    pub fn new(
        store: Store,
        workers: Arc<WorkerManager>,
        pools: Pools,
        catalog: Arc<Catalog>,
        retention: Option<Duration>,
        workspaces: PathBuf,
        workdirs: Arc<Workdirs>,
    ) -> Self {
        Self {
            store,
            workers,
            pools,
            catalog,
            retention,
            jails: workspaces.with_file_name(JAILS_DIR),
            workspaces,
            workdirs,
        }
    }

    /// Lists the named sessions. The most recently used come first.
    pub async fn list(
        &self,
        api_key: KeyId,
        after: Option<SessionCursor>,
        limit: usize,
    ) -> store::Result<Vec<(SessionCursor, Session)>> {
        self.store.sessions(api_key, after, limit).await
    }

    /// Returns how many of the sessions were new. One that exists already is left as it is.
    pub async fn import(&self, sessions: Vec<ImportedSession>) -> store::Result<usize> {
        self.store.import_sessions(sessions).await
    }

    /// Protects the scratch directories that the database does not know from the next sweeps. After an older database
    /// has been restored, they hold someone's work.
    pub async fn keep_orphaned_workspaces(&self) -> Result<()> {
        self.keep_orphans_among(self.host_workspaces(self.workers.unused_names()).await?).await
    }

    /// Does the same for pools. It is separate because a container engine can be too slow to wait for at start-up.
    pub async fn keep_orphaned_pool_workspaces(&self) -> Result<()> {
        for pool in self.pools.values() {
            self.keep_orphans_among(pool.scratch_dirs().await).await?;
        }
        Ok(())
    }

    /// The scratch directories on the host, except those of `spares`.
    async fn host_workspaces(
        &self,
        spares: impl Future<Output = io::Result<Vec<String>>>,
    ) -> Result<Vec<String>> {
        // The order matters: a spare's worker exists before its directory does.
        let mut names = keys_in(&self.workspaces).await?;
        names.extend(keys_in(&self.jails).await?);
        names.sort();
        names.dedup();
        let spares = spares.await?;
        names.retain(|name| !spares.contains(name));
        Ok(names)
    }

    async fn keep_orphans_among(&self, workspaces: Vec<String>) -> Result<()> {
        let orphans = self.store.unused_workspaces(workspaces).await?;
        if !orphans.is_empty() {
            tracing::info!(
                "{} scratch directories have no session; they stay for sessions.retention_ms",
                orphans.len()
            );
            self.store.record_orphaned_workspaces(orphans, steady_now()).await?;
        }
        Ok(())
    }

    pub async fn sweep(&self) -> Result<()> {
        while let Some(retention) = self.retention
            && let expired @ [_, ..] = &self.store.expire_sessions(steady_ago(retention)).await?[..]
        {
            expired.iter().for_each(|conversation| self.workers.idle.dismiss(conversation));
        }
        // A directory is made after the row that refers to it, so the directories are listed first.
        self.remove_unused(self.host_workspaces(self.workers.spare_names()).await?).await?;
        for pool in self.pools.values() {
            let unused = self.store.unused_workspaces(pool.scratch_dirs().await).await?;
            pool.remove_scratch_dirs(&unused).await;
            transcripts::delete_of_dirs(&self.catalog, unused).await;
        }
        Ok(())
    }

    /// Deletes the CLIs' own transcripts of sessions that are gone.
    pub async fn sweep_transcripts(&self) -> Result<()> {
        for harness in self.catalog.all() {
            loop {
                // A transcript stays while its worker lives. Workers are listed last, so that none is missed.
                let mut due = self.store.orphaned_transcripts(harness.name().into()).await?;
                let workers = self.workers.names().await?;
                due.retain(|transcript| !workers.contains(&transcript.worker));
                let ids = due.iter().map(|it| it.cli_session.clone()).collect();
                if due.is_empty() || !transcripts::delete_sessions(harness, ids).await {
                    break;
                }
                self.store.forget_transcripts(due).await?;
            }
        }
        Ok(())
    }

    /// Removes those of these scratch directories that nothing refers to any more.
    pub(super) async fn remove_unused(&self, workspaces: Vec<String>) -> store::Result<()> {
        let unused = self.store.unused_workspaces(workspaces).await?;
        // Transcripts go first, since the directory is the only record of them.
        transcripts::delete_of_dirs(&self.catalog, unused.clone()).await;
        for dir in unused.iter().flat_map(|name| [self.workspaces.join(name), self.jails.join(name)]) {
            let path = dir.clone();
            if let Err(error) = blocking(move || remove_tree(&path)).await
                && error.kind() != ErrorKind::NotFound
            {
                tracing::warn!(dir = %dir.display(), "cannot remove a workspace: {error}");
            }
        }
        Ok(())
    }
}

//! Clearing out sessions that have expired, and what they leave on disk.

use std::io::ErrorKind;

use anyhow::Result;

use super::Sessions;
use crate::executor::transcripts;
use crate::process::{blocking, keys_in, remove_tree};
use crate::store;
use crate::turn::clock::{steady_ago, steady_now};

impl Sessions {
    /// Call before any sweep. After a restore, the directories that have no row hold someone's work.
    pub async fn keep_strays(&self) -> Result<()> {
        let (mut present, spares) = (keys_in(&self.workspaces).await?, self.executor.unused_workers().await?);
        present.retain(|name| !spares.contains(name));
        self.keep_strays_among(present).await
    }

    /// Apart from the host's, since an engine can be slow.
    pub async fn keep_strays_of_pools(&self) -> Result<()> {
        for pool in self.executor.pools.values() {
            self.keep_strays_among(pool.scratch_dirs().await).await?;
        }
        Ok(())
    }

    async fn keep_strays_among(&self, workspaces: Vec<String>) -> Result<()> {
        let strays = self.store.unused_workspaces(workspaces).await?;
        if !strays.is_empty() {
            tracing::info!(
                "{} scratch directories have no session; they stay for sessions.retention_ms",
                strays.len()
            );
            self.store.note_strays(strays, steady_now()).await?;
        }
        Ok(())
    }

    pub async fn sweep(&self) -> Result<()> {
        while let Some(retention) = self.retention
            && let expired @ [_, ..] = &self.store.expire_sessions(steady_ago(retention)).await?[..]
        {
            expired.iter().for_each(|conversation| self.executor.dismiss(conversation));
        }
        // In this order: a directory is made after the row that refers to it, or else by a spare of its name.
        let mut present = keys_in(&self.workspaces).await?;
        let spares = self.executor.unused_workers().await?;
        present.retain(|name| !spares.contains(name));
        self.remove_unused(present).await?;
        for pool in self.executor.pools.values() {
            let unused = self.store.unused_workspaces(pool.scratch_dirs().await).await?;
            pool.remove_scratch_dirs(&unused).await;
            self.delete_transcripts_of(unused).await;
        }
        Ok(())
    }

    /// Apart from the rest, since some CLIs take seconds for each.
    pub async fn sweep_transcripts(&self) -> Result<()> {
        for harness in self.catalog.all() {
            loop {
                // In this order, so that no worker is missed.
                let mut due = self.store.orphaned_transcripts(harness.name().into()).await?;
                let workers = self.executor.workers().await?;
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
        // First, since the directory is the only record of them.
        self.delete_transcripts_of(unused.clone()).await;
        for dir in unused.iter().map(|name| self.workspaces.join(name)) {
            let doomed = dir.clone();
            if let Err(error) = blocking(move || remove_tree(&doomed)).await
                && error.kind() != ErrorKind::NotFound
            {
                tracing::warn!(dir = %dir.display(), "cannot remove a workspace: {error}");
            }
        }
        Ok(())
    }

    async fn delete_transcripts_of(&self, workspaces: Vec<String>) {
        for harness in self.catalog.all() {
            transcripts::delete_of_dirs(harness, workspaces.clone()).await;
        }
    }
}

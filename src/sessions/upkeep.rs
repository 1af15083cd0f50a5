//! Clearing out sessions that have expired, and what they leave on disk.

use std::io::ErrorKind;

use anyhow::Result;

use super::Sessions;
use crate::executor::transcripts;
use crate::process::keys_in;
use crate::store;
use crate::turn::clock::steady_ago;

impl Sessions {
    pub async fn sweep(&self) -> Result<()> {
        while let Some(retention) = self.retention
            && let expired @ [_, ..] = &self.store.expire_sessions(steady_ago(retention)).await?[..]
        {
            expired.iter().for_each(|conversation| self.executor.dismiss(conversation));
        }
        // In this order: a directory is made after the row that refers to it, or else by a spare of its name.
        let mut present = keys_in(&self.workspaces).await?;
        let workers = self.executor.workers().await?;
        present.retain(|name| !workers.contains(name));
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
        loop {
            // In this order, so that no worker is missed.
            let mut due = self.store.orphaned_transcripts().await?;
            let workers = self.executor.workers().await?;
            due.retain(|transcript| !workers.contains(&transcript.worker));
            if due.is_empty() {
                return Ok(());
            }
            for harness in self.catalog.all() {
                let its_own = due.iter().filter(|transcript| transcript.harness == harness.name());
                transcripts::delete_sessions(harness, its_own.map(|it| it.cli_session.clone()).collect())
                    .await;
            }
            self.store.forget_transcripts(due).await?;
        }
    }

    /// Removes those of these scratch directories that nothing refers to any more.
    pub(super) async fn remove_unused(&self, workspaces: Vec<String>) -> store::Result<()> {
        let unused = self.store.unused_workspaces(workspaces).await?;
        // First, since the directory is the only record of them.
        self.delete_transcripts_of(unused.clone()).await;
        for dir in unused.iter().map(|name| self.workspaces.join(name)) {
            if let Err(error) = tokio::fs::remove_dir_all(&dir).await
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

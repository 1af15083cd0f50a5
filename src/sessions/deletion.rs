//! Deletes named sessions by their age.

use std::time::Duration;

use super::Sessions;
use crate::model::{KeyId, clock};
use crate::store;

impl Sessions {
    /// Returns the name of each session that was deleted. Their files go too, but for a worktree with unmerged work.
    pub async fn delete_unused_for(
        &self,
        api_key: KeyId,
        harness: Option<String>,
        age: Duration,
    ) -> store::Result<Vec<String>> {
        let (before, mut names) = (clock::now().saturating_sub(clock::millis(age)), Vec::new());
        loop {
            let batch = self.store.delete_old_sessions(api_key, harness.clone(), before).await?;
            if batch.is_empty() {
                return Ok(names);
            }
            batch.iter().for_each(|(session, _)| self.workers.idle.dismiss(session));
            self.remove_unused(batch.iter().map(|(_, workspace)| workspace.clone()).collect()).await?;
            for (session, workspace) in batch {
                self.workdirs.worktrees.release(workspace).await?;
                names.push(session.name);
            }
        }
    }
}

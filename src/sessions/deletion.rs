//! Deletes named sessions, by their name or their age.

use std::time::Duration;

use super::Sessions;
use super::by_hand::ByHandError;
use crate::model::{KeyId, clock};
use crate::store;
use crate::store::deletion::DeletedSession;

impl Sessions {
    /// Returns how many sessions were deleted. A turn that is running goes on, but leaves nothing behind.
    pub async fn delete(
        &self,
        api_key: KeyId,
        name: String,
        harness: Option<String>,
    ) -> Result<usize, ByHandError> {
        let busy = format!("a person has the session {name:?} open in its CLI, so nothing was deleted");
        let deleted =
            self.store.delete_sessions(api_key, name, harness).await?.ok_or(ByHandError::Busy(busy))?;
        self.clean_up_after(&deleted).await?;
        Ok(deleted.len())
    }

    /// Returns the name of each session that was deleted.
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
            self.clean_up_after(&batch).await?;
            names.extend(batch.into_iter().map(|session| session.conversation.name));
        }
    }

    /// Ends the sessions' idle workers and removes their files. Only a worktree with unmerged work stays.
    async fn clean_up_after(&self, deleted: &[DeletedSession]) -> store::Result<()> {
        deleted.iter().for_each(|session| self.workers.idle.dismiss(&session.conversation));
        self.remove_unused(deleted.iter().map(|session| session.workspace.clone()).collect()).await?;
        for session in deleted {
            self.workdirs.worktrees.release(session.workspace.clone()).await?;
            self.store.pass_kept_worktrees_to(session).await?;
        }
        Ok(())
    }
}

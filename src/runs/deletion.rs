//! Deletes runs at their owner's request.

use super::{Context, Run, Runs};
use crate::model::clock::steady_now;
use crate::store;

impl Runs {
    /// Hides a run, and deletes all but its id and outcome. Those stay until they expire, so that a retry of its request
    /// runs nothing. Returns `false`, and deletes nothing, if the run has not ended.
    pub async fn delete(&self, run: &Run) -> store::Result<bool> {
        let (Context { store, registry, workers, .. }, now) = (&*self.context, steady_now());
        if !run.has_ended() {
            return Ok(false);
        }
        // The session's idle worker has the text too, and would delay the deletion of the CLI's transcript.
        if let Some(ended) = store.delete_run(run.num, now).await? {
            workers.idle.dismiss(&ended);
        }
        run.published.send_modify(|published| {
            published.state.is_deleted = true;
            if let Some(end) = &mut published.state.end {
                (end.replay_expires_at, end.result_expires_at) = (now, now);
            }
        });
        // A client that is still reading gets the whole answer. A later sweep then deletes it.
        let is_being_read = run.snapshot().readers > 0;
        let mut in_use = registry.in_use();
        in_use.retain(|num| *num != run.num || is_being_read);
        while store.sweep(now, in_use.clone()).await? {}
        store.truncate_wal();
        Ok(true)
    }
}

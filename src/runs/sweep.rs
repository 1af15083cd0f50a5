//! Deletes expired runs and sessions in the background. This only frees space: an expired run is hidden at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};

use super::Context;
use crate::model::clock::steady_now;
use crate::sessions::Sessions;

/// A worktree that was kept for its unmerged work is looked at again in one of this many sweeps.
const SWEEPS_PER_RECHECK: usize = 10;

pub fn spawn(context: Arc<Context>, sessions: Arc<Sessions>) {
    let period =
        context.settings.retention(true).replay.clamp(Duration::from_millis(200), Duration::from_secs(60));
    let (for_transcripts, workdirs) = (Arc::clone(&sessions), Arc::clone(&context.workdirs));
    tokio::spawn(async move {
        while let failed @ Err(_) = sessions.keep_orphaned_pool_workspaces().await {
            log_and_sleep(failed, period).await;
        }
        loop {
            log_and_sleep(sweep(&context, &sessions).await, period).await;
        }
    });
    // Transcripts have a task of their own, since some CLIs take seconds to delete each one.
    tokio::spawn(async move {
        loop {
            log_and_sleep(for_transcripts.sweep_transcripts().await, period).await;
        }
    });
    // So do worktrees, since git can be slow in a large repository.
    tokio::spawn(async move {
        for count in (0..SWEEPS_PER_RECHECK).cycle() {
            log_and_sleep(workdirs.sweep(count == 0).await, period).await;
        }
    });
}

async fn sweep(Context { store, registry, .. }: &Context, sessions: &Sessions) -> Result<()> {
    // The check finds damage that no request has met yet.
    store.check_health().await;
    // Old copies go first, since the other steps fail on a full disk.
    let copies = store.expire_copies().await.context("cannot delete an old copy of the database");
    // The time is taken before the list of runs in use. A reader that attaches later finds the swept runs expired.
    let now = steady_now();
    while store.sweep(now, registry.in_use()).await? {}
    let swept = sessions.sweep().await;
    store.truncate_wal();
    swept.and(copies)
}

async fn log_and_sleep(swept: Result<()>, period: Duration) {
    if let Err(error) = swept {
        tracing::warn!("cannot clear out what has expired: {error}");
    }
    tokio::time::sleep(period).await;
}

//! Picking up after an earlier daemon, and clearing out what has expired.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Runs;
use super::course::{Course, Stage};
use super::room::Room;
use crate::turn::Route;
use crate::turn::clock::steady_now;

impl Runs {
    /// Takes up every unfinished run and every worker left behind. Call it once, before any request.
    pub async fn recover(self: &Arc<Self>) -> Result<usize> {
        let unfinished = self.store.unfinished_runs().await?;
        self.sessions.keep_strays().await?;
        let mut idle = self.executor.workers().await.context("cannot list the workers")?;
        idle.retain(|name| unfinished.iter().all(|run| run.progress.worker.as_ref() != Some(name)));
        let sessions = self.store.sessions_of_workers(idle.clone()).await?;
        for name in &idle {
            let session = sessions.iter().find(|session| session.worker == *name);
            self.executor.adopt(name, session);
        }

        // Those with a worker take their slots before any queued run can.
        let courses = Vec::from_iter(unfinished.into_iter().map(|stored| {
            if stored.head.route != Route::Cli {
                return (Course::new(self, self.remember(stored), None, Room::default()), Stage::Cut);
            }
            self.unread.add(&stored.head);
            let place =
                stored.head.conversation().map(|conversation| self.lane(conversation).join(stored.num));
            let (stage, room) = match stored.progress.worker.clone() {
                Some(worker) => (Stage::Recovered { worker }, self.retake_room(&stored)),
                None => (Stage::Queued, Room::default()),
            };
            let run = self.remember(stored);
            run.readers().awaits_client = true;
            (Course::new(self, run, place, room), stage)
        }));
        let count = courses.len();
        for (course, stage) in courses {
            course.spawn(stage);
        }
        for pool in self.executor.pools.values() {
            tokio::spawn(Arc::clone(pool).keep_reconciling());
        }
        self.executor.keep_spares(&self.sessions.workspaces, &self.readiness);
        Ok(count)
    }

    /// Expiry itself does not wait for this: it only frees the space.
    pub fn keep_sweeping(self: &Arc<Self>) {
        let period =
            self.settings.retention(true).replay.clamp(Duration::from_millis(200), Duration::from_secs(60));
        let (runs, sessions) = (Arc::clone(self), Arc::clone(&self.sessions));
        tokio::spawn(async move {
            while let failed @ Err(_) = runs.sessions.keep_strays_of_pools().await {
                rest_after(failed, period).await;
            }
            loop {
                rest_after(runs.sweep().await, period).await;
            }
        });
        tokio::spawn(async move {
            loop {
                rest_after(sessions.sweep_transcripts().await, period).await;
            }
        });
    }

    async fn sweep(&self) -> Result<()> {
        // For its probe, which finds damage that no request has met yet.
        self.store.trouble().await;
        // First, since the rest fails on a full disk.
        let copies = self.store.expire_copies().await.context("cannot delete an old copy of the database");
        // The time is taken first, so a reader that is not in the list finds those runs expired.
        let now = steady_now();
        while self.store.sweep(now, self.in_memory.values().iter().map(|run| run.num).collect()).await? {}
        let swept = self.sessions.sweep().await;
        self.store.empty_log();
        swept.and(copies)
    }
}

async fn rest_after(swept: Result<()>, period: Duration) {
    if let Err(error) = swept {
        tracing::warn!("cannot clear out what has expired: {error}");
    }
    tokio::time::sleep(period).await;
}

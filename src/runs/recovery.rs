//! Resumes the runs and adopts the workers that an earlier daemon left behind.

use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::attempt::Start;
use super::task::RunTask;
use super::{Context, launch};
use crate::model::{BackendKind, KeyId};
use crate::sessions::Sessions;
use crate::store::StoredRun;

/// Call this once, before any request. Returns the number of unfinished runs.
pub async fn recover(context: &Arc<Context>, sessions: &Sessions) -> Result<usize> {
    let unfinished = context.store.unfinished_runs().await?;
    sessions.keep_orphaned_workspaces().await?;
    let mut idle = context.workers.names().await.context("cannot list the workers")?;
    idle.retain(|name| unfinished.iter().all(|run| run.state.worker.as_ref() != Some(name)));
    let sessions = context.store.sessions_of_workers(idle.clone()).await?;
    let keys = context.store.keys_of_workers(idle.clone()).await?;
    for name in &idle {
        let api_key = keys.get(name).copied().unwrap_or(KeyId::OWNER);
        context.workers.adopt(name, sessions.iter().find(|session| session.worker == *name), api_key);
    }

    // No task starts until all are restored, so that a queued run cannot take the slot of a running one.
    let tasks = Vec::from_iter(unfinished.into_iter().map(|stored| restore(context, stored)));
    let count = tasks.len();
    tasks.into_iter().for_each(|(task, start)| task.spawn(start));
    let for_spares = Arc::clone(context);
    context
        .workers
        .keep_spares(&context.workspaces, move |harness| launch::default(Arc::clone(&for_spares), harness));
    Ok(count)
}

fn restore(context: &Arc<Context>, stored: StoredRun) -> (RunTask, Start) {
    let (positions, allocation) = context.scheduler.restore(&stored);
    let start = match stored.state.worker.clone() {
        _ if stored.info.backend != BackendKind::Cli => Start::InterruptedUpstream,
        Some(worker_name) => Start::Recovered { worker_name },
        None => Start::Queued,
    };
    let run = context.registry.insert(stored);
    // The restart broke the client's connection, so the client may retry. Only a provider's call is safe to repeat.
    if run.info().backend != BackendKind::Provider {
        context.registry.retries.add(&run.info());
        run.readers().awaits_client = true;
    }
    let ticket = context.keys.by_id(run.info().api_key).ok().flatten().map(|key| key.readmit());
    (RunTask { context: Arc::clone(context), run, positions, allocation, ticket }, start)
}

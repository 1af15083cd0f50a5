//! Keeps the one in-memory [`Run`] of each run that is unfinished or being read, and cancels runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::retry_index::RetryIndex;
use super::run::{Readers, Run, RunSnapshot, WaitingFor};
use super::session_locks::SessionLocks;
use super::weak_map::WeakMap;
use crate::config;
use crate::keys::ApiKey;
use crate::model::clock::steady_now;
use crate::model::{BackendKind, now};
use crate::store::{self, OnDisconnect, RunFilter, RunId, RunNum, RunState, Store, StoredRun};

const FIRST_TOKEN_BUCKETS: [f64; 12] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

pub struct Registry {
    pub store: Store,
    pub retries: RetryIndex,
    pub(super) session_locks: SessionLocks,
    /// The tasks of the runs that call an upstream.
    pub upstream_tasks: TaskTracker,
    pub first_token_seconds: Family<[(&'static str, String); 1], Histogram>,
    /// Keeps alive the runs whose end a damaged database could not store. A damaged database accepts no new runs, so
    /// the list stays short.
    pub unstored: Mutex<Vec<Arc<Run>>>,
    by_id: WeakMap<RunId, Run>,
    settings: config::Runs,
    is_closing: AtomicBool,
}

impl Registry {
    pub fn new(store: Store, settings: config::Runs) -> Self {
        Self {
            store,
            session_locks: SessionLocks::default(),
            retries: RetryIndex::default(),
            upstream_tasks: TaskTracker::new(),
            first_token_seconds: Family::new_with_constructor(|| Histogram::new(FIRST_TOKEN_BUCKETS)),
            unstored: Mutex::default(),
            by_id: WeakMap::default(),
            settings,
            is_closing: AtomicBool::new(false),
        }
    }

    pub fn insert(&self, stored: StoredRun) -> Arc<Run> {
        let (id, num) = (stored.info.run_id(), stored.num);
        // `stored` may have expired since it was read, and a later run may have its id. The later run stays.
        self.by_id.get_or_insert(id, Run::new(stored, self.max_replay()), |run| run.num >= num)
    }

    pub async fn find(&self, id: &RunId) -> store::Result<Option<Arc<Run>>> {
        let in_memory = || self.by_id.get(id).filter(|run| !run.has_expired());
        if let Some(run) = in_memory() {
            return Ok(Some(run));
        }
        Ok(match self.store.run(id.clone(), steady_now()).await? {
            Some(stored) if stored.state.end.is_some() => Some(self.insert(stored)),
            // The run was accepted since the first look. Only its own task may insert it: a copy would never end.
            Some(_) => in_memory(),
            None => None,
        })
    }

    pub async fn list(&self, filter: RunFilter) -> store::Result<Vec<RunSnapshot>> {
        let snapshot = |StoredRun { num, info, state }| {
            let live = self.by_id.get(&info.run_id()).filter(|run| run.num == num).map(|run| run.snapshot());
            let (readers, end) = live.map_or((0, None), |live| (live.readers, live.state.end));
            let state = RunState { end: state.end.or(end), ..state };
            RunSnapshot { info, state, readers, max_replay: self.max_replay() }
        };
        Ok(self.store.runs(filter, steady_now()).await?.into_iter().map(snapshot).collect())
    }

    /// The runs that are unfinished or being read.
    pub fn in_use(&self) -> Vec<RunNum> {
        self.by_id.values().iter().map(|run| run.num).collect()
    }

    pub fn waiting(&self) -> Vec<WaitingFor> {
        self.by_id.values().iter().filter_map(|run| run.snapshot().waiting_for()).collect()
    }

    /// Cancels in a task of its own, so that a cancel that was stored also takes effect if the caller is dropped.
    pub fn spawn_cancel(&self, run: &Arc<Run>) -> JoinHandle<store::Result<bool>> {
        let (store, run, at) = (self.store.clone(), Arc::clone(run), now());
        tokio::spawn(async move {
            let is_first = match store.request_cancel(run.num, at).await {
                // A damaged database must not keep anyone from stopping an agent.
                Err(error) if !error.is_temporary() => !run.has_ended() && !run.is_being_cancelled(),
                stored => stored?,
            };
            if is_first {
                run.published.send_modify(|it| it.state.cancel_requested_at = Some(at));
            }
            Ok(is_first)
        })
    }

    /// Cancels the run if its API key ends before it does.
    pub(super) async fn cancel_with_key(self: Arc<Self>, run: Arc<Run>, key: Arc<ApiKey>) {
        tokio::select! {
            _ = run.ended() => return,
            () = key.ended() => {}
        }
        let cancel = || async { self.spawn_cancel(&run).await.map_err(|_| store::Error::Stopped)? };
        let _ = self.store.with_retry(cancel).await;
    }

    /// Cancels the run now, later or never, as its [`OnDisconnect`] says.
    pub(super) fn on_last_reader_left(self: &Arc<Self>, run: &Arc<Run>, readers: &Readers) {
        if self.is_closing() || run.has_ended() {
            return;
        }
        match run.info().on_disconnect {
            OnDisconnect::Cancel => return drop(self.spawn_cancel(run)),
            OnDisconnect::CancelUnlessReattached if !readers.awaits_client => {
                tokio::spawn(
                    Arc::clone(self).cancel_unless_reattached(Arc::clone(run), readers.ever_attached),
                );
            }
            OnDisconnect::CancelUnlessReattached | OnDisconnect::Continue => {}
        }
        self.retries.add(&run.info());
    }

    /// Stops cancelling runs whose readers leave. Returns the number of unfinished runs on CLIs.
    pub fn close(&self) -> usize {
        self.is_closing.store(true, Ordering::Relaxed);
        self.by_id
            .values()
            .iter()
            .filter(|run| run.info().backend == BackendKind::Cli && !run.has_ended())
            .count()
    }

    async fn cancel_unless_reattached(self: Arc<Self>, run: Arc<Run>, readers_so_far: u64) {
        let has_ended = run.ended_within(self.settings.reattach.get()).await;
        if !has_ended && !self.is_closing() && run.readers().ever_attached == readers_so_far {
            let info = run.info();
            let id = &info.id;
            tracing::info!(run_id = id, key = info.key_name, "run abandoned: {}", info.with_key_name(id));
            // A late retry should start a new run, and not attach to this cancelled one.
            self.retries.remove(&run.info().run_id());
            self.spawn_cancel(&run);
        }
    }

    fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    fn max_replay(&self) -> u64 {
        self.settings.max_replay_deltas.get().into()
    }
}

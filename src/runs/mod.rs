//! Durable runs: work that was accepted is finished once and can be read back.

mod admission;
mod course;
mod disconnect;
mod lane;
mod reader;
mod room;
mod run;
mod submit;
mod tally;
mod unread;
mod upkeep;
mod weak_map;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

pub use admission::{Load, Overload};
pub use reader::{Piece, Reader, Reading};
pub use run::{Run, Snapshot};
pub use submit::{Submission, Work};

use crate::config;
use crate::executor::{Executor, Readiness};
use crate::harness::Catalog;
use crate::sessions::Sessions;
use crate::store::{self, Conversation, Progress, RunFilter, Store, StoredRun};
use crate::turn::clock::steady_now;
use crate::turn::{Failure, Route, now};
use crate::upstream::Client;
use admission::Admission;
use lane::Lane;
use submit::Claim;
use unread::Unread;
use weak_map::WeakMap;

const FIRST_TOKEN_BUCKETS: [f64; 12] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

pub struct Runs {
    /// From a run's acceptance to its first event, by harness.
    pub first_token_seconds: Family<[(&'static str, String); 1], Histogram>,
    store: Store,
    executor: Arc<Executor>,
    sessions: Arc<Sessions>,
    catalog: Arc<Catalog>,
    readiness: Arc<Readiness>,
    settings: config::Runs,
    admission: Admission,
    upstream_admission: Admission,
    client: Client,
    /// The runs that end with this process.
    relays: TaskTracker,
    /// By id. Every unfinished run is here.
    in_memory: WeakMap<String, Run>,
    /// Those whose end the database could not take. It is damaged then, and no more are accepted.
    unstored: std::sync::Mutex<Vec<Arc<Run>>>,
    claims: WeakMap<String, Claim>,
    /// By name, the implicit sessions that a request is about to continue.
    reservations: WeakMap<String, Mutex<()>>,
    lanes: WeakMap<Conversation, Lane>,
    unread: Unread,
    closing: AtomicBool,
}

/// Why a request was not attached to a run.
#[derive(Debug)]
pub enum Refusal {
    /// The id belongs to a different request.
    Conflict {
        run_id: String,
        bound: String,
        received: String,
    },
    /// `None` if there is no such run.
    CursorAhead(Option<Box<Snapshot>>),
    Expired(Box<Snapshot>),
    Overloaded(Overload, Load),
    Failure(Failure),
}

impl Runs {
    pub fn new(
        sessions: Arc<Sessions>,
        catalog: Arc<Catalog>,
        readiness: Arc<Readiness>,
        client: Client,
        settings: config::Runs,
        admission: config::Admission,
    ) -> Self {
        Self {
            first_token_seconds: Family::new_with_constructor(|| Histogram::new(FIRST_TOKEN_BUCKETS)),
            store: sessions.store.clone(),
            executor: Arc::clone(&sessions.executor),
            sessions,
            catalog,
            readiness,
            settings,
            admission: Admission::new(admission),
            upstream_admission: Admission::new(config::Admission {
                max_active: admission.max_active_upstream,
                ..admission
            }),
            client,
            relays: TaskTracker::new(),
            in_memory: WeakMap::default(),
            unstored: std::sync::Mutex::default(),
            claims: WeakMap::default(),
            reservations: WeakMap::default(),
            lanes: WeakMap::default(),
            unread: Unread::default(),
            closing: AtomicBool::new(false),
        }
    }

    pub async fn find(&self, id: &str) -> store::Result<Option<Arc<Run>>> {
        let in_memory = || {
            let is_current = |run: &Arc<Run>| {
                run.state
                    .borrow()
                    .progress
                    .end
                    .as_ref()
                    .is_none_or(|end| end.identity_expires_at > steady_now())
            };
            self.in_memory.get(id).filter(is_current)
        };
        if let Some(run) = in_memory() {
            return Ok(Some(run));
        }
        Ok(match self.store.run(id.to_owned(), steady_now()).await? {
            Some(stored) if stored.progress.end.is_some() => Some(self.remember(stored)),
            // Claimed since the first look. Only its own task may put it in memory, or it would never end there.
            Some(_) => in_memory(),
            None => None,
        })
    }

    pub fn attach(self: &Arc<Self>, run: Arc<Run>, reading: Reading) -> Result<Reader, Refusal> {
        Reader::attach(self, run, reading)
    }

    /// Newest first.
    pub async fn list(&self, filter: RunFilter) -> store::Result<Vec<Snapshot>> {
        let snapshot = |StoredRun { num, head, progress }| {
            let run = self.in_memory.get(&head.id).filter(|run| run.num == num);
            let (readers, end) =
                run.map(|run| run.snapshot()).map(|run| (run.readers, run.progress.end)).unzip();
            let progress = Progress { end: progress.end.or(end.flatten()), ..progress };
            Snapshot { head, progress, readers: readers.unwrap_or(0), max_replay: self.max_replay() }
        };
        Ok(self.store.runs(filter, steady_now()).await?.into_iter().map(snapshot).collect())
    }

    /// `true` if this call is the one that began the cancellation.
    pub async fn cancel(&self, run: &Arc<Run>) -> store::Result<bool> {
        self.spawn_cancel(run).await.map_err(|_| store::Error::Stopped)?
    }

    pub fn load(&self) -> Load {
        self.admission.load()
    }

    pub fn upstream_load(&self) -> Load {
        self.upstream_admission.load()
    }

    /// Call before dropping the connections, which is then no client's doing. Returns how many runs go on.
    pub fn close(&self) -> usize {
        self.closing.store(true, Ordering::Relaxed);
        let goes_on =
            |run: &&Arc<Run>| run.head.route == Route::Cli && run.state.borrow().progress.end.is_none();
        self.in_memory.values().iter().filter(goes_on).count()
    }

    /// Gives the calls to upstreams a moment to finish, since no worker will carry them on.
    pub async fn finish_relays(&self) {
        const PATIENCE: Duration = Duration::from_secs(5);
        self.relays.close();
        let _ = tokio::time::timeout(PATIENCE, self.relays.wait()).await;
    }

    /// As a task, so that what is stored is also acted on, whatever becomes of the caller.
    fn spawn_cancel(&self, run: &Arc<Run>) -> tokio::task::JoinHandle<store::Result<bool>> {
        let (store, run, at) = (self.store.clone(), Arc::clone(run), now());
        tokio::spawn(async move {
            let began = match store.request_cancel(run.num, at).await {
                // An agent can still be stopped when that can never be recorded.
                Err(error) if !error.is_temporary() => {
                    let progress = run.snapshot().progress;
                    progress.end.is_none() && progress.cancel_requested_at.is_none()
                }
                stored => stored?,
            };
            if began {
                run.state.send_modify(|state| state.progress.cancel_requested_at = Some(at));
            }
            Ok(began)
        })
    }

    fn remember(&self, stored: StoredRun) -> Arc<Run> {
        let num = stored.num;
        // A later run of the same id stays: `stored` may have expired since it was read.
        self.in_memory
            .share(stored.head.id.clone(), Run::new(stored, self.max_replay()), |run| run.num >= num)
    }

    fn lane(&self, conversation: Conversation) -> Arc<Lane> {
        self.lanes.share(conversation, Lane::default(), |_| true)
    }

    fn max_replay(&self) -> u64 {
        self.settings.max_replay_deltas.get().into()
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        Self::Failure(error.into())
    }
}

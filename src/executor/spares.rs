//! CLIs that are started ahead of need, so that a new conversation does not wait for one.
//!
//! A CLI runs a project's hooks, servers and plugins as it starts, so a spare only ever starts in a scratch directory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Nursery, Readiness, Worker, launch, project_code};
use crate::harness::{Harness, Launch, Limits, Toolbox};
use crate::turn::{Access, Turn};
use crate::worker::link::{Job, Spare};

/// A CLI reads the date and more as it starts, so even one that is always kept is not kept for ever.
const RENEWAL_TIME: Duration = Duration::from_secs(6 * 3600);
/// Stands for the conversation's name, which is not known yet.
const NAME: &str = "cli-bridge";

/// Those of one harness. They are all alike, and none has served a turn.
pub struct Spares {
    harness: Arc<Harness>,
    fixed_at_start: fn(&Launch, &Turn) -> Turn,
    count: usize,
    stock: Mutex<Stock>,
    restock: Notify,
}

#[derive(Default)]
struct Stock {
    /// What the last new conversation needed. Its `cwd` is left empty.
    wanted: Option<Arc<Spare>>,
    ready: Vec<Ready>,
}

struct Ready {
    spare: Arc<Spare>,
    worker: Worker,
    since: Instant,
}

impl Spares {
    /// A pool's containers each hold one CLI, which a conversation may be coming back to.
    pub fn new(harness: &Arc<Harness>, usual_count: usize) -> Option<Self> {
        let count = harness.settings.spares.unwrap_or(usual_count);
        let fixed_at_start = harness.description.fixed_at_start?;
        (count > 0 && harness.settings.pool.is_none()).then(|| Self {
            harness: Arc::clone(harness),
            fixed_at_start,
            count,
            stock: Mutex::default(),
            restock: Notify::new(),
        })
    }

    /// One that suits `job`, which becomes the pattern for the next ones. A job in a scratch directory that is
    /// already in use cannot have one: `can_move` says that it may run in the spare's.
    pub fn take(&self, job: &Job, can_move: bool) -> Option<Worker> {
        // A request's directory, servers and secrets are for its own turn.
        if !job.make_cwd || !job.launch.tools.mcp.is_empty() {
            return None;
        }
        let mut stock = self.stock();
        let is_new = job.resume.is_none() && can_move;
        if is_new || stock.wanted.is_none() {
            let turn =
                Turn { model: job.turn.model.clone(), ..(self.fixed_at_start)(&job.launch, &job.turn) };
            let mut spare = Spare { launch: job.launch.clone(), make_cwd: true, turn };
            spare.launch.name = NAME.into();
            spare.launch.cwd.clear();
            stock.wanted = Some(Arc::new(spare));
        }
        let found =
            stock.ready.iter().position(|ready| is_new && self.is_wanted(stock.wanted.as_deref(), ready))?;
        Some(stock.ready.remove(found).worker)
    }

    pub fn count_ready(&self) -> usize {
        self.stock().ready.iter().filter(|ready| ready.worker.is_linked()).count()
    }

    /// Call once a turn is under way, since a CLI that starts beside it would slow its first token.
    pub fn restock(&self) {
        self.restock.notify_one();
    }

    /// Never returns. Spares leave after `idle_time` with no turn, unless the harness's settings ask for them.
    pub(super) async fn keep_stocked(
        self: Arc<Self>,
        nursery: Nursery,
        readiness: Arc<Readiness>,
        workspaces: PathBuf,
        idle_time: Duration,
    ) {
        let is_standing = self.harness.settings.spares.is_some();
        let mut trouble = None;
        loop {
            if !is_standing {
                self.restock.notified().await;
            } else if self.stock().wanted.is_none() {
                let plain = self.plain(nursery.is_confined(), &readiness).await;
                let mut stock = self.stock();
                stock.wanted = stock.wanted.take().or(plain);
            }
            let time = if is_standing { RENEWAL_TIME } else { idle_time };
            loop {
                let earlier = std::mem::replace(&mut trouble, self.fill(&nursery, &workspaces).await.err());
                if let Some(why) = trouble.as_ref().filter(|_| trouble != earlier) {
                    tracing::warn!("cannot start a spare {}: {why}", self.harness.name());
                }
                if timeout(time, self.restock.notified()).await.is_err() {
                    break;
                }
            }
            self.retire(|_| true);
        }
    }

    async fn fill(&self, nursery: &Nursery, workspaces: &Path) -> Result<(), String> {
        let Some(wanted) = self.stock().wanted.clone() else { return Ok(()) };
        self.retire(|ready| !self.is_wanted(Some(&wanted), ready));
        let missing = self.count.saturating_sub(self.stock().ready.len());
        for _ in 0..missing {
            let (harness, dir) = (Arc::clone(&self.harness), workspaces.to_owned());
            let look = tokio::task::spawn_blocking(move || project_code::find_project(&dir, &harness));
            if let Some(sign) = look.await.map_err(|error| error.to_string())? {
                return Err(format!("the state directory is inside a project, which has {}", sign.display()));
            }
            let worker = nursery.spawn().await.map_err(|error| error.to_string())?;
            let mut spare = Spare::clone(&wanted);
            spare.launch.cwd = workspaces.join(worker.name());
            worker.prepare(spare);
            self.stock().ready.push(Ready { spare: Arc::clone(&wanted), worker, since: Instant::now() });
        }
        Ok(())
    }

    /// For a request that names nothing but the harness.
    async fn plain(&self, is_confined: bool, readiness: &Readiness) -> Option<Arc<Spare>> {
        let Harness { settings, description } = &*self.harness;
        let can_chat = description.supports.limits >= Limits::ByLevel;
        let by_default = if can_chat { settings.builtin_tools } else { Some(true) };
        let tools =
            Toolbox { permissions: Access::default().permission_limit(by_default), ..Toolbox::default() };
        let is_one_off = !settings.resume_by_history;
        let launch =
            launch(&self.harness, PathBuf::new(), false, is_confined, tools, NAME.into(), is_one_off);
        let mut launch = launch.await.ok()?;
        readiness.fit(self.harness.name(), &mut launch, None).await.ok()?;
        Some(Arc::new(Spare { launch, make_cwd: true, turn: Turn::default() }))
    }

    fn is_wanted(&self, wanted: Option<&Spare>, Ready { spare, worker, since }: &Ready) -> bool {
        let fixed = |spare: &Spare| (self.fixed_at_start)(&spare.launch, &spare.turn);
        worker.is_linked()
            && since.elapsed() < RENEWAL_TIME
            && wanted.is_some_and(|wanted| {
                // A CLI that was started with a model cannot say which one it would have chosen.
                let has_other_model = wanted.turn.model.is_none() && spare.turn.model.is_some();
                !has_other_model && wanted.launch == spare.launch && fixed(wanted) == fixed(spare)
            })
    }

    fn retire(&self, is_unwanted: impl Fn(&Ready) -> bool) {
        for Ready { worker, .. } in self.stock().ready.extract_if(.., |ready| is_unwanted(ready)) {
            tokio::spawn(worker.retire());
        }
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

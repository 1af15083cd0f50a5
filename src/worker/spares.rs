//! CLIs that are started ahead of need, so that a new conversation does not wait for one.
//!
//! A CLI runs a project's hooks, servers and plugins as it starts, so a spare only ever starts in a scratch directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::link::SpareSpec;
use super::spawner::WorkerSpawner;
use super::{Worker, project_code};
use crate::harness::{Harness, Launch};
use crate::model::Turn;

/// A CLI reads the date and other things as it starts, so a spare is replaced after this long.
const MAX_AGE: Duration = Duration::from_secs(6 * 3600);
/// A placeholder for the conversation's name, which is not known yet.
const NAME: &str = "cli-bridge";

/// The spares of one harness. They are all started the same way, and none has served a turn.
pub struct Spares {
    harness: Arc<Harness>,
    fixed_at_start: fn(&Launch, &Turn) -> Turn,
    count: usize,
    state: Mutex<State>,
    refill: Notify,
}

#[derive(Default)]
struct State {
    /// How to start a spare: with the tools and system prompt of the most recent new conversation. `cwd` is empty.
    template: Option<Arc<SpareSpec>>,
    ready: Vec<Ready>,
}

struct Ready {
    spare: Arc<SpareSpec>,
    worker: Worker,
    since: Instant,
}

impl Spares {
    /// Returns `None` if the harness has no spares. A pool has none, since a spare would evict the one CLI of a container,
    /// which a conversation may come back to.
    pub fn new(harness: &Arc<Harness>, default_count: usize) -> Option<Self> {
        let count = harness.settings.spares.unwrap_or(default_count);
        let fixed_at_start = harness.description.fixed_at_start?;
        (count > 0 && harness.settings.pool.is_none()).then(|| Self {
            harness: Arc::clone(harness),
            fixed_at_start,
            count,
            state: Mutex::default(),
            refill: Notify::new(),
        })
    }

    /// Returns a spare that suits a turn in a scratch directory, and makes the next spares like that turn. A spare runs
    /// in a directory of its own, so only a new conversation can have one.
    pub fn take(&self, launch: &Launch, turn: &Turn, is_new_conversation: bool) -> Option<Worker> {
        // A request's MCP servers and their secrets are for that request alone.
        if !launch.tools.mcp.is_empty() {
            return None;
        }
        let mut state = self.state.lock();
        if is_new_conversation || state.template.is_none() {
            let turn = Turn { model: turn.model.clone(), ..(self.fixed_at_start)(launch, turn) };
            state.template = Some(template(launch.clone(), turn));
        }
        let template = state.template.as_deref().filter(|_| is_new_conversation)?;
        let index = state.ready.iter().position(|ready| self.matches(template, ready))?;
        Some(state.ready.remove(index).worker)
    }

    pub fn count_ready(&self) -> usize {
        self.state.lock().ready.iter().filter(|ready| ready.worker.is_linked()).count()
    }

    pub fn refill(&self) {
        self.refill.notify_one();
    }

    /// Never returns. Spares exit after `idle_time` with no turn, unless the harness's own settings ask for spares.
    pub(super) async fn keep_filled<F: Future<Output = Option<Launch>>>(
        self: Arc<Self>,
        spawner: WorkerSpawner,
        default_launch: impl Fn(Arc<Harness>) -> F,
        workspaces: PathBuf,
        idle_time: Duration,
    ) {
        let is_permanent = self.harness.settings.spares.is_some();
        let mut last_error = None;
        loop {
            if !is_permanent {
                self.refill.notified().await;
            } else if self.state.lock().template.is_none() {
                let default =
                    default_launch(Arc::clone(&self.harness)).await.map(|it| template(it, Turn::default()));
                let mut state = self.state.lock();
                state.template = state.template.take().or(default);
            }
            let time = if is_permanent { MAX_AGE } else { idle_time };
            loop {
                let error = self.fill(&spawner, &workspaces).await.err().map(|error| error.to_string());
                let earlier = std::mem::replace(&mut last_error, error);
                if let Some(why) = last_error.as_ref().filter(|_| last_error != earlier) {
                    tracing::warn!("cannot start a spare {}: {why}", self.harness.name());
                }
                if timeout(time, self.refill.notified()).await.is_err() {
                    break;
                }
            }
            self.retire(|_| true);
        }
    }

    async fn fill(&self, spawner: &WorkerSpawner, workspaces: &Path) -> anyhow::Result<()> {
        let Some(template) = self.state.lock().template.clone() else { return Ok(()) };
        self.retire(|ready| !self.matches(&template, ready));
        let missing = self.count.saturating_sub(self.state.lock().ready.len());
        for _ in 0..missing {
            let (harness, dir) = (Arc::clone(&self.harness), workspaces.to_owned());
            let search = tokio::task::spawn_blocking(move || project_code::find_project(&dir, &harness));
            if let Some(marker) = search.await? {
                anyhow::bail!("the state directory is inside a project, which has {}", marker.display());
            }
            let worker = spawner.spawn().await?;
            let mut spare = SpareSpec::clone(&template);
            spare.launch = spare.launch.in_scratch_dir(workspaces, &worker.name());
            spare.launch.env = worker.with_worker_env(spare.launch.env);
            worker.prepare(spare);
            let ready = Ready { spare: Arc::clone(&template), worker, since: Instant::now() };
            self.state.lock().ready.push(ready);
        }
        Ok(())
    }

    fn matches(&self, template: &SpareSpec, Ready { spare, worker, since }: &Ready) -> bool {
        let fixed = |spare: &SpareSpec| (self.fixed_at_start)(&spare.launch, &spare.turn);
        // A CLI that was started with a model cannot go back to its default model.
        let has_other_model = template.turn.model.is_none() && spare.turn.model.is_some();
        let has_same_launch = template.launch.is_compatible_with(&spare.launch)
            && template.launch.version == spare.launch.version;
        let is_alike = !has_other_model && has_same_launch && fixed(template) == fixed(spare);
        is_alike && worker.is_linked() && since.elapsed() < MAX_AGE
    }

    fn retire(&self, is_unwanted: impl Fn(&Ready) -> bool) {
        for Ready { worker, .. } in self.state.lock().ready.extract_if(.., |ready| is_unwanted(ready)) {
            tokio::spawn(worker.retire());
        }
    }
}

fn template(launch: Launch, turn: Turn) -> Arc<SpareSpec> {
    Arc::new(SpareSpec {
        launch: Launch { name: NAME.into(), ..launch.in_scratch_dir(Path::new(""), "") },
        make_cwd: true,
        turn,
    })
}

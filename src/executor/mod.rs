//! The daemon's side of workers: starting them, keeping idle ones, and finding them after a restart.

mod eviction;
mod idle;
mod installed;
mod launch;
pub mod pool;
mod project_code;
mod readiness;
mod site;
mod spares;
pub mod transcripts;
mod verdict;
mod worker;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use launch::launch;
pub use readiness::Readiness;
pub use verdict::{State, Verdict};
pub use worker::Worker;

use crate::config;
use crate::harness::{Catalog, Harness};
use crate::process::keys_in;
use crate::store::{Conversation, Session};
use crate::turn::new_key;
use crate::worker::Home;
use crate::worker::link::Job;
use idle::Idle;
use pool::Pool;
use spares::Spares;

/// By harness.
pub type Pools = BTreeMap<String, Arc<Pool>>;

pub struct Executor {
    nursery: Nursery,
    pub settings: config::Workers,
    idle: Arc<Idle>,
    /// By harness.
    spares: BTreeMap<String, Arc<Spares>>,
    pub pools: Pools,
}

pub struct Census {
    /// Also those that are starting or leaving.
    pub busy: usize,
    pub idle: usize,
    pub spare: usize,
}

/// Where new workers come from.
#[derive(Clone)]
struct Nursery {
    /// Holds one directory for each worker.
    dir: PathBuf,
    orphan_time: Duration,
    /// Connecting to it makes systemd start a worker.
    unit_socket: Option<PathBuf>,
}

impl Nursery {
    async fn spawn(&self) -> io::Result<Worker> {
        Worker::spawn(Home(self.dir.join(new_key())), self.orphan_time, self.unit_socket.clone()).await
    }

    fn is_confined(&self) -> bool {
        self.unit_socket.is_some()
    }
}

impl Executor {
    pub fn new(
        dir: PathBuf,
        settings: config::Workers,
        unit_socket: Option<PathBuf>,
        catalog: &Catalog,
        bridge_id: &str,
    ) -> Self {
        let idle = Arc::new(Idle::new(settings));
        let pool = |harness: &Arc<Harness>| {
            Some((harness.name().to_owned(), Arc::new(Pool::new(harness, bridge_id, &idle)?)))
        };
        let spares = |harness: &Arc<Harness>| {
            Some((harness.name().to_owned(), Arc::new(Spares::new(harness, settings.spares)?)))
        };
        Self {
            nursery: Nursery { dir, orphan_time: settings.orphan.get(), unit_socket },
            settings,
            spares: catalog.all().iter().filter_map(spares).collect(),
            pools: catalog.all().iter().filter_map(pool).collect(),
            idle,
        }
    }

    /// Call once, after earlier daemons' workers have been listed. A spare's scratch directory has its name.
    pub fn keep_spares(&self, workspaces: &Path, readiness: &Arc<Readiness>) {
        for spares in self.spares.values() {
            let (nursery, idle_time) = (self.nursery.clone(), self.settings.idle.get());
            tokio::spawn(Arc::clone(spares).keep_stocked(
                nursery,
                Arc::clone(readiness),
                workspaces.to_owned(),
                idle_time,
            ));
        }
    }

    /// Call when a turn on this harness has been answered, or has begun to be.
    pub fn restock(&self, harness: &str) {
        self.spares.get(harness).inspect(|spares| spares.restock());
    }

    /// Whether workers run in systemd's sandbox.
    pub fn is_confined(&self) -> bool {
        self.nursery.is_confined()
    }

    /// The conversation's idle worker, a spare or a new one. Any other makes way, if it is in the job's container.
    ///
    /// With `can_move`, the job must then run in the scratch directory that has an unused worker's name.
    pub async fn lease(
        &self,
        conversation: Option<&Conversation>,
        job: &Job,
        can_move: bool,
    ) -> io::Result<Worker> {
        let mut own = match conversation {
            Some(conversation) => self.idle.take(conversation).await,
            None => None,
        };
        if let Some(outdated) = own.take_if(|worker| worker.should_make_way_for(job)) {
            outdated.retire().await;
        }
        if let Some(container) = &job.container {
            self.idle.evict(&container.name).await;
        }
        match own.or_else(|| self.spares.get(&job.harness)?.take(job, can_move)) {
            Some(worker) => Ok(worker),
            None => self.nursery.spawn().await,
        }
    }

    /// Takes back a worker whose run is committed to its end, or was never sent.
    pub fn release(&self, worker: Worker, conversation: Option<Conversation>) {
        self.idle.park(worker, conversation);
    }

    /// Ends the idle worker of a conversation that is no more.
    pub fn dismiss(&self, conversation: &Conversation) {
        self.idle.dismiss(conversation);
    }

    /// The workers that have a directory, alive or not.
    pub async fn workers(&self) -> io::Result<Vec<String>> {
        keys_in(&self.nursery.dir).await
    }

    /// Those that never had a run.
    pub async fn unused_workers(&self) -> io::Result<Vec<String>> {
        let (mut names, dir) = (self.workers().await?, self.nursery.dir.clone());
        crate::process::blocking(move || {
            names.retain(|name| !Home(dir.join(name)).spool().exists());
            Ok(names)
        })
        .await
    }

    pub async fn census(&self) -> io::Result<Census> {
        let all = self.workers().await?.len();
        let (idle, spare) =
            (self.idle.count(), self.spares.values().map(|spares| spares.count_ready()).sum());
        Ok(Census { busy: all.saturating_sub(idle + spare), idle, spare })
    }

    /// Starts a worker, and ends it.
    pub async fn try_a_worker(&self) -> io::Result<()> {
        let nursery = self.nursery.clone();
        // As a task, so that its files go even if the caller does.
        tokio::spawn(async move {
            nursery.spawn().await?.retire().await;
            Ok(())
        })
        .await?
    }

    pub async fn reconnect(&self, name: &str) -> Worker {
        Worker::reconnect(self.home(name)).await
    }

    /// Takes over a worker that has no run. Its conversation's next turn waits for this.
    pub fn adopt(&self, name: &str, session: Option<&Session>) {
        self.idle.adopt(self.home(name), session);
    }

    fn home(&self, name: &str) -> Home {
        Home(self.nursery.dir.join(name))
    }
}

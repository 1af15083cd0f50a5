//! The daemon's side of workers: starting them, keeping idle ones, and finding them after a restart.

mod idle;
mod launch;
pub mod pool;
mod project_code;
mod readiness;
mod verdict;
mod worker;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use launch::launch;
pub use readiness::Readiness;
pub use verdict::{State, Verdict};
pub use worker::Worker;

use crate::config;
use crate::harness::{Catalog, Harness};
use crate::process::keys_in;
use crate::store::Conversation;
use crate::worker::Home;
use crate::worker::link::Job;
use idle::Idle;
use pool::Pool;

/// By harness.
pub type Pools = BTreeMap<String, Arc<Pool>>;

pub struct Executor {
    /// Holds one directory for each worker.
    dir: PathBuf,
    pub settings: config::Workers,
    /// Connecting to it makes systemd start a worker.
    unit_socket: Option<PathBuf>,
    idle: Arc<Idle>,
    pub pools: Pools,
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
        Self { dir, settings, unit_socket, pools: catalog.all().iter().filter_map(pool).collect(), idle }
    }

    /// Whether workers run in systemd's sandbox.
    pub fn is_confined(&self) -> bool {
        self.unit_socket.is_some()
    }

    /// The conversation's idle worker, or a new one. Any other makes way, if it is in the job's container.
    pub async fn lease(&self, conversation: Option<&Conversation>, job: &Job) -> io::Result<Worker> {
        let own = match conversation {
            Some(conversation) => self.idle.take(conversation).await,
            None => None,
        };
        if let Some(container) = &job.container {
            self.idle.evict(&container.name).await;
        }
        if let Some(worker) = own {
            return Ok(worker);
        }
        Worker::spawn(
            self.home(&crate::turn::new_key()),
            self.settings.orphan.get(),
            self.unit_socket.clone(),
        )
        .await
    }

    /// Takes back a worker whose run is committed to its end, or was never sent.
    pub fn release(&self, worker: Worker, conversation: Option<Conversation>) {
        self.idle.park(worker, conversation);
    }

    /// Ends the idle worker of a conversation that is no more.
    pub fn dismiss(&self, conversation: &Conversation) {
        self.idle.dismiss(conversation);
    }

    /// The workers that earlier daemons left, alive or not.
    pub async fn left_behind(&self) -> io::Result<Vec<String>> {
        keys_in(&self.dir).await
    }

    pub async fn reconnect(&self, name: &str) -> Worker {
        Worker::reconnect(self.home(name)).await
    }

    /// Takes over a worker that has no run. Its conversation's next turn waits for this.
    pub fn adopt(&self, name: &str, conversation: Option<Conversation>) {
        self.idle.adopt(self.home(name), conversation);
    }

    fn home(&self, name: &str) -> Home {
        Home(self.dir.join(name))
    }
}

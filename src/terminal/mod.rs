//! The daemon's side of terminals. Each has a task of its own, so its commands run in order and hold up
//! no other's.

mod create;
mod events;
mod job;
mod pane;
mod questions;
mod session;
mod story;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use tokio::sync::mpsc;

pub use create::Creation;
pub use events::Events;
pub use job::{Asker, Job, Order, Reply};
pub use questions::Meant;

use crate::config;
use crate::harness::Catalog;
use crate::process;
use crate::store::StoredTerminal;
use crate::turn::terminal::{Body, Listing, Notice};
use pane::Pane;
use session::Session;

const MAX_WAITING_JOBS: usize = 256;
const LOST_SEND: &str = "send failed: the daemon stopped before it was typed";

/// With the number that the store has for it, if it is a send.
type Queued = (Job, Option<i64>);

pub struct Terminals {
    pub events: Events,
    places: Places,
    settings: config::Terminal,
    /// What every CLI inherits.
    env: config::Env,
    catalog: Arc<Catalog>,
    /// By key.
    sessions: Mutex<BTreeMap<String, Entry>>,
}

pub struct Places {
    /// Holds one directory for each host, and the socket of the bridge's tmux.
    pub panes: PathBuf,
    /// Holds the scratch directories of terminals that name no working directory.
    pub workspaces: PathBuf,
    /// The socket of the tmux that systemd runs, if it does.
    pub tmux_unit: Option<PathBuf>,
    /// The state goes when the daemon does, so the terminals must too.
    pub is_temporary: bool,
}

struct Entry {
    jobs: mpsc::Sender<Queued>,
    /// `None` while there is no terminal of this key, and the task only answers commands.
    listing: Option<Listing>,
}

impl Terminals {
    /// Takes up every terminal that an earlier daemon left.
    pub async fn recover(
        events: Events,
        places: Places,
        settings: config::Terminal,
        env: config::Env,
        catalog: Arc<Catalog>,
    ) -> Result<Arc<Self>> {
        let stored = events.store.terminals().await?;
        let mut strays = process::keys_in(&places.panes).await.context("cannot list the terminals")?;
        strays.retain(|name| stored.iter().all(|terminal| terminal.pane.as_ref() != Some(name)));
        for name in strays {
            let dir = places.panes.join(name);
            tokio::spawn(async move { Pane::reconnect(dir).await.retire().await });
        }
        let terminals = Arc::new(Self { events, places, settings, env, catalog, sessions: Mutex::default() });
        for terminal in stored {
            let mut sessions = terminals.sessions();
            let entry = Entry { listing: Some(listing(&terminal)), ..terminals.start_session(&terminal.key) };
            sessions.insert(terminal.key, entry);
        }
        Ok(terminals)
    }

    pub fn list(&self) -> Vec<Listing> {
        self.sessions().values().filter_map(|entry| entry.listing.clone()).collect()
    }

    /// Whether there is such a terminal, or may be once the commands so far have run.
    pub fn knows(&self, key: &str) -> bool {
        self.sessions().contains_key(key)
    }

    /// Queues `job` behind the terminal's earlier ones. A send is first noted, so that it ends even if the
    /// daemon does.
    pub async fn dispatch(self: &Arc<Self>, key: &str, job: Job) {
        let error =
            |id, why: String| Notice { session: Some(key.into()), ..Notice::general(id, Body::Error(why)) };
        let receipt = match job.order {
            Order::Send(_) => {
                match self.events.store.add_waiting_send(error(job.id.clone(), LOST_SEND.into())).await {
                    Ok(receipt) => Some(receipt),
                    Err(why) => return job.asker.answer(0, error(job.id, format!("send failed: {why}"))),
                }
            }
            _ => None,
        };
        let queued = self
            .sessions()
            .entry(key.into())
            .or_insert_with(|| self.start_session(key))
            .jobs
            .try_send((job, receipt));
        if let Err(refused) = queued {
            self.events.drop_waiting_send(receipt).await;
            let (Job { id, asker, .. }, _) = refused.into_inner();
            asker.answer(
                0,
                error(id, format!("{MAX_WAITING_JOBS} commands are already waiting for this session")),
            );
        }
    }

    /// Kills every terminal, and waits until they are gone.
    pub async fn kill_all(self: &Arc<Self>) {
        let keys = Vec::from_iter(self.sessions().keys().cloned());
        let (outbox, mut replies) = mpsc::channel(keys.len().max(1));
        for key in keys {
            if let Ok(permit) = outbox.clone().try_reserve_owned() {
                let order = Order::Kill { keep_resume: false };
                self.dispatch(&key, Job { order, id: None, asker: Asker(permit), room: None }).await;
            }
        }
        drop(outbox);
        while replies.recv().await.is_some() {}
    }

    fn start_session(self: &Arc<Self>, key: &str) -> Entry {
        let (jobs, waiting) = mpsc::channel(MAX_WAITING_JOBS);
        tokio::spawn(Session::run(Arc::clone(self), key.into(), waiting));
        Entry { jobs, listing: None }
    }

    fn publish(&self, key: &str, terminal: Option<&StoredTerminal>) {
        if let Some(entry) = self.sessions().get_mut(key) {
            entry.listing = terminal.filter(|terminal| !terminal.is_reaped).map(listing);
        }
    }

    /// Lists a terminal that is about to start, unless there are too many.
    fn admit(&self, terminal: &StoredTerminal) -> bool {
        let is_alive = |entry: &&Entry| entry.listing.as_ref().is_some_and(Listing::is_alive);
        let mut sessions = self.sessions();
        let has_room = sessions.values().filter(is_alive).count() < self.settings.max_sessions;
        if let Some(entry) = sessions.get_mut(&terminal.key).filter(|_| has_room) {
            entry.listing = Some(listing(terminal));
        }
        has_room
    }

    /// `false` if a job has just come, so that the task must go on.
    fn retire(&self, key: &str, waiting: &mpsc::Receiver<Queued>) -> bool {
        let mut sessions = self.sessions();
        waiting.is_empty() && sessions.remove(key).is_some()
    }

    fn sessions(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn listing(terminal: &StoredTerminal) -> Listing {
    let StoredTerminal { key, state, message_count, working_dir, .. } = terminal;
    Listing {
        key: key.clone(),
        state: *state,
        message_count: *message_count,
        working_dir: working_dir.clone(),
    }
}

//! The service's entry point: recovers terminals at start-up, and hands each command to its terminal's task.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use tokio::sync::mpsc;

use super::create::{Planner, TerminalPaths};
use super::event_log::EventLog;
use super::progress::LOST_SEND;
use super::queued::{QueuedCommand, Reply, ReplySlot};
use super::record::{OpenQuestion, TerminalRecord};
use super::shared::{Entry, Shared};
use super::task::{NOT_FOUND, TerminalTask};
use crate::harness::Catalog;
use crate::store::Store;
use crate::supervise::Supervisor;
use crate::terminal::host::HostDir;
use crate::terminal::protocol::{Body, Listing, Notice, TerminalCommand};
use crate::{config, os};

const MAX_QUEUED_COMMANDS: usize = 256;
const CANNOT_RECOVER: &str = "cannot take up the terminals";

pub struct Terminals(Arc<Shared>);

impl Terminals {
    /// Adopts every terminal that an earlier daemon left, and starts to expire old events.
    pub async fn recover(
        store: Store,
        paths: TerminalPaths,
        settings: config::Terminal,
        env: config::Env,
        catalog: Arc<Catalog>,
    ) -> Result<Arc<Self>> {
        let events = EventLog::open(store).await?;
        let stored: Vec<TerminalRecord> = events.store.terminals().await.context(CANNOT_RECOVER)?;
        let strays = os::keys_in(&paths.hosts).await.context("cannot list the terminals");
        let mut strays = strays.context(CANNOT_RECOVER)?;
        strays.retain(|name| stored.iter().all(|terminal| terminal.pane.as_ref() != Some(name)));
        for dir in strays.iter().map(|name| paths.hosts.join(name)) {
            tokio::spawn(async move { Supervisor::adopt(HostDir(dir)).await.0.retire().await });
        }
        let retention = settings.event_retention.get();
        let planner = Planner { paths, settings, env, catalog };
        let terminals = Self(Arc::new(Shared { events, planner, entries: Default::default() }));
        for terminal in stored {
            let mut entries = terminals.0.entries.lock();
            let entry = terminals.spawn_task(&terminal.key, Some(&terminal));
            entries.insert(terminal.key, entry);
        }
        let shared = Arc::clone(&terminals.0);
        tokio::spawn(async move { shared.events.sweep_forever(retention).await });
        Ok(Arc::new(terminals))
    }

    pub fn list(&self) -> Vec<Listing> {
        self.0.entries.lock().values().filter_map(|entry| entry.listing.clone()).collect()
    }

    /// By the key of the terminal that waits at it.
    pub fn open_questions(&self) -> BTreeMap<String, OpenQuestion> {
        let entries = self.0.entries.lock();
        entries.iter().filter_map(|(key, entry)| Some((key.clone(), entry.question.clone()?))).collect()
    }

    /// Kills every terminal, and waits until they are gone.
    pub async fn kill_all(&self) {
        let keys = Vec::from_iter(self.0.entries.lock().keys().cloned());
        join_all(keys.iter().map(|key| self.kill(key, false))).await;
    }

    /// Does what the command `kill` does. `false` if there is no such terminal, not even a reaped one.
    pub async fn kill(&self, key: &str, keep_resume: bool) -> Result<bool> {
        let (outbox, mut replies) = mpsc::channel(1);
        let (command, reply) =
            (TerminalCommand::Kill { keep_resume }, ReplySlot(outbox.reserve_owned().await?));
        let queued =
            QueuedCommand { command, question: None, id: None, reply, memory: None, waiting_send: None };
        self.dispatch(key, queued).await;
        let Some(Reply::After(_, notice)) = replies.recv().await else { bail!("the daemon is stopping") };
        match notice.body {
            Body::Error(why) if why == NOT_FOUND => Ok(false),
            Body::Error(why) => bail!(why),
            _ => Ok(true),
        }
    }

    pub(in crate::terminal) fn events(&self) -> &EventLog {
        &self.0.events
    }

    /// Whether there is such a terminal, or may be once the queued commands have run.
    pub(in crate::terminal) fn contains(&self, key: &str) -> bool {
        self.0.entries.lock().contains_key(key)
    }

    /// Queues a command behind its terminal's earlier ones. A send is stored first, so that it ends even if the
    /// daemon dies.
    pub(in crate::terminal) async fn dispatch(&self, key: &str, mut queued: QueuedCommand) {
        let error = |id, why: &str| Notice::error(Some(key.into()), id, why);
        if let TerminalCommand::Send(_) = queued.command {
            match self.events().store.add_waiting_send(error(queued.id.clone(), LOST_SEND)).await {
                Ok(row) => queued.waiting_send = Some(row),
                Err(why) => return queued.reply.send(0, error(queued.id, &format!("send failed: {why}"))),
            }
        }
        let sent = {
            let mut entries = self.0.entries.lock();
            let entry = entries.entry(key.into()).or_insert_with(|| self.spawn_task(key, None));
            entry.queue.try_send(queued)
        };
        if let Err(refused) = sent {
            let QueuedCommand { id, reply, waiting_send, .. } = refused.into_inner();
            self.events().append(Vec::new(), waiting_send).await;
            let why = format!("{MAX_QUEUED_COMMANDS} commands are already waiting for this session");
            reply.send(0, error(id, &why));
        }
    }

    /// Call with the entries locked, since the task removes its own entry.
    fn spawn_task(&self, key: &str, record: Option<&TerminalRecord>) -> Entry {
        let (queue, commands) = mpsc::channel(MAX_QUEUED_COMMANDS);
        tokio::spawn(TerminalTask::run(Arc::clone(&self.0), key.into(), commands));
        Entry::new(queue, record)
    }
}

//! The one log of all terminals' events. Each client reads it from the store, at its own pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{broadcast, watch};

use crate::store::{self, EventPage, Store, TerminalUpdate};
use crate::turn::clock::steady_ago;
use crate::turn::terminal::{Body, Notice};

const MAX_EVENTS: u64 = 100_000;
const MAX_UNREAD_LOSSES: usize = 64;
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

pub struct Events {
    pub(super) store: Store,
    last: watch::Sender<u64>,
    delivered: AtomicU64,
    losses: broadcast::Sender<Notice>,
}

impl Events {
    pub async fn open(store: Store) -> store::Result<Self> {
        store.tell_of_lost_sends().await?;
        let cursors = store.event_cursors().await?;
        Ok(Self {
            store,
            last: watch::Sender::new(cursors.last),
            delivered: cursors.delivered.into(),
            losses: broadcast::Sender::new(MAX_UNREAD_LOSSES),
        })
    }

    pub fn last(&self) -> u64 {
        *self.last.borrow()
    }

    /// Where a new client starts: no client has been sent what follows.
    pub fn delivered(&self) -> u64 {
        self.delivered.load(Ordering::Relaxed)
    }

    pub async fn wait_past(&self, cursor: u64) {
        let _ = self.last.subscribe().wait_for(|last| *last > cursor).await;
    }

    /// An error for each update that the database could never take, so that no client waits for its events.
    pub fn losses(&self) -> broadcast::Receiver<Notice> {
        self.losses.subscribe()
    }

    pub async fn read(&self, after: u64, last: u64) -> store::Result<EventPage> {
        self.store.terminal_events(after, last).await
    }

    pub async fn count_after(&self, cursor: u64) -> store::Result<u64> {
        self.store.count_terminal_events(cursor).await
    }

    /// If this is lost, the events are delivered again after a restart.
    pub async fn mark_delivered(&self, seq: u64) {
        if self.delivered.fetch_max(seq, Ordering::Relaxed) < seq {
            let _ = self.store.mark_delivered(seq).await;
        }
    }

    /// For a reply whose client has gone.
    pub async fn post(&self, notice: Notice) {
        self.commit(TerminalUpdate { notices: vec![notice], ..TerminalUpdate::default() }).await;
    }

    pub(super) async fn drop_waiting_send(&self, receipt: Option<i64>) {
        if receipt.is_some() {
            self.commit(TerminalUpdate { taken_send: receipt, ..TerminalUpdate::default() }).await;
        }
    }

    /// Never returns.
    pub async fn keep_sweeping(&self, retention: Duration) {
        loop {
            if let Err(error) = self.store.sweep_terminal_events(steady_ago(retention), MAX_EVENTS).await {
                tracing::warn!("cannot clear out old terminal events: {error}");
            }
            tokio::time::sleep(SWEEP_PERIOD).await;
        }
    }

    pub(super) async fn commit(&self, update: TerminalUpdate) {
        let update = Arc::new(update);
        match self.store.persist(|| self.store.update_terminal(Arc::clone(&update))).await {
            Ok(Some(seq)) => self.last.send_modify(|last| *last = seq.max(*last)),
            Ok(None) => {}
            Err(error) => {
                let notices = &update.notices;
                if let Some(lost) = notices.iter().rfind(|notice| notice.id.is_some()).or(notices.last()) {
                    let body = Body::Error(format!("events were lost, because {error}"));
                    let _ = self.losses.send(Notice { body, ..lost.clone() });
                }
            }
        }
    }
}

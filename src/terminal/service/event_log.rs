//! The log of all terminals' events. Each client reads it from the store, at its own pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{broadcast, watch};

use super::record::TerminalRecord;
use crate::model::clock::steady_ago;
use crate::store::{self, EventPage, Store, TerminalUpdate};
use crate::terminal::protocol::{Body, Notice};

const MAX_EVENTS: u64 = 100_000;
const MAX_UNREAD_LOSSES: usize = 64;
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

pub struct EventLog {
    pub(super) store: Store,
    last: watch::Sender<u64>,
    delivered: AtomicU64,
    losses: broadcast::Sender<Notice>,
}

impl EventLog {
    pub async fn open(store: Store) -> store::Result<Self> {
        store.report_lost_sends().await?;
        let (last, delivered) = store.event_cursors().await?;
        let losses = broadcast::Sender::new(MAX_UNREAD_LOSSES);
        Ok(Self { store, last: watch::Sender::new(last), delivered: delivered.into(), losses })
    }

    pub fn last(&self) -> u64 {
        *self.last.borrow()
    }

    /// The last event that any client has been sent. A new client starts after it.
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

    pub async fn read(&self, after: u64, last: u64) -> store::Result<EventPage<Notice>> {
        self.store.terminal_events(after, last).await
    }

    pub async fn count_after(&self, cursor: u64) -> store::Result<u64> {
        self.store.count_terminal_events(cursor).await
    }

    /// If this write is lost, the events are delivered again after a restart.
    pub async fn mark_delivered(&self, seq: u64) {
        if self.delivered.fetch_max(seq, Ordering::Relaxed) < seq {
            let _ = self.store.mark_delivered(seq).await;
        }
    }

    /// Stores `events` and deletes the waiting send `taken_send`, with no change to any terminal.
    pub async fn append(&self, events: Vec<Notice>, taken_send: Option<i64>) {
        if !events.is_empty() || taken_send.is_some() {
            self.commit(TerminalUpdate { save: None, delete: None, taken_send, events, must_sync: false })
                .await;
        }
    }

    pub async fn sweep_forever(&self, retention: Duration) {
        loop {
            if let Err(error) = self.store.sweep_terminal_events(steady_ago(retention), MAX_EVENTS).await {
                tracing::warn!("cannot clear out old terminal events: {error}");
            }
            tokio::time::sleep(SWEEP_PERIOD).await;
        }
    }

    pub(super) async fn commit(&self, update: TerminalUpdate<TerminalRecord, Notice>) {
        let update = Arc::new(update);
        match self.store.with_retry(|| self.store.update_terminal(Arc::clone(&update), replaced_turn)).await {
            Ok(Some(seq)) => self.last.send_modify(|last| *last = seq.max(*last)),
            Ok(None) => {}
            Err(error) => {
                let notices = &update.events;
                if let Some(lost) = notices.iter().rfind(|notice| notice.id.is_some()).or(notices.last()) {
                    let body = Body::Error(format!("events were lost, because {error}"));
                    let _ = self.losses.send(Notice { body, ..lost.clone() });
                }
            }
        }
    }
}

fn replaced_turn(notice: &Notice) -> Option<&str> {
    if let Body::Replace { turn, .. } = &notice.body { Some(turn) } else { None }
}

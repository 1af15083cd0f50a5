//! What the tasks of all terminals use, above all the table of terminals.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::create::Planner;
use super::event_log::EventLog;
use super::queued::QueuedCommand;
use super::record::{OpenQuestion, TerminalRecord, listing, open_question};
use crate::terminal::protocol::Listing;

pub struct Shared {
    pub events: EventLog,
    pub planner: Planner,
    /// By the terminal's key.
    pub entries: Mutex<BTreeMap<String, Entry>>,
}

pub struct Entry {
    pub queue: mpsc::Sender<QueuedCommand>,
    /// `None` while there is no terminal of this key, and the task only answers commands.
    pub listing: Option<Listing>,
    pub question: Option<OpenQuestion>,
}

impl Entry {
    pub fn new(queue: mpsc::Sender<QueuedCommand>, record: Option<&TerminalRecord>) -> Self {
        Self { queue, listing: record.map(listing), question: record.and_then(open_question) }
    }
}

impl Shared {
    pub fn publish(&self, key: &str, record: Option<&TerminalRecord>) {
        if let Some(entry) = self.entries.lock().get_mut(key) {
            *entry = Entry::new(entry.queue.clone(), record);
        }
    }

    /// Lists a terminal that is about to start. `false` if `limit` terminals are already alive.
    pub fn admit(&self, listing: Listing, limit: usize) -> bool {
        let mut entries = self.entries.lock();
        let has_room = entries.values().flat_map(|it| &it.listing).filter(|it| it.is_alive()).count() < limit;
        if let Some(entry) = entries.get_mut(&listing.key).filter(|_| has_room) {
            entry.listing = Some(listing);
        }
        has_room
    }

    /// `false` if a command has just been queued, so that the terminal's task must go on.
    pub fn remove_if_idle(&self, key: &str, queue: &mpsc::Receiver<QueuedCommand>) -> bool {
        let mut entries = self.entries.lock();
        queue.is_empty() && entries.remove(key).is_some()
    }
}

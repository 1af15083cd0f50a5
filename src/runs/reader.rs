//! Gives a run's stored events to one client.

use std::sync::Arc;

use super::registry::Registry;
use super::run::Published;
use super::{Run, RunError};
use crate::model::{Failure, FailureKind, Outcome, Status};
use crate::store::{self, Answer, Batch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadMode {
    /// Each event past this number.
    EventsAfter(u64),
    /// Only the whole answer. `runs.max_replay_deltas` never shortens it.
    Answer,
}

/// While a reader exists, the events that it has not read are kept.
pub struct Reader {
    registry: Arc<Registry>,
    pub run: Arc<Run>,
    number: u64,
    cursor: u64,
}

pub enum ReadItem {
    /// The events of `batch` that come after `cursor` are new to the reader.
    Events { batch: Batch, cursor: u64 },
    /// `seq` is `None` if the reader's cursor had already passed the end.
    End { seq: Option<u64>, outcome: Outcome },
}

impl Reader {
    pub(super) fn attach(
        registry: &Arc<Registry>,
        run: Arc<Run>,
        read_mode: ReadMode,
    ) -> Result<Self, RunError> {
        // Checked and registered under one lock, so that no event is compacted in between.
        let mut readers = run.readers();
        let snapshot = run.snapshot_with(&readers);
        let failure = snapshot.state.end.as_ref().and_then(|end| end.outcome.failure_kind());
        let cursor = match read_mode {
            // A power cut can lose events that a client has read. That client gets the run's error, and not a refusal.
            ReadMode::EventsAfter(cursor)
                if cursor > snapshot.last_seq() && failure != Some(FailureKind::Interrupted) =>
            {
                return Err(RunError::CursorAhead(Some(Box::new(snapshot))));
            }
            ReadMode::EventsAfter(cursor)
                if snapshot.replay_expired() || cursor < snapshot.first_available_seq() - 1 =>
            {
                return Err(RunError::Expired(Box::new(snapshot)));
            }
            ReadMode::EventsAfter(cursor) => Some(cursor),
            ReadMode::Answer if snapshot.result_expired() && snapshot.status() == Status::Done => {
                return Err(RunError::Expired(Box::new(snapshot)));
            }
            ReadMode::Answer => None,
        };
        readers.awaits_client &= cursor.is_none();
        readers.ever_attached += 1;
        let number = readers.ever_attached;
        readers.cursors.insert(number, cursor);
        drop(readers);
        Ok(Self { registry: Arc::clone(registry), run, number, cursor: cursor.unwrap_or(0) })
    }

    /// Waits for what comes next. Cancel safe.
    pub async fn next(&mut self) -> Result<ReadItem, Failure> {
        let cursor = self.cursor;
        let mut changes = self.run.published.subscribe();
        let _ = changes.wait_for(|it| it.state.events > cursor || it.state.end.is_some()).await;
        let latest = {
            let Published { state, latest, .. } = &*changes.borrow();
            if let Some(end) = state.end.as_ref().filter(|_| state.events <= cursor) {
                let seq = (state.events == cursor).then_some(cursor + 1);
                return Ok(ReadItem::End { seq, outcome: end.outcome.clone() });
            }
            latest.clone()
        };
        let follows_cursor = |batch: &Batch| (batch.after..batch.last_seq()).contains(&cursor);
        let batch = match follows_cursor(&latest) {
            true => latest,
            false => self.registry.store.events(self.run.num, cursor).await?,
        };
        if !follows_cursor(&batch) {
            return Err(Failure::new(
                FailureKind::Internal,
                "the run's events are missing from the database",
            ));
        }
        self.cursor = batch.last_seq();
        self.run.readers().cursors.insert(self.number, Some(self.cursor));
        Ok(ReadItem::Events { batch, cursor })
    }

    /// The text so far, which is all of it once the run has ended.
    pub async fn answer(&self) -> store::Result<Answer> {
        self.registry.store.answer(self.run.num).await
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut readers = self.run.readers();
        readers.cursors.remove(&self.number);
        if readers.cursors.is_empty() {
            self.registry.on_last_reader_left(&self.run, &readers);
        }
    }
}

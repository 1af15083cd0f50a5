//! A client's attachment to a run.

use std::sync::Arc;

use super::{Refusal, Run, Runs};
use crate::store::{self, Answer, Batch};
use crate::turn::{Failure, FailureKind, Outcome, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Each event past this number.
    EventsAfter(u64),
    /// Only the whole answer, which the replay bound does not touch.
    Answer,
}

/// While it lives, the events it has yet to read are kept.
pub struct Reader {
    runs: Arc<Runs>,
    pub run: Arc<Run>,
    number: u64,
    cursor: u64,
}

pub enum Piece {
    /// The reader has not had the events of `batch` past `cursor`.
    Events { batch: Batch, cursor: u64 },
    /// `seq` is `None` if the reader's cursor had already passed the end.
    End { seq: Option<u64>, outcome: Outcome },
}

impl Reader {
    pub(super) fn attach(runs: &Arc<Runs>, run: Arc<Run>, reading: Reading) -> Result<Self, Refusal> {
        // Checked and registered under one lock, so that trimming cannot come between.
        let mut readers = run.readers();
        let snapshot = run.snapshot_with(&readers);
        let failure = snapshot.progress.end.as_ref().and_then(|end| end.outcome.failure_kind());
        let cursor = match reading {
            // A power cut can take events that were already read; that client should hear what happened.
            Reading::EventsAfter(cursor)
                if cursor > snapshot.last_seq() && failure != Some(FailureKind::Interrupted) =>
            {
                return Err(Refusal::CursorAhead(Some(Box::new(snapshot))));
            }
            Reading::EventsAfter(cursor)
                if snapshot.replay_expired() || cursor < snapshot.first_available_seq() - 1 =>
            {
                return Err(Refusal::Expired(Box::new(snapshot)));
            }
            Reading::EventsAfter(cursor) => Some(cursor),
            Reading::Answer if snapshot.result_expired() && snapshot.status() == Status::Done => {
                return Err(Refusal::Expired(Box::new(snapshot)));
            }
            Reading::Answer => None,
        };
        readers.awaits_client &= cursor.is_none();
        readers.ever_attached += 1;
        let number = readers.ever_attached;
        readers.cursors.insert(number, cursor);
        drop(readers);
        Ok(Self { runs: Arc::clone(runs), run, number, cursor: cursor.unwrap_or(0) })
    }

    /// Waits for what comes next. Cancel safe.
    pub async fn next(&mut self) -> Result<Piece, Failure> {
        let cursor = self.cursor;
        let mut changes = self.run.state.subscribe();
        let _ =
            changes.wait_for(|state| state.progress.events > cursor || state.progress.end.is_some()).await;
        let latest = {
            let state = changes.borrow();
            if let Some(end) = state.progress.end.as_ref().filter(|_| state.progress.events <= cursor) {
                let seq = (state.progress.events == cursor).then_some(cursor + 1);
                return Ok(Piece::End { seq, outcome: end.outcome.clone() });
            }
            state.latest.clone()
        };
        let follows_cursor = |batch: &Batch| (batch.after..batch.last_seq()).contains(&cursor);
        let batch = match follows_cursor(&latest) {
            true => latest,
            false => self.runs.store.events(self.run.num, cursor).await?,
        };
        if !follows_cursor(&batch) {
            return Err(Failure::new(
                FailureKind::Internal,
                "the run's events are missing from the database",
            ));
        }
        self.cursor = batch.last_seq();
        self.run.readers().cursors.insert(self.number, Some(self.cursor));
        Ok(Piece::Events { batch, cursor })
    }

    /// The text so far, which is all of it once the run has ended.
    pub async fn answer(&self) -> store::Result<Answer> {
        self.runs.store.answer(self.run.num).await
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut readers = self.run.readers();
        readers.cursors.remove(&self.number);
        if readers.cursors.is_empty() {
            self.runs.on_last_reader_left(&self.run, &readers);
        }
    }
}

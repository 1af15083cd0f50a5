//! A run's output: events for replay, and the whole answer.

use std::sync::Arc;

use rusqlite::{Connection, params};
use serde_json::value::RawValue;

use super::json::Json;
use super::{Result, RunNum, Store};
use crate::turn::{Chunks, Event, FunctionCall};

/// Enough to keep a fast reader busy, and little to hold for a slow one.
const READ_BYTES: usize = 256 * 1024;

/// Past every event, and still an integer to SQLite.
pub(super) const LAST_SEQ: u64 = i64::MAX.cast_unsigned();

/// Consecutive events.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    /// The number of the event before the first.
    pub after: u64,
    pub events: Arc<Vec<Event>>,
}

impl Batch {
    pub fn last_seq(&self) -> u64 {
        self.after + self.events.len() as u64
    }

    /// The events past `cursor`, with their numbers.
    pub fn past(&self, cursor: u64) -> impl Iterator<Item = (u64, &Event)> {
        (self.after + 1..).zip(self.events.iter()).skip_while(move |(seq, _)| *seq <= cursor)
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<FunctionCall>,
    /// A provider's reply, in the one form or the other.
    pub chunks: Chunks,
    pub completion: Option<String>,
    /// Bytes retracted from before `text`, when this is only a stretch of the answer.
    retracted: usize,
}

impl Store {
    /// The next events from the row that holds `cursor + 1`, which must not have been folded.
    pub async fn events(&self, run: RunNum, cursor: u64) -> Result<Batch> {
        self.read(move |connection| {
            let mut statement = connection.prepare_cached(
                "SELECT last_seq, events FROM events WHERE run = ? AND last_seq > ? ORDER BY last_seq",
            )?;
            let mut rows = statement.query(params![run, cursor])?;
            let (mut events, mut last_seq, mut bytes) = (Vec::new(), cursor, 0);
            while bytes < READ_BYTES
                && let Some(row) = rows.next()?
            {
                last_seq = row.get(0)?;
                bytes += row.get_ref(1)?.as_bytes()?.len();
                events.extend(row.get::<_, Json<Vec<Event>>>(1)?.0);
            }
            Ok(Batch { after: last_seq.saturating_sub(events.len() as u64), events: Arc::new(events) })
        })
        .await
    }

    /// All the text so far, folded or not.
    pub async fn answer(&self, run: RunNum) -> Result<Answer> {
        let mut answer = self.read(move |connection| join(connection, run, 0, LAST_SEQ)).await?;
        answer.text.push_str(answer.chunks.text());
        Ok(answer)
    }
}

pub(super) fn append(connection: &Connection, run: RunNum, batch: &Batch) -> rusqlite::Result<()> {
    // Replacing makes it safe to repeat a commit whose fate is unknown.
    connection
        .prepare_cached("INSERT OR REPLACE INTO events (run, last_seq, events) VALUES (?, ?, ?)")?
        .execute(params![run, batch.last_seq(), Json(&batch.events)])
        .map(drop)
}

/// Shrinks the rows that end at or before `limit` to the text they add to the answer.
pub(super) fn fold(connection: &Connection, run: RunNum, limit: u64) -> rusqlite::Result<()> {
    let (after, last): (u64, Option<u64>) = connection
        .prepare_cached(
            "SELECT folded_seq, (SELECT max(last_seq) FROM events WHERE run = ?1 AND last_seq <= ?2)
             FROM runs WHERE num = ?1",
        )?
        .query_row(params![run, limit], |row| row.try_into())?;
    let Some(last) = last.filter(|last| *last > after) else { return Ok(()) };
    let Answer { text, reasoning, retracted, chunks, calls, completion } =
        join(connection, run, after, last)?;
    let mut folded = vec![Event::Reasoning(reasoning), Event::Retract(retracted), Event::Text(text)];
    folded.extend(calls.into_iter().enumerate().map(|(index, call)| Event::Call(index, call)));
    folded.extend((!chunks.is_empty()).then(|| Event::Chunk(chunks.to_raw())));
    folded.extend(completion.and_then(|whole| RawValue::from_string(whole).ok()).map(Event::Completion));
    connection
        .prepare_cached("DELETE FROM events WHERE run = ? AND last_seq > ? AND last_seq <= ?")?
        .execute(params![run, after, last])?;
    connection
        .prepare_cached("INSERT INTO events (run, last_seq, events) VALUES (?, ?, ?)")?
        .execute(params![run, last, Json(folded)])?;
    connection
        .prepare_cached("UPDATE runs SET folded_seq = ? WHERE num = ?")?
        .execute(params![last, run])
        .map(drop)
}

fn join(connection: &Connection, run: RunNum, after: u64, last: u64) -> rusqlite::Result<Answer> {
    let mut statement = connection.prepare_cached(
        "SELECT events FROM events WHERE run = ? AND last_seq > ? AND last_seq <= ? ORDER BY last_seq",
    )?;
    let mut answer = Answer::default();
    for row in statement.query_map(params![run, after, last], |row| row.get::<_, Json<Vec<Event>>>(0))? {
        for event in row?.0 {
            match event {
                Event::Text(text) => answer.text.push_str(&text),
                Event::Retract(bytes) => {
                    let length = answer.text.len();
                    answer.retracted += bytes.saturating_sub(length);
                    answer.text.truncate(answer.text.floor_char_boundary(length.saturating_sub(bytes)));
                }
                Event::Reasoning(text) => answer.reasoning.push_str(&text),
                Event::Call(_, call) => answer.calls.push(call),
                Event::Chunk(chunk) => answer.chunks.add(&chunk),
                Event::Completion(whole) => answer.completion = Some(whole.to_string()),
                Event::ToolUse { .. } | Event::ToolResult { .. } => {}
            }
        }
    }
    Ok(answer)
}

//! A run's row, from its claim to its expiry.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Row, named_params, params};

use super::json::Json;
use super::threads::Durability::{Committed, Synced};
use super::{
    Batch, Conversation, Exchange, KeptResponse, Reached, Result, SessionUse, Store, events, links,
    responses, retention, sessions, usage,
};
use crate::turn::{Mode, Outcome, Request, Route, SessionOptions, Status, Timestamp, Usage, clock};

/// Rises with each run accepted.
pub type RunNum = i64;

/// What never changes about a run.
#[derive(Debug, Clone)]
pub struct RunHead {
    pub id: String,
    /// Unlike the id, never used twice.
    pub key: String,
    pub digest: String,
    pub route: Route,
    /// Or the upstream's name.
    pub harness: String,
    /// As the client wrote it.
    pub model: String,
    pub session_name: Option<String>,
    /// The bridge's own name for the session, if the client gave none and the run still needs it.
    pub implicit_session: Option<String>,
    pub on_disconnect: OnDisconnect,
    /// Its request's, or else its conversation's. Upstreams have none.
    pub mode: Option<Mode>,
    /// `false` if the request said `store: false`. Its result then goes with its events.
    pub is_stored: bool,
    pub started_at: Timestamp,
}

/// What becomes of a run when its last reader leaves. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnDisconnect {
    Continue = 0,
    Cancel = 1,
    CancelUnlessReattached = 2,
}

#[derive(Debug, Clone, Default)]
pub struct Progress {
    /// `None` while the run waits for its turn.
    pub worker: Option<String>,
    /// Of its harness's pool.
    pub slot: Option<usize>,
    /// Whether the CLI continued its session, once that is known.
    pub resumed: Option<bool>,
    /// Whether the agent has used one of its own tools. Once the run has ended, its turn's earlier runs count too.
    pub has_acted: bool,
    pub events: u64,
    /// Events up to this one cannot be replayed.
    pub folded: u64,
    pub cancel_requested_at: Option<Timestamp>,
    pub end: Option<Ending>,
}

#[derive(Debug, Clone)]
pub struct Ending {
    pub outcome: Outcome,
    pub at: Timestamp,
    /// In steady time, as are the next two.
    pub replay_expires_at: Timestamp,
    pub result_expires_at: Timestamp,
    pub identity_expires_at: Timestamp,
}

#[derive(Debug, Clone)]
pub struct StoredRun {
    pub num: RunNum,
    pub head: RunHead,
    pub progress: Progress,
}

/// Where a run is about to be sent.
#[derive(Clone)]
pub struct Dispatch {
    pub worker: String,
    pub slot: Option<usize>,
    pub workspace: String,
    pub options: SessionOptions,
    pub session: Option<SessionUse>,
}

/// What a worker reported since the last commit.
#[derive(Clone, Default)]
pub struct Update {
    /// The CLI's session id, and whether it was resumed.
    pub cli_session: Option<(String, bool)>,
    pub batch: Batch,
    /// Set once, when that becomes known.
    pub has_acted: bool,
    /// With the end of a run that did not succeed.
    pub spent: Option<Usage>,
    pub fold_up_to: Option<u64>,
    pub end: Option<(Ending, Arc<Exchange>)>,
    /// With the end of a run in an implicit session.
    pub reached: Option<Reached>,
}

#[derive(Default)]
pub struct RunFilter {
    pub status: Option<Status>,
    pub harness: Option<String>,
    pub session_name: Option<String>,
    pub before: Option<RunNum>,
    pub limit: usize,
}

const SELECT: &str =
    "SELECT *, coalesce(events, (SELECT max(last_seq) FROM events WHERE run = num), 0) AS last_seq FROM runs";
const UNEXPIRED: &str = "(identity_expires_at IS NULL OR identity_expires_at > :now)";

impl Progress {
    pub fn note(&mut self, dispatch: &Dispatch) {
        (self.worker, self.slot) = (Some(dispatch.worker.clone()), dispatch.slot);
    }
}

impl RunHead {
    /// The bridge keeps none for an upstream.
    pub fn conversation(&self) -> Option<Conversation> {
        let name = self
            .session_name
            .clone()
            .or(self.implicit_session.clone())
            .filter(|_| self.route == Route::Cli)?;
        Some(Conversation { harness: self.harness.clone(), name })
    }

    /// Whether it has yet to be dispatched.
    pub fn is_waiting(&self, progress: &Progress) -> bool {
        self.route == Route::Cli && progress.worker.is_none()
    }
}

impl Store {
    /// Binds the run's id, and its worker too if it starts at once.
    pub async fn claim(
        &self,
        head: RunHead,
        request: Arc<Request>,
        response: Option<KeptResponse>,
        dispatch: Option<Dispatch>,
    ) -> Result<RunNum> {
        self.refuse_if_damaged()?;
        self.write(Synced, move |connection| {
            let expired = connection
                .prepare_cached("SELECT num FROM runs WHERE id = ? AND identity_expires_at <= ?")?
                .query_row(params![head.id, clock::steady(head.started_at)], |row| row.get(0))
                .optional()?;
            expired.map_or(Ok(()), |run| retention::delete_run(connection, run))?;
            let num = connection
                .prepare_cached(
                    "INSERT INTO runs (id, key, digest, harness, model, session_name, cancel_on_disconnect, started_at, route, implicit_session, is_stored, mode)
                     VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                )?
                .insert(params![
                    head.id,
                    head.key,
                    head.digest,
                    head.harness,
                    head.model,
                    head.session_name,
                    head.on_disconnect as u8,
                    head.started_at,
                    Json(head.route),
                    head.implicit_session,
                    head.is_stored,
                    head.mode.map(Json),
                ])?;
            connection.prepare_cached("INSERT INTO requests VALUES (?, ?)")?.execute(params![num, Json(&request)])?;
            head.implicit_session.iter().try_for_each(|name| links::take_tip(connection, name, &head.harness))?;
            response.map_or(Ok(()), |kept| responses::keep(connection, num, &kept))?;
            if let Some(conversation) = head.conversation().filter(|_| head.session_name.is_some()) {
                sessions::set_queued_options(connection, &conversation, dispatch.is_none().then(|| request.options()))?;
            }
            dispatch.map_or(Ok(()), |dispatch| record_dispatch(connection, num, &dispatch))?;
            Ok(num)
        })
        .await
    }

    pub async fn dispatch(&self, run: RunNum, dispatch: Dispatch) -> Result<()> {
        self.write(Synced, move |connection| record_dispatch(connection, run, &dispatch)).await
    }

    /// `false` if the run has ended or was already being cancelled.
    pub async fn request_cancel(&self, run: RunNum, at: Timestamp) -> Result<bool> {
        let sql = "UPDATE runs SET cancel_requested_at = ? WHERE num = ? AND coalesce(cancel_requested_at, ended_at) IS NULL";
        self.write(Synced, move |connection| Ok(connection.execute(sql, params![at, run])? > 0)).await
    }

    pub async fn update(&self, run: RunNum, update: Update) -> Result<()> {
        let succeeds = update.end.as_ref().is_some_and(|(end, _)| end.outcome.status() == Status::Done);
        self.write(if update.end.is_some() { Synced } else { Committed }, move |connection| {
            if let Some((id, resumed)) = &update.cli_session {
                connection
                    .prepare_cached("UPDATE runs SET resumed = ? WHERE num = ?")?
                    .execute(params![resumed, run])?;
                sessions::set_cli_session(connection, run, Some(id))?;
                retention::note_transcript(connection, run, id)?;
            }
            if !update.batch.events.is_empty() {
                events::append(connection, run, &update.batch)?;
            }
            if update.has_acted {
                connection.prepare_cached("UPDATE runs SET has_acted = 1 WHERE num = ?")?.execute([run])?;
            }
            if let Some(spent) = &update.spent {
                connection
                    .prepare_cached("UPDATE runs SET spent = ? WHERE num = ?")?
                    .execute(params![Json(spent), run])?;
            }
            update.fold_up_to.map_or(Ok(()), |limit| events::fold(connection, run, limit))?;
            let Some((end, exchange)) = &update.end else { return Ok(()) };
            let is_first_end =
                connection.prepare_cached("DELETE FROM requests WHERE run = ?")?.execute([run])? > 0;
            if is_first_end {
                record_end(connection, run, end, update.batch.last_seq())?;
                usage::count(connection, run)?;
                sessions::record_exchange(connection, run, exchange, end.at)?;
                update.reached.iter().try_for_each(|reached| links::record(connection, run, reached))?;
            }
            Ok(())
        })
        .await?;
        if succeeds {
            self.note_run_succeeded();
        }
        Ok(())
    }

    pub async fn run(&self, id: String, now: Timestamp) -> Result<Option<StoredRun>> {
        self.read(move |connection| {
            let mut statement =
                connection.prepare_cached(&format!("{SELECT} WHERE id = :id AND {UNEXPIRED}"))?;
            statement.query_row(named_params! { ":id": id, ":now": now }, stored_run).optional()
        })
        .await
    }

    /// Newest first.
    pub async fn runs(&self, filter: RunFilter, now: Timestamp) -> Result<Vec<StoredRun>> {
        self.read(move |connection| {
            // Spelt out when it is given, so that its index is used.
            let session =
                if filter.session_name.is_some() { "session_name = :session" } else { ":session IS NULL" };
            let mut statement = connection.prepare_cached(&format!(
                "{SELECT} WHERE num < :before AND {session} AND {UNEXPIRED}
                   AND status = coalesce(:status, status) AND harness = coalesce(:harness, harness)
                 ORDER BY num DESC LIMIT :limit"
            ))?;
            let values = named_params! {
                ":before": filter.before.unwrap_or(RunNum::MAX),
                ":session": filter.session_name,
                ":now": now,
                ":status": filter.status.map(Status::as_str),
                ":harness": filter.harness,
                ":limit": filter.limit,
            };
            statement.query_map(values, stored_run)?.collect()
        })
        .await
    }

    /// Whether the conversation's run before this one ended in calls of functions, after its agent had acted.
    pub async fn follows_action(
        &self,
        run: RunNum,
        Conversation { harness, name }: Conversation,
    ) -> Result<bool> {
        let sql = "SELECT has_acted AND outcome ->> '$.done.finish' IS 'calls' FROM runs
                   WHERE (session_name = ?1 OR implicit_session = ?1) AND harness = ?2 AND num < ?3
                   ORDER BY num DESC LIMIT 1";
        self.read(move |connection| {
            let found =
                connection.prepare_cached(sql)?.query_row(params![name, harness, run], |row| row.get(0));
            Ok(found.optional()?.unwrap_or(false))
        })
        .await
    }

    /// In the order they were accepted.
    pub async fn unfinished_runs(&self) -> Result<Vec<StoredRun>> {
        let sql = format!("{SELECT} WHERE num IN (SELECT run FROM requests) ORDER BY num");
        self.read(move |connection| connection.prepare(&sql)?.query_map([], stored_run)?.collect()).await
    }

    pub async fn request(&self, run: RunNum) -> Result<Request> {
        let sql = "SELECT request FROM requests WHERE run = ?";
        self.read(move |connection| connection.query_row(sql, [run], |row| Ok(row.get::<_, Json<_>>(0)?.0)))
            .await
    }
}

fn record_dispatch(connection: &Connection, run: RunNum, dispatch: &Dispatch) -> rusqlite::Result<()> {
    let session =
        dispatch.session.as_ref().map(|used| sessions::record_use(connection, used, dispatch)).transpose()?;
    connection
        .prepare_cached("UPDATE runs SET worker = ?, slot = ?, workspace = ?, session = ? WHERE num = ?")?
        .execute(params![dispatch.worker, dispatch.slot, dispatch.workspace, session, run])
        .map(drop)
}

fn record_end(connection: &Connection, run: RunNum, end: &Ending, events: u64) -> rusqlite::Result<()> {
    connection
        .prepare_cached(
            "UPDATE runs SET status = ?, outcome = ?, events = ?, ended_at = ?, replay_expires_at = ?, result_expires_at = ?,
                             identity_expires_at = ?
             WHERE num = ?",
        )?
        .execute(params![
            end.outcome.status().as_str(),
            Json(&end.outcome),
            events,
            end.at,
            end.replay_expires_at,
            end.result_expires_at,
            end.identity_expires_at,
            run
        ])
        .map(drop)
}

fn stored_run(row: &Row<'_>) -> rusqlite::Result<StoredRun> {
    let ending = |Json(outcome)| -> rusqlite::Result<Ending> {
        Ok(Ending {
            outcome,
            at: row.get("ended_at")?,
            replay_expires_at: row.get("replay_expires_at")?,
            // A swept result stays expired even if the clock is set back.
            result_expires_at: if row.get("result_swept")? { 0 } else { row.get("result_expires_at")? },
            identity_expires_at: row.get("identity_expires_at")?,
        })
    };
    Ok(StoredRun {
        num: row.get("num")?,
        head: RunHead {
            id: row.get("id")?,
            key: row.get("key")?,
            digest: row.get("digest")?,
            route: row.get::<_, Json<_>>("route")?.0,
            harness: row.get("harness")?,
            model: row.get("model")?,
            session_name: row.get("session_name")?,
            implicit_session: row.get("implicit_session")?,
            on_disconnect: match row.get("cancel_on_disconnect")? {
                1 => OnDisconnect::Cancel,
                2 => OnDisconnect::CancelUnlessReattached,
                _ => OnDisconnect::Continue,
            },
            mode: row.get::<_, Option<Json<_>>>("mode")?.map(|mode| mode.0),
            is_stored: row.get("is_stored")?,
            started_at: row.get("started_at")?,
        },
        progress: Progress {
            worker: row.get("worker")?,
            slot: row.get("slot")?,
            resumed: row.get("resumed")?,
            has_acted: row.get("has_acted")?,
            events: row.get("last_seq")?,
            folded: row.get("folded_seq")?,
            cancel_requested_at: row.get("cancel_requested_at")?,
            end: row.get::<_, Option<_>>("outcome")?.map(ending).transpose()?,
        },
    })
}

//! Moves a run from an attempt that has failed to the next: on another target, or after a limit has ended.

use std::sync::Arc;

use rusqlite::params;

use super::outbox::{self, Notice};
use super::query::{Json, Query};
use super::threads::Durability::Synced;
use super::{
    Result, RunInfo, RunNum, SessionChange, Store, Update, history, interactions, retention, runs, sessions,
};
use crate::model::{Request, now};

#[derive(Clone)]
pub struct Handover {
    /// These two are what the failed attempt leaves in the run, and in its own session.
    pub update: Update,
    pub change: Arc<SessionChange>,
    /// The run and its request, for the next attempt.
    pub info: Arc<RunInfo>,
    pub request: Arc<Request>,
    /// Whether the next attempt waits for the end of a limit.
    pub parks: bool,
}

impl Store {
    /// Ends one attempt and queues the next, in one commit. After a crash, the run is at one or at the other.
    pub async fn hand_over(&self, run: RunNum, handover: Handover) -> Result<()> {
        self.write(Synced, move |connection| {
            let Handover { update, change, info, request, parks } = &handover;
            runs::record_progress(connection, run, update)?;
            interactions::close_all(connection, run)?;
            sessions::apply_change(connection, run, change, now())?;
            update
                .history_position
                .iter()
                .try_for_each(|position| history::record(connection, run, position))?;
            // An implicit session expires with its runs, so one that loses its only run must go now.
            let sql = "SELECT 1 FROM runs JOIN runs AS other USING (implicit_session)
                       WHERE runs.num = ?1 AND (other.num != ?1 OR implicit_session = ?2)";
            if !connection.prepare_cached(sql)?.exists((run, &info.implicit_session))? {
                retention::release_session(connection, run)?;
            }

            let sql =
                "UPDATE runs SET harness = ?, model = ?, implicit_session = ?, alias_route = ?, parking = ?,
                                       worker = NULL, slot = NULL, session = NULL, resumed = NULL
                       WHERE num = ?";
            let (route, parking) = (info.route.as_ref().map(Json), info.parking.as_ref().map(Json));
            connection
                .run(sql, params![info.harness, info.model, info.implicit_session, route, parking, run])?;
            connection.run("UPDATE requests SET request = ? WHERE run = ?", (Json(request), run))?;
            if let Some(parking) = info.parking.as_ref().filter(|_| *parks) {
                outbox::enqueue(connection, run, &Notice::Parked(&parking.limit, parking.until))?;
            }
            let implicit = info.conversation().filter(|_| info.implicit_session.is_some());
            implicit.map_or(Ok(()), |conversation| history::clear_latest_hash(connection, conversation))
        })
        .await?;
        self.outbox_filled.notify_one();
        Ok(())
    }
}

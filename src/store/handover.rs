//! Moves a run from a target that has failed to the next.

use std::sync::Arc;

use rusqlite::params;

use super::query::{Json, Query};
use super::threads::Durability::Synced;
use super::{HistoryPosition, Result, RunInfo, RunNum, SessionChange, Store, history, retention, sessions};
use crate::model::{Request, now};

#[derive(Clone)]
pub struct Handover {
    /// These three are what the failed attempt leaves in its own session.
    pub cli_session: Option<String>,
    pub change: Arc<SessionChange>,
    pub history_position: Option<HistoryPosition>,
    /// The run and its request, for the next target.
    pub info: Arc<RunInfo>,
    pub request: Arc<Request>,
}

impl Store {
    /// Ends one attempt and queues the next, in one commit. After a crash, the run is at one or at the other.
    pub async fn hand_over(&self, run: RunNum, handover: Handover) -> Result<()> {
        self.write(Synced, move |connection| {
            let Handover { cli_session, change, history_position, info, request } = &handover;
            if let Some(id) = cli_session {
                sessions::set_cli_session(connection, run, Some(id))?;
                retention::record_transcript(connection, run, id)?;
            }
            sessions::apply_change(connection, run, change, now())?;
            history_position.iter().try_for_each(|position| history::record(connection, run, position))?;
            // An implicit session expires with its runs, so one that had no other run must go now.
            let sql = "SELECT 1 FROM runs JOIN runs AS other USING (implicit_session) WHERE runs.num = ?1 AND other.num != ?1";
            if !connection.prepare_cached(sql)?.exists([run])? {
                retention::release_session(connection, run)?;
            }

            let sql = "UPDATE runs SET harness = ?, model = ?, implicit_session = ?, alias_route = ?,
                                       worker = NULL, slot = NULL, session = NULL, resumed = NULL
                       WHERE num = ?";
            let route = info.route.as_ref().map(Json);
            connection.run(sql, params![info.harness, info.model, info.implicit_session, route, run])?;
            connection.run("UPDATE requests SET request = ? WHERE run = ?", (Json(request), run))?;
            let implicit = info.conversation().filter(|_| info.implicit_session.is_some());
            implicit.map_or(Ok(()), |conversation| history::clear_latest_hash(connection, conversation))
        })
        .await
    }
}

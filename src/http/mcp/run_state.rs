//! What the tools say of a run. It is much shorter than the HTTP API's, since a model reads it at every poll.

use serde::Serialize;

use super::bounds::clip;
use crate::http::api::Caller;
use crate::http::error::ApiError;
use crate::http::json::iso_time;
use crate::http::resources::run_ids;
use crate::model::Status;
use crate::runs::{Run, WaitingFor};

#[derive(Serialize)]
pub struct RunState {
    run_id: String,
    session_id: Option<String>,
    model: String,
    status: Status,
    cwd: Option<String>,
    waiting_for: Option<WaitingFor>,
    resumes_at: Option<String>,
    error: Option<String>,
}

impl RunState {
    pub fn of(caller: &Caller, run: &Run) -> Self {
        let run = run.snapshot();
        let error = run.state.end.as_ref().and_then(|end| ApiError::of_outcome(&end.outcome));
        Self {
            run_id: run_ids::shown(caller, &run.info),
            session_id: run.info.session_name.clone(),
            model: run.info.model.clone(),
            status: run.status(),
            cwd: run.state.cwd.clone().filter(|_| !run.result_expired()),
            waiting_for: run.waiting_for(),
            resumes_at: run.info.parked(&run.state).map(|parking| iso_time(parking.until)),
            error: error.map(|error| clip(&error.body.message)),
        }
    }
}

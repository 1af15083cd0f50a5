//! The routes that delete runs, and sessions by their age.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::workdirs::worktrees::WorktreeBody;
use super::{deletion, run_ids};
use crate::harness::canonical_name;
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{Id, Query};
use crate::http::route::{Route, route};
use crate::model::KeyId;

pub const ROUTES: &[Route] =
    &[route!(deletion::delete_run, KeysToo), route!(deletion::delete_old_sessions, KeysToo)];

#[derive(Serialize, ToSchema)]
pub struct DeletedRun {
    id: String,
    deleted: bool,
}

/// Delete a run that has ended
///
/// Its id stays taken until it expires, so that a retry of its request runs nothing.
#[utoipa::path(
    delete, path = "/v1/runs/{id}", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, body = DeletedRun), (status = 404), (status = 409, description = "It has not ended")),
)]
pub async fn delete_run(caller: Caller, Id(id): Id) -> Result<Json<DeletedRun>> {
    let run = run_ids::require(&caller, &id).await?;
    if !caller.api.runs.delete(&run).await? {
        let problem = "the run has not ended, so nothing was deleted; cancel it first";
        return Err(ApiError::new(StatusCode::CONFLICT, "run_unfinished", problem));
    }
    Ok(Json(DeletedRun { id: run_ids::shown(&caller, &run.info()), deleted: true }))
}

// A misspelt filter would delete more than was meant.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AgeQuery {
    /// How long a session must have gone unused.
    older_than_ms: u64,
    /// Without it, on every harness.
    #[serde(alias = "backend")]
    harness: Option<String>,
    /// For the owner: the name of the key whose sessions are meant. Without it, the caller's own.
    key: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct DeletedSessions {
    deleted: usize,
    /// The sessions' worktrees that hold unmerged work, and so were not removed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kept_worktrees: Vec<WorktreeBody>,
}

/// Forget the sessions that have gone unused, and their scratch directories
///
/// A session stays if it has an unfinished run, or a person has it open.
#[utoipa::path(
    delete, path = "/v1/sessions", tag = "sessions", params(AgeQuery),
    responses((status = 200, body = DeletedSessions)),
)]
pub async fn delete_old_sessions(
    caller: Caller,
    Query(query): Query<AgeQuery>,
) -> Result<Json<DeletedSessions>> {
    let api_key = caller.chosen_key(query.key.as_deref())?.unwrap_or(KeyId::OWNER);
    let (harness, age) =
        (query.harness.as_deref().map(canonical_name), Duration::from_millis(query.older_than_ms));
    let (names, mut kept_worktrees) =
        (caller.api.sessions.delete_unused_for(api_key, harness, age).await?, Vec::new());
    for name in BTreeSet::from_iter(&names) {
        kept_worktrees.extend(WorktreeBody::kept_of(&caller, api_key, name).await?);
    }
    Ok(Json(DeletedSessions { deleted: names.len(), kept_worktrees }))
}

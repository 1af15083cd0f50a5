//! `/v1/sessions`: lists and deletes named sessions.

use std::collections::BTreeSet;

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::workdirs::worktrees::WorktreeBody;
use crate::harness::{backend_name, canonical_name};
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{Id, Query};
use crate::http::list::{Page, page_size};
use crate::model::profile::masked;
use crate::model::{KeyId, Permissions};
use crate::store::{Conversation, RunInfo, Session, SessionCursor};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// The last page's `last_id`. It marks a place in the order, and holds even if that session is used or deleted.
    after: Option<String>,
    limit: Option<i64>,
    /// For the owner: the name of the key whose sessions are meant. Without it, the caller's own.
    key: Option<String>,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Session)]
pub struct SessionBody {
    external_id: String,
    backend: String,
    pub(super) harness: String,
    /// The CLI's own id for it.
    internal_id: Option<String>,
    cwd: Option<String>,
    /// Whether the agent works in a worktree of `cwd`.
    worktree: bool,
    /// The level that its requests have asked for.
    permissions: Option<Permissions>,
    /// The scopes of tool that it no longer asks about.
    allowed_for_session: BTreeSet<String>,
    slot: Option<usize>,
    turns: u64,
    pub(super) created_at: i64,
    last_used_at: i64,
    metadata: SessionMetadata,
    #[schema(value_type = Option<Object>)]
    agent_profile: Option<Map<String, Value>>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct SessionMetadata {
    pub model: Option<String>,
}

/// List sessions, latest used first
#[utoipa::path(
    get, path = "/v1/sessions", tag = "sessions",
    params(ListQuery),
    responses((status = 200, body = Page<SessionBody>)),
)]
pub async fn list(caller: Caller, Query(query): Query<ListQuery>) -> Result<Json<Page<SessionBody>>> {
    let unknown = || ApiError::invalid_param("after", "must be the `last_id` of a page of sessions");
    let after = query.after.map(|id| parse_cursor(&id).ok_or_else(unknown)).transpose()?;
    let size = page_size(query.limit);
    let api_key = caller.chosen_key(query.key.as_deref())?.unwrap_or(KeyId::OWNER);
    let with_id = |(SessionCursor { idle_since, num }, session)| {
        (format!("{idle_since}_{num}"), SessionBody::from(session))
    };
    Ok(Json(Page::new(
        caller.api.sessions.list(api_key, after, size + 1).await?.into_iter().map(with_id),
        size,
    )))
}

fn parse_cursor(id: &str) -> Option<SessionCursor> {
    let (idle_since, num) = id.split_once('_')?;
    Some(SessionCursor { idle_since: idle_since.parse().ok()?, num: num.parse().ok()? })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeleteQuery {
    /// Without it, on every harness.
    #[serde(alias = "harness")]
    backend: Option<String>,
    /// For the owner: the name of the key whose sessions are meant. Without it, the caller's own.
    key: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Deletion {
    deleted: usize,
    /// The session's worktrees that have unmerged work, and so stay.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kept_worktrees: Vec<WorktreeBody>,
}

/// Forget a session and its scratch directory
#[utoipa::path(
    delete, path = "/v1/sessions/{id}", tag = "sessions", params(("id" = String, Path), DeleteQuery),
    responses(
        (status = 200, body = Deletion, description = "`deleted` is 0 if there was no such session"),
        (status = 404, description = "The id is empty"),
        (status = 409, description = "`session_busy`: a person has it open in its CLI"),
    ),
)]
pub async fn delete(
    caller: Caller,
    Id(name): Id,
    Query(query): Query<DeleteQuery>,
) -> Result<Json<Deletion>> {
    let api_key = caller.chosen_key(query.key.as_deref())?.unwrap_or(KeyId::OWNER);
    let harness = query.backend.as_deref().map(canonical_name);
    let deleted = caller.api.sessions.delete(api_key, name.clone(), harness.clone()).await?;
    caller.api.runs.cancel_parked(api_key, name.clone(), harness).await?;
    Ok(Json(Deletion { deleted, kept_worktrees: WorktreeBody::kept_of(&caller, api_key, &name).await? }))
}

impl From<Session> for SessionBody {
    fn from(session: Session) -> Self {
        let Conversation { harness, name, .. } = session.conversation;
        Self {
            external_id: name,
            backend: backend_name(&harness).into(),
            harness,
            internal_id: session.cli_session,
            cwd: session.options.cwd,
            worktree: session.options.worktree,
            permissions: session.options.access.permissions,
            allowed_for_session: session.allowed,
            slot: session.slot,
            turns: session.turns,
            created_at: session.created_at,
            last_used_at: session.last_used_at,
            metadata: SessionMetadata { model: Some(session.model) },
            agent_profile: session.options.profile.map(|profile| masked(&profile.document)),
        }
    }
}

impl SessionBody {
    /// What is known of a session whose first turn has yet to start.
    pub(super) fn of_queued(run: &RunInfo) -> Self {
        Self {
            external_id: run.session_name.clone().unwrap_or_default(),
            backend: backend_name(&run.harness).into(),
            harness: run.harness.clone(),
            created_at: run.started_at,
            last_used_at: run.started_at,
            metadata: SessionMetadata { model: Some(run.model.clone()) },
            ..Self::default()
        }
    }
}

//! `/v1/sessions`.

pub mod import;

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::Result;
use super::extract::{Id, Query};
use super::list::{List, page_size};
use crate::config::{backend_name, canonical_name};
use crate::store::{Conversation, Session};
use crate::turn::profile::masked;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    limit: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Session)]
pub struct SessionBody {
    external_id: String,
    backend: String,
    harness: String,
    /// The CLI's own id for it.
    internal_id: Option<String>,
    cwd: Option<String>,
    slot: Option<usize>,
    turns: u64,
    created_at: i64,
    last_used_at: i64,
    metadata: SessionMetadata,
    #[schema(value_type = Option<Object>)]
    agent_profile: Option<Map<String, Value>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct SessionMetadata {
    model: Option<String>,
}

/// List sessions, latest used first
#[utoipa::path(
    get, path = "/v1/sessions",
    params(ListQuery),
    responses((status = 200, body = List<SessionBody>)),
)]
pub async fn list(api: State, Query(query): Query<ListQuery>) -> Result<Json<List<SessionBody>>> {
    Ok(Json(api.sessions.list(page_size(query.limit)).await?.into_iter().map(describe).collect()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeleteQuery {
    /// Without it, on every harness.
    #[serde(alias = "harness")]
    backend: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Deletion {
    deleted: usize,
}

/// Forget a session and its scratch directory
#[utoipa::path(
    delete, path = "/v1/sessions/{id}", params(("id" = String, Path), DeleteQuery),
    responses((status = 200, body = Deletion), (status = 404)),
)]
pub async fn delete(api: State, Id(name): Id, Query(query): Query<DeleteQuery>) -> Result<Json<Deletion>> {
    let deleted = api.sessions.delete(name, query.backend.as_deref().map(canonical_name)).await?;
    Ok(Json(Deletion { deleted }))
}

fn describe(session: Session) -> SessionBody {
    let Conversation { harness, name } = session.conversation;
    SessionBody {
        external_id: name,
        backend: backend_name(&harness).into(),
        harness,
        internal_id: session.cli_session,
        cwd: session.options.cwd,
        slot: session.slot,
        turns: session.turns,
        created_at: session.created_at,
        last_used_at: session.last_used_at,
        metadata: SessionMetadata { model: Some(session.model) },
        agent_profile: session.options.profile.map(|profile| masked(&profile.document)),
    }
}

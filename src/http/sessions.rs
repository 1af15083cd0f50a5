//! `/v1/sessions`.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use super::State;
use super::error::Result;
use super::extract::{Id, Query, page_size};
use crate::config::{backend_name, canonical_name};
use crate::store::Session;

#[derive(Deserialize)]
pub struct ListQuery {
    limit: Option<i64>,
}

pub async fn list(api: State, Query(query): Query<ListQuery>) -> Result<Json<Value>> {
    let sessions = api.sessions.list(page_size(query.limit)).await?;
    Ok(Json(json!({ "object": "list", "data": Vec::from_iter(sessions.iter().map(describe)) })))
}

#[derive(Deserialize)]
pub struct DeleteQuery {
    #[serde(alias = "harness")]
    backend: Option<String>,
}

pub async fn delete(api: State, Id(name): Id, Query(query): Query<DeleteQuery>) -> Result<Json<Value>> {
    let deleted = api.sessions.delete(name, query.backend.as_deref().map(canonical_name)).await?;
    Ok(Json(json!({ "deleted": deleted })))
}

fn describe(session: &Session) -> Value {
    json!({
        "externalId": session.conversation.name,
        "backend": backend_name(&session.conversation.harness),
        "harness": session.conversation.harness,
        "internalId": session.cli_session,
        "cwd": session.cwd,
        "turns": session.turns,
        "createdAt": session.created_at,
        "lastUsedAt": session.last_used_at,
        "metadata": { "model": session.model },
    })
}

//! `/v1/sessions`.

use axum::Json;
use serde::Deserialize;
use serde_json::{Map, Value, json};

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
        "slot": session.slot,
        "turns": session.turns,
        "createdAt": session.created_at,
        "lastUsedAt": session.last_used_at,
        "metadata": { "model": session.model },
        "agentProfile": session.profile.as_ref().map(|profile| without_secrets(profile.document.clone())),
    })
}

/// An MCP server's variables and headers are where its keys go.
pub fn without_secrets(mut profile: Map<String, Value>) -> Map<String, Value> {
    fn mask(value: &mut Value) {
        for (key, inner) in value.as_object_mut().into_iter().flatten() {
            match inner.as_object_mut().filter(|_| key == "env" || key == "headers") {
                Some(secrets) => secrets.values_mut().for_each(|secret| *secret = "***".into()),
                None => mask(inner),
            }
        }
    }
    profile.iter_mut().filter(|(key, _)| key.starts_with("mcp")).for_each(|(_, servers)| mask(servers));
    profile
}

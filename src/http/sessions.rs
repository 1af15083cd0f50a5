//! `/v1/sessions`.

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::ask::check_name;
use super::error::Result;
use super::extract::{self, Id, JsonBytes, Query};
use super::list::{List, page_size};
use crate::config::{backend_name, canonical_name};
use crate::harness::Catalog;
use crate::store::{Conversation, Imported, Session};
use crate::turn::now;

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

/// Another bridge's reply to `GET /v1/sessions`.
#[derive(Deserialize, ToSchema)]
struct Export {
    data: Vec<ExportedSession>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ExportedSession {
    external_id: String,
    backend: String,
    internal_id: Option<String>,
    cwd: Option<String>,
    turns: Option<u32>,
    created_at: Option<i64>,
    last_used_at: Option<i64>,
    metadata: Option<SessionMetadata>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Import {
    imported: usize,
    /// These are left as they are.
    existing: usize,
    skipped: Vec<Skipped>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Skipped {
    external_id: String,
    backend: String,
    reason: &'static str,
}

/// Take over another bridge's sessions
#[utoipa::path(
    post, path = "/v1/sessions",
    request_body = Export,
    responses((status = 200, body = Import)),
)]
pub async fn import(api: State, body: JsonBytes) -> Result<Json<Import>> {
    let Export { data } = body.parse_with(|bytes| extract::typed(&extract::object(bytes)?)).await?;
    let (mut report, mut sound) = (Import::default(), Vec::new());
    // A list has the latest first.
    for session in data.into_iter().rev() {
        match session.to_import(&api.catalog) {
            Ok(imported) => sound.push(imported),
            Err(reason) => report.skipped.push(Skipped {
                external_id: session.external_id,
                backend: session.backend,
                reason,
            }),
        }
    }
    for is_new in api.sessions.store.import_sessions(sound).await? {
        *(if is_new { &mut report.imported } else { &mut report.existing }) += 1;
    }
    Ok(Json(report))
}

impl ExportedSession {
    fn to_import(&self, catalog: &Catalog) -> std::result::Result<Imported, &'static str> {
        let harness = catalog.get(&self.backend).ok_or("no harness of that name is served")?.name();
        let cli_session =
            self.internal_id.clone().filter(|id| !id.is_empty()).ok_or("it has no internalId")?;
        // It may become an argument, or the name of a file.
        let is_plain = cli_session.starts_with(|first: char| first.is_ascii_alphanumeric())
            && cli_session.chars().all(|other| other.is_ascii_alphanumeric() || "._:-".contains(other));
        let cwd = self.cwd.clone().filter(|cwd| !cwd.is_empty());
        if !is_plain || check_name("internalId", &cli_session).is_err() {
            return Err("its internalId is not a CLI's");
        } else if self.external_id.is_empty() || check_name("externalId", &self.external_id).is_err() {
            return Err("its externalId cannot be a session_id");
        } else if cwd.as_ref().is_some_and(|cwd| !cwd.starts_with('/')) {
            return Err("its cwd is not an absolute path");
        }
        let [created_at, last_used_at] =
            [self.created_at, self.last_used_at].map(|at| at.unwrap_or(now()).clamp(0, now()));
        Ok(Imported {
            conversation: Conversation { harness: harness.into(), name: self.external_id.clone() },
            cli_session,
            cwd,
            model: self.metadata.as_ref().and_then(|it| it.model.clone()).unwrap_or(harness.into()),
            turns: self.turns.unwrap_or(0),
            created_at,
            last_used_at,
        })
    }
}

fn describe(session: Session) -> SessionBody {
    let Conversation { harness, name } = session.conversation;
    SessionBody {
        external_id: name,
        backend: backend_name(&harness).into(),
        harness,
        internal_id: session.cli_session,
        cwd: session.cwd,
        slot: session.slot,
        turns: session.turns,
        created_at: session.created_at,
        last_used_at: session.last_used_at,
        metadata: SessionMetadata { model: Some(session.model) },
        agent_profile: session.profile.map(|profile| without_secrets(profile.document)),
    }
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

//! `POST /v1/sessions`: imports another bridge's sessions.

use anyhow::{Context, ensure};
use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::sessions::SessionMetadata;
use crate::harness::Catalog;
use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract::{self, JsonBytes};
use crate::http::request::{is_name, is_plain_id};
use crate::model::{KeyId, now};
use crate::store::{Conversation, ImportedSession};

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

#[derive(Serialize, ToSchema)]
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
    reason: String,
}

/// Take over another bridge's sessions
#[utoipa::path(
    post, path = "/v1/sessions", tag = "sessions",
    request_body = Export,
    responses((status = 200, body = Import)),
)]
pub async fn import(Caller { api, .. }: Caller, body: JsonBytes) -> Result<Json<Import>> {
    let Export { data } = body.parse_with(extract::body).await?;
    let (mut valid, mut skipped) = (Vec::new(), Vec::new());
    // The export has the most recently used first, and they are stored oldest first.
    for session in data.into_iter().rev() {
        match session.validate(&api.catalog).map_err(|reason| reason.to_string()) {
            Ok(imported) => valid.push(imported),
            Err(reason) => {
                skipped.push(Skipped { external_id: session.external_id, backend: session.backend, reason })
            }
        }
    }
    let (offered, imported) = (valid.len(), api.sessions.import(valid).await?);
    Ok(Json(Import { imported, existing: offered - imported, skipped }))
}

impl ExportedSession {
    /// The error says why the session is skipped.
    fn validate(&self, catalog: &Catalog) -> anyhow::Result<ImportedSession> {
        let harness = catalog.get(&self.backend).context("no harness of that name is served")?.name();
        let cli_session =
            self.internal_id.clone().filter(|id| !id.is_empty()).context("it has no internalId")?;
        let cwd = self.cwd.clone().filter(|cwd| !cwd.is_empty());
        // The CLI's id may become a command-line argument, or the name of a file.
        ensure!(is_plain_id(&cli_session) && is_name(&cli_session), "its internalId is not a CLI's");
        let is_session_id = !self.external_id.is_empty() && is_name(&self.external_id);
        ensure!(is_session_id, "its externalId cannot be a session_id");
        ensure!(cwd.as_ref().is_none_or(|cwd| cwd.starts_with('/')), "its cwd is not an absolute path");
        let [created_at, last_used_at] =
            [self.created_at, self.last_used_at].map(|at| at.unwrap_or(now()).clamp(0, now()));
        Ok(ImportedSession {
            conversation: Conversation {
                api_key: KeyId::OWNER,
                harness: harness.into(),
                name: self.external_id.clone(),
            },
            cli_session,
            cwd,
            model: self.metadata.as_ref().and_then(|it| it.model.clone()).unwrap_or(harness.into()),
            turns: self.turns.unwrap_or(0),
            created_at,
            last_used_at,
        })
    }
}

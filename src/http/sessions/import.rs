//! `POST /v1/sessions`.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::SessionMetadata;
use crate::harness::Catalog;
use crate::http::State;
use crate::http::ask::check_name;
use crate::http::error::Result;
use crate::http::extract::{self, JsonBytes};
use crate::store::{Conversation, Imported};
use crate::turn::now;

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
    post, path = "/v1/sessions", tag = "sessions",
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

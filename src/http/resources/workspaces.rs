//! `/v1/workspaces`: the directories in which a person is likely to start work.

use std::path::Path;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::workspaces;
use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract::Query;
use crate::http::list::{Page, Paging};
use crate::http::route::{Route, route};

pub const ROUTES: &[Route] = &[route!(workspaces::list, KeysToo)];

/// How many of the latest used sessions are asked for their directories.
const RECENT_SESSIONS: usize = 100;

#[derive(Serialize, ToSchema)]
pub struct Workspace {
    /// What a request's `cwd` takes.
    path: String,
    /// Whether it is in the setting `workspaces`, or for a key, in that key's.
    configured: bool,
    /// When a recent session last worked there, in milliseconds since the Unix epoch.
    last_used_at: Option<i64>,
}

/// List the configured directories, then those of recent sessions
#[utoipa::path(
    get, path = "/v1/workspaces", tag = "sessions", params(Paging),
    responses((status = 200, body = Page<Workspace>)),
)]
pub async fn list(caller: Caller, Query(paging): Query<Paging>) -> Result<Json<Page<Workspace>>> {
    let Caller { principal, api, .. } = &caller;
    let configured = principal.key().map_or(&api.workspaces, |key| &key.limits.workspaces);
    let configured = configured.iter().filter_map(|dir| dir.to_str()).map(|path| Workspace {
        path: path.into(),
        configured: true,
        last_used_at: None,
    });
    let sessions = api.sessions.list(principal.key_id(), None, RECENT_SESSIONS).await?;
    let recent = sessions.into_iter().filter_map(|(_, session)| {
        let last_used_at = Some(session.last_used_at);
        Some(Workspace { path: session.options.cwd?, configured: false, last_used_at })
    });

    let mut workspaces = Vec::<Workspace>::new();
    for found in configured.chain(recent) {
        match workspaces.iter_mut().find(|known| is_same_path(&known.path, &found.path)) {
            Some(known) => known.last_used_at = known.last_used_at.max(found.last_used_at),
            None => workspaces.push(found),
        }
    }
    paging.page(workspaces, |workspace| workspace.path.clone()).map(Json)
}

/// Ignores a doubled or trailing slash.
fn is_same_path(one: &str, other: &str) -> bool {
    Path::new(one) == Path::new(other)
}

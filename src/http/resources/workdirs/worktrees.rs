//! `/v1/worktrees`: the sessions' worktrees, and those that were kept for their unmerged work.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract::Query;
use crate::http::list::{Page, Paging};
use crate::model::{KeyId, Timestamp};
use crate::store::workdirs::Worktree;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// For the owner: only the worktrees of the key with this name, or of `owner`.
    key: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Worktree)]
pub struct WorktreeBody {
    id: String,
    path: String,
    repository: String,
    branch: String,
    /// Its session, if that had a name.
    session_id: Option<String>,
    created_at: Timestamp,
    /// Set once its session is gone: why it has not been removed.
    kept_because: Option<String>,
}

impl WorktreeBody {
    /// Those that have outlived the sessions of this name.
    pub async fn kept_of(caller: &Caller, api_key: KeyId, session: &str) -> Result<Vec<Self>> {
        let all = caller.api.workdirs.worktrees.list(Some(api_key)).await?.into_iter();
        let kept = all.filter(|it| it.kept.is_some() && it.session.as_deref() == Some(session));
        Ok(kept.map(|it| Self::new(caller, it)).collect())
    }

    fn new(caller: &Caller, worktree: Worktree) -> Self {
        Self {
            path: caller.api.workdirs.worktrees.path_of(&worktree).display().to_string(),
            id: worktree.name,
            repository: worktree.repository.display().to_string(),
            branch: worktree.branch,
            session_id: worktree.session,
            created_at: worktree.created_at,
            kept_because: worktree.kept,
        }
    }
}

/// List worktrees, oldest first
#[utoipa::path(
    get, path = "/v1/worktrees", tag = "worktrees", params(ListQuery, Paging),
    responses((status = 200, body = Page<WorktreeBody>)),
)]
pub async fn list(
    caller: Caller,
    Query(query): Query<ListQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<WorktreeBody>>> {
    let worktrees = caller.api.workdirs.worktrees.list(caller.chosen_key(query.key.as_deref())?).await?;
    let bodies = worktrees.into_iter().map(|it| WorktreeBody::new(&caller, it));
    Ok(Json(paging.page(bodies, |it| it.id.clone())?))
}

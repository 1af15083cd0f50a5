//! `/v1/profiles`: the agent profiles that `sandbox/<id>` names.

use std::io::ErrorKind;
use std::sync::Arc;

use axum::Json;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::State;
use super::error::{ApiError, Result};
use super::extract::{Id, Query};
use super::health::iso_time;
use super::list::{Page, Paging};
use crate::turn::profile::masked;
use crate::turn::{Failure, FailureKind};
use crate::upstream::sandbox::{Profile, Profiles};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfileSummary {
    id: String,
    name: Value,
    description: Value,
    tags: Value,
    loaded_at: String,
}

#[derive(Serialize, ToSchema)]
pub struct WholeProfile {
    id: String,
    #[schema(value_type = Object)]
    profile: Map<String, Value>,
}

/// List the sandbox's profiles
#[utoipa::path(get, path = "/v1/profiles", params(Paging), responses((status = 200, body = Page<ProfileSummary>)))]
pub async fn list(api: State, Query(paging): Query<Paging>) -> Result<Json<Page<ProfileSummary>>> {
    let summarise = |Profile { id, document, loaded_at }| {
        let mut document = masked(&document);
        let [name, description, tags] =
            ["name", "description", "tags"].map(|key| document.remove(key).unwrap_or_default());
        ProfileSummary { id, name, description, tags, loaded_at: iso_time(loaded_at) }
    };
    let profiles = api.upstreams.profiles.list().await.into_iter().map(summarise);
    paging.page(profiles, |profile| profile.id.clone()).map(Json)
}

/// Show a profile
#[utoipa::path(
    get, path = "/v1/profiles/{id}", params(("id" = String, Path)),
    responses((status = 200, body = WholeProfile), (status = 404)),
)]
pub async fn show(api: State, Id(id): Id) -> Result<Json<WholeProfile>> {
    let upstreams = Arc::clone(&api.upstreams);
    let profile = tokio::task::spawn_blocking(move || find(&upstreams.profiles, &id)).await??;
    Ok(Json(WholeProfile { id: profile.id, profile: masked(&profile.document) }))
}

/// Blocks.
pub fn find(profiles: &Profiles, id: &str) -> Result<Profile> {
    profiles.get(id).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidFilename => ApiError::not_found(format!(
            "there is no profile {id:?}; /v1/profiles lists those in profiles_dir"
        )),
        _ => {
            Failure::new(FailureKind::Internal, format!("cannot read the profile {id}.json: {error}")).into()
        }
    })
}

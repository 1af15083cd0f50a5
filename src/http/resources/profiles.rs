//! `/v1/profiles`: the agent profiles that the model id `sandbox/<id>` names.

use axum::Json;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract::{Id, Query};
use crate::http::json::iso_time;
use crate::http::list::{Page, Paging};
use crate::http::request::find_profile;
use crate::model::now;
use crate::model::profile::masked;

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
#[utoipa::path(get, path = "/v1/profiles", tag = "profiles", params(Paging), responses((status = 200, body = Page<ProfileSummary>)))]
pub async fn list(
    Caller { api, .. }: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ProfileSummary>>> {
    let summarise = |(id, document)| {
        let mut document = masked(&document);
        let [name, description, tags] =
            ["name", "description", "tags"].map(|key| document.remove(key).unwrap_or_default());
        ProfileSummary { id, name, description, tags, loaded_at: iso_time(now()) }
    };
    let profiles = api.upstreams.profiles.list().await.into_iter().map(summarise);
    paging.page(profiles, |profile| profile.id.clone()).map(Json)
}

/// Show a profile
#[utoipa::path(
    get, path = "/v1/profiles/{id}", tag = "profiles", params(("id" = String, Path)),
    responses((status = 200, body = WholeProfile), (status = 404)),
)]
pub async fn show(Caller { api, .. }: Caller, Id(id): Id) -> Result<Json<WholeProfile>> {
    let read = move || {
        let profile = masked(&find_profile(&api.upstreams.profiles, &id)?);
        Ok(Json(WholeProfile { id, profile }))
    };
    tokio::task::spawn_blocking(read).await?
}

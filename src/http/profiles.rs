//! `/v1/profiles`: the agent profiles that `sandbox/<id>` names.

use std::io::ErrorKind;
use std::sync::Arc;

use axum::Json;
use serde_json::{Value, json};

use super::State;
use super::error::{ApiError, Result};
use super::extract::Id;
use super::health::iso_time;
use super::sessions::without_secrets;
use crate::turn::{Failure, FailureKind};
use crate::upstream::sandbox::{Profile, Profiles};

pub async fn list(api: State) -> Json<Value> {
    let describe = |Profile { id, document, loaded_at }| {
        let [name, description, tags] = ["name", "description", "tags"].map(|key| document.get(key));
        json!({ "id": id, "name": name, "description": description, "tags": tags, "loadedAt": iso_time(loaded_at) })
    };
    Json(
        json!({ "object": "list", "data": Vec::from_iter(api.upstreams.profiles.list().await.into_iter().map(describe)) }),
    )
}

pub async fn show(api: State, Id(id): Id) -> Result<Json<Value>> {
    let upstreams = Arc::clone(&api.upstreams);
    let profile = tokio::task::spawn_blocking(move || find(&upstreams.profiles, &id)).await??;
    Ok(Json(json!({ "id": profile.id, "profile": without_secrets(profile.document) })))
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

//! The ids by which a caller names runs.
//!
//! Two keys may use the same run id, so the owner names a key's run `<id>@<key>`. No run id has an `@` of its own.

use std::sync::Arc;

use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::model::KeyId;
use crate::runs::Run;
use crate::store::{RunId, RunInfo};

pub fn shown(caller: &Caller, run: &RunInfo) -> String {
    of_key(caller, &run.id, run.api_key, &run.key_name)
}

pub fn of_key(Caller { principal, api, .. }: &Caller, id: &str, api_key: KeyId, key_name: &str) -> String {
    match api_key == principal.key_id() {
        true => id.to_owned(),
        false => format!("{id}@{}", api.keys.label(api_key, key_name)),
    }
}

pub fn parse(Caller { principal, api, .. }: &Caller, id: &str) -> RunId {
    let of_a_key = id.split_once('@').filter(|_| principal.key().is_none());
    let of_a_key = of_a_key.and_then(|(id, label)| Some(RunId::new(api.keys.by_label(label)?, id)));
    of_a_key.unwrap_or_else(|| RunId::new(principal.key_id(), id))
}

/// The run, or a 404.
pub async fn require(caller: &Caller, id: &str) -> Result<Arc<Run>> {
    find(caller, id).await?.ok_or_else(|| ApiError::not_found("run not found"))
}

pub async fn find(caller: &Caller, id: &str) -> Result<Option<Arc<Run>>> {
    Ok(find_even_if_deleted(caller, id).await?.filter(|run| !run.snapshot().state.is_deleted))
}

async fn find_even_if_deleted(caller: &Caller, id: &str) -> Result<Option<Arc<Run>>> {
    let (runs, asked) = (&caller.api.runs, parse(caller, id));
    let found = runs.find(&asked).await?;
    // For the owner a UUID is enough. Any other id could be one that a key chose in order to pass as the owner's run.
    if found.is_none()
        && asked.api_key == KeyId::OWNER
        && uuid::Uuid::try_parse(id).is_ok()
        && let Some(api_key) = runs.key_of_run(id).await?
    {
        return Ok(runs.find(&RunId::new(api_key, id)).await?);
    }
    Ok(found)
}

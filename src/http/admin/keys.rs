//! `/v1/keys`: makes, lists and revokes API keys.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{self, Id, JsonBytes, Query};
use crate::http::list::{Page, Paging};
use crate::keys::{ApiKey, KeyError, KeyState};
use crate::model::KeyLimits;

/// Times are milliseconds since the Unix epoch.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Key)]
pub struct KeyBody {
    /// Unlike the name, it is never used again.
    id: i64,
    name: String,
    /// Only in the reply that makes the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    state: KeyState,
    from_settings: bool,
    limits: KeyLimits,
    /// The day is UTC's.
    requests_today: u64,
    tokens_today: u64,
    turns_under_way: u32,
    created_at: i64,
    last_used_at: Option<i64>,
    revoked_at: Option<i64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewKey {
    #[schema(example = "open-webui")]
    name: String,
    #[serde(default)]
    limits: KeyLimits,
}

impl KeyBody {
    pub fn new(key: &ApiKey, secret: Option<String>) -> Self {
        let counts = key.counts();
        Self {
            id: key.id.0,
            name: key.name.clone(),
            key: secret,
            state: key.state(),
            from_settings: key.is_configured,
            limits: key.limits.clone(),
            requests_today: counts.requests,
            tokens_today: counts.tokens,
            turns_under_way: counts.turns,
            created_at: key.created_at,
            last_used_at: counts.last_used_at,
            revoked_at: key.revoked_at(),
        }
    }
}

/// List the keys, oldest first
#[utoipa::path(get, path = "/v1/keys", tag = "keys", params(Paging), responses((status = 200, body = Page<KeyBody>)))]
pub async fn list(Caller { api, .. }: Caller, Query(paging): Query<Paging>) -> Result<Json<Page<KeyBody>>> {
    paging.page(api.keys.list().iter().map(|key| KeyBody::new(key, None)), |key| key.id.to_string()).map(Json)
}

/// Make a key, which only this reply shows
#[utoipa::path(
    post, path = "/v1/keys", tag = "keys",
    request_body = NewKey,
    responses((status = 200, body = KeyBody), (status = 409, description = "An active key has that name")),
)]
pub async fn create(caller: Caller, body: JsonBytes) -> Result<Response> {
    let NewKey { name, limits } = body.parse_with(extract::body).await?;
    let (key, secret) = caller.api.keys.create(name, limits).await?;
    tracing::info!(caller = %caller.principal, key = key.name, "key created: {}", key.name);
    Ok(([(CACHE_CONTROL, "no-store")], Json(KeyBody::new(&key, Some(secret)))).into_response())
}

/// Revoke a key, and end its requests and turns
#[utoipa::path(
    delete, path = "/v1/keys/{id}", tag = "keys", params(("id" = String, Path, description = "The key's name")),
    responses((status = 200, body = KeyBody), (status = 404)),
)]
pub async fn revoke(Caller { principal, api, .. }: Caller, Id(name): Id) -> Result<Json<KeyBody>> {
    let key = api.keys.revoke(&name).await?;
    tracing::info!(caller = %principal, key = key.name, "key revoked: {}", key.name);
    Ok(Json(KeyBody::new(&key, None)))
}

impl From<KeyError> for ApiError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Store(error) => error.into(),
            KeyError::Unknown => Self::not_found(error.to_string()),
            KeyError::NameTaken(_) => Self::invalid(error.to_string()).with_status(StatusCode::CONFLICT),
            _ => Self::invalid(error.to_string()),
        }
    }
}

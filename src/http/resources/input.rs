//! `POST /v1/runs/{id}/input`: gives more text to a running turn, or else makes it the session's next turn.

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{run_ids, start};
use crate::http::api::Caller;
use crate::http::auth::Principal;
use crate::http::error::{ApiError, Result, require};
use crate::http::extract::{self, Id, JsonBytes};
use crate::http::request::is_plain_id;
use crate::model::{Input, new_key};
use crate::runs::{Run, RunSnapshot};
use crate::store::{Conversation, RunId};

/// With its escapes, an input fits one line of a stream.
const MAX_TEXT_BYTES: usize = 32 * 1024;
const MAX_ID_CHARS: usize = 128;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NewInput)]
pub struct InputBody {
    pub text: String,
    /// Makes a repeat of this request take effect once.
    pub id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = InputReceipt)]
pub struct Receipt {
    id: String,
    delivery: Delivery,
    /// The run that has the text.
    run_id: String,
}

#[derive(PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Delivery {
    Steered,
    NextTurn,
}

/// Give a run more text
#[utoipa::path(
    post, path = "/v1/runs/{id}/input", tag = "runs", params(("id" = String, Path)), request_body = InputBody,
    responses(
        (status = 200, body = Receipt, description = "The running turn has taken it"),
        (status = 202, body = Receipt, description = "It is the session's next turn"),
        (status = 404),
        (status = 409, description = "The turn cannot take it, and the run has no named session"),
        (status = 410), (status = 429), (status = 503),
    ),
)]
pub async fn add(caller: Caller, Id(id): Id, body: JsonBytes) -> Result<(StatusCode, Json<Receipt>)> {
    let run = run_ids::require(&caller, &id).await?;
    let receipt = deliver(&caller, &run, body.parse_with(extract::body).await?).await?;
    Ok((
        if receipt.delivery == Delivery::Steered { StatusCode::OK } else { StatusCode::ACCEPTED },
        Json(receipt),
    ))
}

pub async fn deliver(caller: &Caller, run: &Run, InputBody { text, id }: InputBody) -> Result<Receipt> {
    require(!text.trim().is_empty(), "text", "is empty")?;
    let too_long = format!("is longer than the limit of {MAX_TEXT_BYTES} bytes; send it as a new turn");
    require(text.len() <= MAX_TEXT_BYTES, "text", too_long)?;
    let id = id.filter(|id| !id.is_empty()).unwrap_or_else(new_key);
    let problem =
        format!("must be up to {MAX_ID_CHARS} of A-Z a-z 0-9 . _ : - and begin with a letter or digit");
    require(id.len() <= MAX_ID_CHARS && is_plain_id(&id), "id", problem)?;

    let (runs, info) = (&caller.api.runs, run.info());
    // The next turn's id follows from the input's, so that a repeat finds that turn.
    let next_id = hex::encode(&Sha256::digest(format!("{} {id}", info.key))[..16]);
    let next = match runs.find(&RunId::new(info.api_key, &next_id)).await? {
        Some(next) => next,
        None if runs.steer(run, Input { id: id.clone(), text: text.clone() }).await? => {
            return Ok(Receipt { id, delivery: Delivery::Steered, run_id: run_ids::shown(caller, &info) });
        }
        None => {
            let session = &session_of(caller, run).await?;
            let model = info.route.as_ref().map_or(&info.model, |route| &route.alias);
            let fields = [("model", model), ("prompt", &text), ("session_id", session), ("run_id", &next_id)];
            let fields = Map::from_iter(fields.map(|(name, value)| (name.into(), json!(value))));
            // The turn belongs to whoever the session does, also when the owner sends it.
            let principal =
                caller.api.keys.by_id(info.api_key)?.map_or(caller.principal.clone(), Principal::Key);
            let as_holder =
                Caller { principal, api: caller.api.clone(), connection: caller.connection.clone() };
            start::submit(&as_holder, &HeaderMap::new(), fields).await?
        }
    };
    Ok(Receipt { id, delivery: Delivery::NextTurn, run_id: run_ids::shown(caller, &next.info()) })
}

/// The name of the run's session. A turn in one that is gone would have neither its history nor its limits.
async fn session_of(Caller { api, .. }: &Caller, run: &Run) -> Result<String> {
    let RunSnapshot { info, state, .. } = run.snapshot();
    // A session has no row until its first turn starts.
    let is_queued = state.end.is_none() && state.cwd.is_none();
    if let Some(Conversation { api_key, name, harness }) = info.named_conversation()
        && (is_queued || api.sessions.find(api_key, name.clone(), Some(harness)).await?.is_some())
    {
        return Ok(name);
    }
    let why = "the turn cannot take more text, and the run has no named session for a next turn";
    Err(ApiError::new(StatusCode::CONFLICT, "no_session", why))
}

//! The routes by which a person takes a session over from the bridge, or hands one to it.

use std::path::PathBuf;

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::harness::canonical_name;
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result, require};
use crate::http::extract::{self, Id, JsonBytes};
use crate::http::request::is_name;
use crate::http::route::{Route, route};
use crate::model::KeyId;
use crate::runs::session_hold::NewHold;
use crate::sessions::by_hand::{Adopted, Adoption, ByHandError};

pub const ROUTES: &[Route] = &[route!(self::hold), route!(self::release), route!(self::adopt)];

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct HoldRequest {
    session_id: String,
    /// Without it, the harness on which that name was used last.
    harness: Option<String>,
    /// The name of the key whose session is meant. Without it, the owner's.
    key: Option<String>,
    /// Confirms what a refusal with the code `needs_trust` has described.
    #[serde(default)]
    trust: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Hold)]
pub struct HoldBody {
    id: String,
    session_id: String,
    harness: String,
    /// On the daemon's machine. Its file `launch` has the CLI's command and environment, for the daemon's account alone.
    dir: String,
    /// Whether the session's turns have had a jail, which the CLI by hand does not.
    was_jailed: bool,
    /// Whether the session's stored messages will have what is said by hand.
    keeps_messages: bool,
}

/// Hold a session, so that a person can open it in its CLI
///
/// Its turns queue until the hold ends: when the last lock on its file `launch` has gone, or after 30 s if no process has
/// locked and emptied that file. `cli-bridge sessions open` does all of this.
#[utoipa::path(
    post, path = "/v1/holds", tag = "sessions", request_body = HoldRequest,
    responses(
        (status = 200, body = HoldBody),
        (status = 404, description = "There is no such session"),
        (status = 409, description = "`session_busy` or `needs_trust`"),
    ),
)]
pub async fn hold(caller: Caller, body: JsonBytes) -> Result<Json<HoldBody>> {
    let HoldRequest { session_id, harness, key, trust } = body.parse_with(extract::body).await?;
    check_name(&session_id)?;
    let api_key = caller.chosen_key(key.as_deref())?.unwrap_or(KeyId::OWNER);
    let session =
        caller.api.sessions.named(api_key, session_id, harness.as_deref().map(canonical_name)).await?;
    let NewHold { hold, dir, was_jailed, keeps_messages } =
        caller.api.runs.holds.open(session, trust).await?;
    let (session_id, harness, dir) =
        (hold.conversation.name, hold.conversation.harness, dir.display().to_string());
    Ok(Json(HoldBody { id: hold.id, session_id, harness, dir, was_jailed, keeps_messages }))
}

#[derive(Serialize, ToSchema)]
pub struct HoldDeletion {
    deleted: usize,
}

/// End a hold whose CLI has exited, and wait until its session has what was said
#[utoipa::path(
    delete, path = "/v1/holds/{id}", tag = "sessions", params(("id" = String, Path)),
    responses(
        (status = 200, body = HoldDeletion, description = "`deleted` is 0 if the hold had ended"),
        (status = 409, description = "`session_busy`: the CLI still runs"),
    ),
)]
pub async fn release(Caller { api, .. }: Caller, Id(id): Id) -> Result<Json<HoldDeletion>> {
    Ok(Json(HoldDeletion { deleted: api.runs.holds.end(&id).await?.into() }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AdoptionRequest {
    /// The name to give it.
    session_id: String,
    /// Without it, every harness is searched.
    harness: Option<String>,
    /// The CLI's own id for the session. Without it, the latest session that began in `cwd` is meant.
    internal_id: Option<String>,
    /// Where the session goes on. Without it, where it began.
    cwd: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Adoption)]
pub struct AdoptionBody {
    session_id: String,
    harness: String,
    internal_id: Option<String>,
    cwd: Option<String>,
    turns: u64,
    /// The start of the latest prompt, by which to recognise the session.
    last_prompt: Option<String>,
}

/// Take over a session that was begun by hand in a CLI
#[utoipa::path(
    post, path = "/v1/adoptions", tag = "sessions", request_body = AdoptionRequest,
    responses(
        (status = 200, body = AdoptionBody),
        (status = 404, description = "No CLI has such a session"),
        (status = 409, description = "`session_exists`: the name is taken, or the bridge has that session already"),
    ),
)]
pub async fn adopt(Caller { api, .. }: Caller, body: JsonBytes) -> Result<Json<AdoptionBody>> {
    const PROMPT_CHARS: usize = 200;
    let AdoptionRequest { session_id, harness, internal_id, cwd } = body.parse_with(extract::body).await?;
    check_name(&session_id)?;
    require(internal_id.is_some() || cwd.is_some(), "cwd", "is needed when there is no internal_id")?;
    require(internal_id.as_deref().is_none_or(is_name), "internal_id", "is not a CLI's")?;
    require(cwd.as_ref().is_none_or(|cwd| cwd.starts_with('/')), "cwd", "must be an absolute path")?;
    let unknown = || ApiError::invalid_param("harness", "no harness of that name is served");
    let harness = harness.map(|name| api.catalog.get(&name).cloned().ok_or_else(unknown)).transpose()?;
    let adoption =
        Adoption { name: session_id, harness, cli_session: internal_id, cwd: cwd.map(PathBuf::from) };
    let Adopted { session, last_prompt } = api.sessions.adopt(adoption).await?;
    Ok(Json(AdoptionBody {
        session_id: session.conversation.name,
        harness: session.conversation.harness,
        internal_id: session.cli_session,
        cwd: session.options.cwd,
        turns: session.turns,
        last_prompt: last_prompt.map(|prompt| format!("{prompt:.PROMPT_CHARS$}")),
    }))
}

fn check_name(name: &str) -> Result<()> {
    require(!name.is_empty() && is_name(name), "session_id", "is empty, too long, or has a control character")
}

impl From<ByHandError> for ApiError {
    fn from(error: ByHandError) -> Self {
        match error {
            ByHandError::NotFound(why) => Self::not_found(why),
            ByHandError::Unsupported(why) => Self::invalid(why),
            ByHandError::Busy(why) => Self::new(StatusCode::CONFLICT, "session_busy", why),
            ByHandError::NeedsTrust(why) => Self::new(StatusCode::CONFLICT, "needs_trust", why),
            ByHandError::Taken(why) => Self::new(StatusCode::CONFLICT, "session_exists", why),
            ByHandError::Failure(failure) => failure.into(),
            ByHandError::Io(error) => error.into(),
        }
    }
}

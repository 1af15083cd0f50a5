//! `/v1/interactions`: lists what runs have asked of a person, and takes the responses.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::run_ids;
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result, require};
use crate::http::extract::{self, JsonBytes, Query};
use crate::http::interaction::{AskBody, InteractionStatus};
use crate::http::list::{Page, page_size};
use crate::keys::not_allowed;
use crate::model::api_key::OWNER_NAME;
use crate::model::clock::to_system_time;
use crate::model::{Answers, Ask, Permissions, Question, Response};
use crate::store::{InteractionFilter, StoredInteraction};

/// For a denial's message, and for all answers together.
const MAX_TEXT_BYTES: usize = 32 * 1024;

/// Times are milliseconds since the Unix epoch.
#[derive(Serialize, ToSchema)]
#[schema(as = Interaction)]
pub struct InteractionBody {
    id: String,
    run_id: String,
    session_id: Option<String>,
    harness: String,
    /// The name of the run's key, or `owner`.
    key: String,
    status: InteractionStatus,
    #[serde(flatten)]
    ask: AskBody,
    /// What came with a denial.
    message: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, Vec<String>>>)]
    answers: Option<Answers>,
    created_at: i64,
    expires_at: Option<i64>,
    responded_at: Option<i64>,
}

impl InteractionBody {
    pub fn new(caller: &Caller, stored: StoredInteraction) -> Self {
        let (status, key) = (stored.response.as_ref().into(), stored.key_name.unwrap_or(OWNER_NAME.into()));
        let (message, answers) = match stored.response {
            Some(Response::Deny { message }) => (message, None),
            Some(Response::Answers(answers)) => (None, Some(answers)),
            _ => (None, None),
        };
        Self {
            id: stored.interaction.id,
            run_id: run_ids::of_key(caller, &stored.run_id, stored.api_key, &key),
            session_id: stored.session_name,
            harness: stored.harness,
            key,
            status,
            ask: stored.interaction.ask.into(),
            message,
            answers,
            created_at: stored.created_at,
            expires_at: stored.expires_at.map(to_system_time),
            responded_at: stored.responded_at,
        }
    }
}

#[derive(Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Listed {
    #[default]
    Pending,
    All,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    #[serde(default)]
    #[param(inline)]
    status: Listed,
    run_id: Option<String>,
    id_prefix: Option<String>,
    /// For the owner: only those of the key with this name, or of `owner`.
    key: Option<String>,
    /// The last page's `last_id`. It marks a place in the order.
    after: Option<i64>,
    limit: Option<i64>,
}

/// List the approvals and questions that wait, oldest first
#[utoipa::path(
    get, path = "/v1/interactions", tag = "interactions", params(ListQuery),
    responses((status = 200, body = Page<InteractionBody>), (status = 404)),
)]
pub async fn list(caller: Caller, Query(query): Query<ListQuery>) -> Result<Json<Page<InteractionBody>>> {
    let run = match &query.run_id {
        Some(id) => Some(run_ids::require(&caller, id).await?.num),
        None => None,
    };
    let size = page_size(query.limit);
    let filter = InteractionFilter {
        api_key: caller.chosen_key(query.key.as_deref())?,
        run,
        id_prefix: query.id_prefix,
        only_pending: query.status == Listed::Pending,
        after: query.after.unwrap_or(0),
        limit: size + 1,
    };
    let found = caller.api.runs.interactions(filter).await?;
    Ok(Json(Page::new(
        found.into_iter().map(|it| (it.num.to_string(), InteractionBody::new(&caller, it))),
        size,
    )))
}

/// Either a `decision`, or `answers`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = InteractionResponse)]
struct ResponseBody {
    decision: Option<Decision>,
    /// With `deny`: tells the agent why, or what to do instead.
    message: Option<String>,
    /// By the id or the text of each question.
    answers: Option<BTreeMap<String, Answer>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Allow,
    AllowForSession,
    Deny,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "a string, or a list of strings")]
enum Answer {
    One(String),
    Several(Vec<String>),
}

/// Allow or deny a tool, or answer questions
#[utoipa::path(
    post, path = "/v1/runs/{id}/interactions/{interaction_id}/respond", tag = "interactions",
    params(("id" = String, Path), ("interaction_id" = String, Path)), request_body = ResponseBody,
    responses(
        (status = 200, body = InteractionBody, description = "Also if it had this same response already"),
        (status = 404),
        (status = 409, description = "It has another response, has expired, or was withdrawn"),
    ),
)]
pub async fn respond(
    caller: Caller,
    ids: Result<Path<(String, String)>, PathRejection>,
    body: JsonBytes,
) -> Result<Json<InteractionBody>> {
    let Path((run_id, id)) = ids.map_err(|error| ApiError::invalid(error.body_text()))?;
    caller.refuse_agents().await?;
    let (runs, run) = (&caller.api.runs, run_ids::require(&caller, &run_id).await?);
    let unknown = || ApiError::not_found("the run has no interaction with this id");
    let asked = runs.interaction(&run, &id).await?.ok_or_else(unknown)?;
    let response =
        body.parse_with(extract::body::<ResponseBody>).await?.into_response(&asked.interaction.ask)?;
    // Otherwise such a key could approve its way to all that a key with full permissions can do.
    if matches!(response, Response::Allow | Response::AllowForSession)
        && caller.principal.key().is_some_and(|key| key.limits.permission_limit() < Permissions::Full)
    {
        return Err(
            not_allowed("this key's permissions are limited, so only the owner can allow a tool").into()
        );
    }
    let stored = runs.respond(&run, &id, response.clone()).await?.ok_or_else(unknown)?;
    if stored.response.as_ref() != Some(&response) {
        let status = InteractionStatus::from(stored.response.as_ref()).into_str();
        let message =
            format!("this response has no effect, since the interaction's status is already `{status}`");
        return Err(ApiError::new(StatusCode::CONFLICT, "interaction_closed", message).with("status", status));
    }
    Ok(Json(InteractionBody::new(&caller, stored)))
}

impl ResponseBody {
    fn into_response(self, ask: &Ask) -> Result<Response> {
        let message = self.message.filter(|message| !message.trim().is_empty());
        let too_long = format_args!("is longer than the limit of {MAX_TEXT_BYTES} bytes");
        require(message.as_ref().is_none_or(|it| it.len() <= MAX_TEXT_BYTES), "message", too_long)?;
        let response = match (self.decision, self.answers, ask) {
            (Some(_), Some(_), _) => return Err(ApiError::invalid("send either `decision` or `answers`")),
            (Some(Decision::Deny), ..) => return Ok(Response::Deny { message }),
            (Some(Decision::Allow), _, Ask::Approval { .. }) => Response::Allow,
            (Some(Decision::AllowForSession), _, Ask::Approval { .. }) => Response::AllowForSession,
            (None, Some(answers), Ask::Questions(questions)) => {
                Response::Answers(match_answers(answers, questions)?)
            }
            (.., Ask::Approval { .. }) => {
                return Err(ApiError::invalid_param(
                    "decision",
                    "an approval needs allow, allow_for_session or deny",
                ));
            }
            (.., Ask::Questions(_)) => {
                return Err(ApiError::invalid_param(
                    "answers",
                    "a question needs these, or the decision deny",
                ));
            }
        };
        require(
            message.is_none(),
            "message",
            "goes only with `deny`; to tell the agent more, send the run an input",
        )?;
        Ok(response)
    }
}

/// Every question needs an answer, and every answer a question.
fn match_answers(mut given: BTreeMap<String, Answer>, questions: &[Question]) -> Result<Answers> {
    let mut answers = Answers::new();
    for Question { id, question, multiple, .. } in questions {
        let mut texts = match given.remove(id).or_else(|| given.remove(question)) {
            Some(Answer::One(text)) => vec![text],
            Some(Answer::Several(texts)) => texts,
            None => Vec::new(),
        };
        texts.retain(|text| !text.trim().is_empty());
        require(!texts.is_empty(), "answers", format_args!("the question with the id {id:?} has no answer"))?;
        require(
            *multiple || texts.len() == 1,
            "answers",
            format_args!("the question {id:?} takes one answer"),
        )?;
        answers.insert(id.clone(), texts);
    }
    if let Some(stray) = given.keys().next() {
        return Err(ApiError::invalid_param("answers", format!("there is no question `{stray:.100}`")));
    }
    let bytes = answers.values().flatten().map(String::len).sum::<usize>();
    require(
        bytes <= MAX_TEXT_BYTES,
        "answers",
        format_args!("are longer than the limit of {MAX_TEXT_BYTES} bytes"),
    )?;
    Ok(answers)
}

//! `/v1/terminals`: lists and kills the running terminals. Listing does not count as use, so it keeps none alive.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{Id, Query};
use crate::http::list::{Page, Paging};
use crate::os::blocking;
use crate::terminal::service::OpenQuestion;
use crate::terminal::{self, Choice};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// With `false`, tmux is not asked for the screens, so a tmux that is stuck cannot delay the reply.
    screens: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Terminal {
    /// What `cli-bridge attach` takes.
    name: String,
    /// Only a socket client's terminal has one.
    state: Option<terminal::State>,
    /// Set while the terminal waits at a dialog.
    question: Option<TerminalQuestion>,
    /// Plain text. There is none if tmux did not give it.
    screen: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct TerminalQuestion {
    /// The `question_id` of the terminal protocol.
    id: String,
    text: String,
    /// Empty for a panel or a text field.
    options: Vec<TerminalOption>,
}

#[derive(Serialize, ToSchema)]
pub struct TerminalOption {
    digit: u32,
    label: String,
}

impl From<OpenQuestion> for TerminalQuestion {
    fn from(OpenQuestion { id, question, .. }: OpenQuestion) -> Self {
        let option = |Choice { digit, label, .. }| TerminalOption { digit, label };
        Self { id, text: question.text, options: question.options.into_iter().map(option).collect() }
    }
}

/// List the running terminals, each with its screen and any question that it waits at
#[utoipa::path(
    get, path = "/v1/terminals", tag = "terminals", params(Paging, ListQuery),
    responses((status = 200, body = Page<Terminal>)),
)]
pub async fn list(
    Caller { api, .. }: Caller,
    Query(paging): Query<Paging>,
    Query(query): Query<ListQuery>,
) -> Result<Json<Page<Terminal>>> {
    let (mut listed, mut questions) = (api.terminals.list(), api.terminals.open_questions());
    let running = blocking(move || Ok(api.admin.terminals(query.screens != Some(false)))).await?;
    // A socket client's terminal comes before an HTTP session's of the same name, and takes the listing.
    let describe = |(name, screen): (String, _)| {
        let state = listed.extract_if(.., |it| it.key == name && it.is_alive()).next().map(|it| it.state);
        Terminal { state, question: questions.remove(&name).map(Into::into), name, screen }
    };
    paging.page(running.into_iter().map(describe), |terminal| terminal.name.clone()).map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct KillQuery {
    /// With `true`, the next `create` of this name resumes the conversation.
    store_resume: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct TerminalDeletion {
    deleted: usize,
}

/// Kill a terminal's CLI, and all that it started
///
/// Its unfinished sends end in an error. The terminal of a `claude-tui` session is closed, and the session is kept.
#[utoipa::path(
    delete, path = "/v1/terminals/{*id}", tag = "terminals",
    params(("id" = String, Path, description = "The terminal's name"), KillQuery),
    responses(
        (status = 200, body = TerminalDeletion, description = "`deleted` is 0 if there was no such terminal"),
        (status = 404, description = "The name is empty"),
    ),
)]
pub async fn kill(
    Caller { api, .. }: Caller,
    Id(name): Id,
    Query(query): Query<KillQuery>,
) -> Result<Json<TerminalDeletion>> {
    // The name means what it means in the list, where a socket client's terminal is only while it runs.
    let is_running = api.terminals.list().iter().any(|it| it.key == name && it.is_alive());
    let (for_pane, pane_name) = (api.clone(), name.clone());
    let is_deleted = !is_running && blocking(move || for_pane.admin.close_terminal(&pane_name)).await?
        || api.terminals.kill(&name, query.store_resume == Some(true)).await.map_err(ApiError::internal)?;
    Ok(Json(TerminalDeletion { deleted: is_deleted.into() }))
}

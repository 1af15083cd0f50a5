//! `/v1/terminals`: shows the screens of the running terminals. That does not count as use, so it keeps none alive.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract::Query;
use crate::http::list::{Page, Paging};
use crate::os::blocking;
use crate::terminal;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Terminal {
    /// What `cli-bridge attach` takes.
    name: String,
    /// Only a socket client's terminal has one.
    state: Option<terminal::State>,
    /// Plain text. There is none if tmux did not give it.
    screen: Option<String>,
}

/// List the running terminals, each with its screen
#[utoipa::path(get, path = "/v1/terminals", tag = "terminals", params(Paging), responses((status = 200, body = Page<Terminal>)))]
pub async fn list(Caller { api, .. }: Caller, Query(paging): Query<Paging>) -> Result<Json<Page<Terminal>>> {
    let listed = api.terminals.list();
    let screens = blocking(move || Ok(api.admin.terminal_screens())).await?;
    let describe = |(name, screen)| {
        let state = listed.iter().find(|listing| listing.key == name).map(|listing| listing.state);
        Terminal { name, state, screen }
    };
    paging.page(screens.into_iter().map(describe), |terminal| terminal.name.clone()).map(Json)
}

//! `/v1/terminals`: a look at the screens. Looking does not count as use, so it keeps no terminal alive.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::State;
use super::error::Result;
use super::extract::Query;
use super::list::{Page, Paging};
use crate::pane::Address;
use crate::process::blocking;
use crate::turn::terminal;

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
#[utoipa::path(get, path = "/v1/terminals", params(Paging), responses((status = 200, body = Page<Terminal>)))]
pub async fn list(api: State, Query(paging): Query<Paging>) -> Result<Json<Page<Terminal>>> {
    let look = move || {
        let (listed, mut addresses) = (api.terminals.list(), Address::all_in(&api.state_dir));
        addresses.sort_by(|one, other| one.name.cmp(&other.name));
        let describe = |address: Address| {
            let state =
                listed.iter().find(|listing| listing.key == address.name).map(|listing| listing.state);
            Terminal { state, screen: address.screen().ok(), name: address.name }
        };
        Ok(Vec::from_iter(addresses.into_iter().map(describe)))
    };
    paging.page(blocking(look).await?, |terminal| terminal.name.clone()).map(Json)
}

//! `serve --stdio`: the terminal protocol for one client, leaving nothing behind.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::state_dir::StateDir;
use super::{StopSignals, open_terminals, terminal_places};
use crate::config::Settings;
use crate::harness::Catalog;
use crate::socket;
use crate::store::Database;
use crate::terminal::Places;

pub async fn serve(mut settings: Settings) -> Result<()> {
    let mut stop = StopSignals::listen()?;
    let scratch = tempfile::Builder::new()
        .prefix("cli-bridge-")
        .tempdir()
        .context("cannot make a temporary directory")?;
    let state = StateDir::lock(scratch.path().join("state"))?;
    let store = Database::inspect(state.database())?.open()?;
    settings.terminal.tmux_socket = None;
    let catalog = Arc::new(Catalog::new(settings.harnesses)?);
    let places = Places { is_temporary: true, ..terminal_places(&state)? };
    let terminals = open_terminals(places, store, settings.terminal, settings.cli_env, catalog).await?;
    let server = socket::Server::new(Arc::clone(&terminals), settings.http.stalled_client.get());
    tokio::select! {
        () = server.serve_stdio() => {}
        () = stop.received() => {}
    }
    // Its tmux leaves with its last window.
    terminals.kill_all().await;
    server.close().await;
    Ok(())
}

//! `serve --stdio`: the terminal protocol for one client, leaving nothing behind.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::state_dir::StateDir;
use super::{StopSignals, open_terminals};
use crate::config::Settings;
use crate::harness::Catalog;
use crate::socket;
use crate::store::Database;

pub async fn serve(mut settings: Settings) -> Result<()> {
    let mut stop = StopSignals::listen()?;
    let scratch = tempfile::Builder::new()
        .prefix("cli-bridge-")
        .tempdir()
        .context("cannot make a temporary directory")?;
    let state = StateDir::lock(scratch.path().join("state"))?;
    let store = Database::inspect(state.database())?.open()?;
    settings.terminal.tmux_socket = None;
    let catalog = Arc::new(Catalog::new(settings.harnesses));
    let terminals = open_terminals(&state, store, settings.terminal, settings.cli_env, catalog, true).await?;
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

//! `serve --stdio`: serves the terminal protocol to one client, from a temporary state directory.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::signals;
use super::state_dir::StateDir;
use crate::config::Settings;
use crate::harness::Catalog;
use crate::store::Database;
use crate::terminal::service::{TerminalPaths, Terminals};
use crate::terminal::socket;

pub async fn serve(mut settings: Settings) -> Result<()> {
    let stop = signals::listen()?;
    let scratch =
        tempfile::TempDir::with_prefix("cli-bridge-").context("cannot make a temporary directory")?;
    let state = StateDir::lock(scratch.path().join("state"))?;
    let store = Database::inspect(state.database())?.open()?;
    settings.terminal.tmux_socket = None;
    let catalog = Arc::new(Catalog::new(settings.harnesses)?);
    let paths = TerminalPaths { is_temporary: true, ..state.terminal_paths()? };
    let terminals = Terminals::recover(store, paths, settings.terminal, settings.cli_env, catalog).await?;
    let server = socket::Server::new(Arc::clone(&terminals), settings.http.stalled_client.get());
    tokio::select! {
        () = server.serve_stdio() => {}
        () = stop => {}
    }
    // The private tmux server exits with its last window.
    terminals.kill_all().await;
    server.close().await;
    Ok(())
}

//! Start-up and shutdown: the only place that wires the parts together.

mod banner;
mod state_dir;

use std::net::ToSocketAddrs;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{self, Settings};
use crate::executor::{Executor, Readiness};
use crate::harness::Catalog;
use crate::http::{self, Api, Guards};
use crate::runs::Runs;
use crate::sessions::Sessions;
use crate::store::Database;
use state_dir::StateDir;

/// Serves until SIGTERM or Ctrl-C.
pub fn run(settings: Settings) -> Result<()> {
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let served = runtime.block_on(serve(settings));
    // Nothing needs finishing: whatever was accepted is in the store, and its worker goes on.
    runtime.shutdown_background();
    served
}

async fn serve(settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    // Whatever can refuse to start comes before anything is written.
    let guards = Guards::new(&settings.http)?;
    let state = StateDir::lock(settings.state_dir)?;
    let database = Database::inspect(state.database())?;
    let listener = listen(&settings.http).await?;
    let address = listener.local_addr()?;

    let catalog = Arc::new(Catalog::new(settings.harnesses));
    let readiness = Arc::new(Readiness::new(&catalog, settings.health));
    let sessions = Arc::new(Sessions {
        store: database.open()?,
        executor: Arc::new(Executor::new(state.subdirectory("workers")?, settings.workers)),
        workspaces: state.subdirectory("workspaces")?,
        max_output_bytes: settings.runs.max_output_bytes.get(),
    });
    let runs = Arc::new(Runs::new(
        Arc::clone(&sessions),
        Arc::clone(&catalog),
        Arc::clone(&readiness),
        settings.runs,
        settings.admission,
    ));
    let recovered = runs.recover().await.context("cannot take up the unfinished runs")?;
    tokio::spawn(Arc::clone(&runs).keep_sweeping());

    banner::listening(address, state.path(), recovered);
    tokio::spawn(banner::harnesses(Arc::clone(&readiness), address, guards.has_bearer()));
    let stalled = settings.http.stalled_client.get();
    let api = Api { runs: Arc::clone(&runs), sessions, catalog, readiness, settings: settings.http };
    tokio::select! {
        () = http::serve(listener, http::router(api, guards), stalled) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    banner::stopping(runs.close());
    state.hold_until_exit();
    Ok(())
}

async fn listen(settings: &config::Http) -> Result<TcpListener> {
    let (host, port) = (settings.host.trim_matches(['[', ']']), settings.port);
    let addresses =
        (host, port).to_socket_addrs().with_context(|| format!("http.host: cannot resolve {host:?}"))?;
    let addresses = Vec::from_iter(addresses);
    ensure!(
        settings.bearer.is_some() || addresses.iter().all(|address| address.ip().is_loopback()),
        "{host} is not a loopback address, and whoever can call the bridge can run commands as you. Set \
         BRIDGE_BEARER (`openssl rand -hex 32` makes a good one), or listen on 127.0.0.1"
    );
    let bound = TcpListener::bind(&addresses[..]).await;
    bound
        .with_context(|| format!("cannot listen on {host}:{port} (--host and --port choose another address)"))
}

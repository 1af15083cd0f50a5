//! Start-up and shutdown: the only place that wires the parts together.

mod banner;
mod state_dir;
mod stdio;

use std::io;
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::{self, Settings};
use crate::executor::{Executor, Readiness};
use crate::harness::Catalog;
use crate::http::{self, Api, Guards};
use crate::runs::Runs;
use crate::sessions::Sessions;
use crate::socket::{self, Listener};
use crate::store::{Database, Store};
use crate::terminal::{Events, Places, Terminals};
use state_dir::StateDir;

const SOCKET_NAME: &str = "terminal.sock";

/// Serves until SIGTERM or Ctrl-C.
pub fn run(settings: Settings, on_stdio: bool) -> Result<()> {
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let served =
        if on_stdio { runtime.block_on(stdio::serve(settings)) } else { runtime.block_on(serve(settings)) };
    // Nothing needs finishing: whatever was accepted is in the store, and its worker goes on.
    runtime.shutdown_background();
    served
}

async fn serve(settings: Settings) -> Result<()> {
    let mut stop = StopSignals::listen()?;

    // Whatever can refuse to start comes before anything is written.
    let guards = Guards::new(&settings.http)?;
    let state = StateDir::lock(settings.state_dir)?;
    let database = Database::inspect(state.database())?;
    let listener = listen(&settings.http).await?;
    let address = listener.local_addr()?;
    let socket = bind_socket(settings.terminal.socket.clone(), settings.runtime_dir, state.path())?;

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

    let store = sessions.store.clone();
    let terminals =
        open_terminals(&state, store, settings.terminal, settings.cli_env, Arc::clone(&catalog), false)
            .await?;

    banner::listening(address, socket.path(), state.path(), recovered);
    tokio::spawn(banner::harnesses(Arc::clone(&readiness), address, guards.has_bearer()));
    let stalled = settings.http.stalled_client.get();
    let terminal_server = socket::Server::new(terminals, stalled);
    let api = Api { runs: Arc::clone(&runs), sessions, catalog, readiness, settings: settings.http };
    tokio::select! {
        () = http::serve(listener, http::router(api, guards), stalled) => {}
        () = terminal_server.serve(&socket) => {}
        () = stop.received() => {}
    }
    let unfinished = runs.close();
    drop(socket);
    terminal_server.close().await;
    banner::stopping(unfinished);
    state.hold_until_exit();
    Ok(())
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

async fn open_terminals(
    state: &StateDir,
    store: Store,
    settings: config::Terminal,
    env: config::Env,
    catalog: Arc<Catalog>,
    is_temporary: bool,
) -> Result<Arc<Terminals>> {
    let places = Places {
        panes: state.subdirectory("terminals")?,
        workspaces: state.subdirectory("workspaces")?,
        is_temporary,
    };
    let retention = settings.event_retention.get();
    let recovered = Terminals::recover(Events::open(store).await?, places, settings, env, catalog).await;
    let terminals = recovered.context("cannot take up the terminals")?;
    let swept = Arc::clone(&terminals);
    tokio::spawn(async move { swept.events.keep_sweeping(retention).await });
    Ok(terminals)
}

fn bind_socket(chosen: Option<PathBuf>, runtime_dir: Option<PathBuf>, state_dir: &Path) -> Result<Listener> {
    if let (None, Some(dir)) = (&chosen, runtime_dir) {
        // A bridge with other state may have it, or it may be that of the user who ran `su`.
        match Listener::bind(dir.join(SOCKET_NAME)) {
            Ok(listener) => return Ok(listener),
            Err(error) => tracing::warn!("cannot put the socket in {}: {error}", dir.display()),
        }
    }
    let path = chosen.unwrap_or_else(|| state_dir.join(SOCKET_NAME));
    Listener::bind(path.clone())
        .with_context(|| format!("cannot listen on {} (--socket chooses another path)", path.display()))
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

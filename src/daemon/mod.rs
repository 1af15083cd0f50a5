//! Start-up and shutdown: the only place that wires the parts together.

mod back_off;
mod banner;
mod inherited;
mod listeners;
pub mod logging;
mod notify;
mod offline;
mod state_dir;
mod stdio;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use listeners::{check_address, resolve as http_addresses};
pub use offline::{check, examine, probe_harnesses, restore_database};

use crate::cad::Renderer;
use crate::checkup::Checkup;
use crate::config::{self, Flags, Settings};
use crate::executor::{Executor, Readiness};
use crate::harness::Catalog;
use crate::http::{self, Api, Callers, Guards};
use crate::net::Peers;
use crate::runs::Runs;
use crate::sessions::Sessions;
use crate::store::{Database, Store};
use crate::terminal::{Events, Places, Terminals};
use crate::turn::now;
use crate::upstream::Upstreams;
use crate::{process, socket};
use back_off::BackOff;
use inherited::Inherited;
use state_dir::StateDir;

/// Serves until SIGTERM or Ctrl-C.
pub fn run(flags: &Flags) -> Result<()> {
    process::forbid_inspection().context("cannot protect the daemon's memory")?;
    // Many that serve standard input may share a runtime directory.
    let mut back_off = if flags.stdio { None } else { BackOff::wait() };
    let mut inherited = Inherited::default();
    let served =
        inherited.take_from_environment().and_then(|()| load_and_serve(flags, &inherited, back_off.as_mut()));
    let refusal = served.as_ref().err().map(|error| format!("{error:#}"));
    if let Some(why) = &refusal {
        notify::refused(why);
        inherited.turn_away_waiting_clients();
    }
    if let Some(back_off) = back_off {
        back_off.end(refusal);
    }
    served
}

fn load_and_serve(flags: &Flags, inherited: &Inherited, back_off: Option<&mut BackOff>) -> Result<()> {
    let addresses = inherited.http_tcp.iter().map(|listener| listener.local_addr());
    let mut settings = Settings::load_for_the_daemon(flags, addresses.collect::<io::Result<_>>()?)?;
    for dir in settings.workspaces.iter().filter(|_| settings.units.are_in_use()) {
        if let Err(why) = process::check_dir(dir, process::Access::Write) {
            settings.warnings.push(format!("workspaces: {why}"));
        }
    }
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let served = match flags.stdio {
        true => runtime.block_on(stdio::serve(settings)),
        false => runtime.block_on(serve(settings, inherited, back_off)),
    };
    // Nothing needs finishing: whatever was accepted is in the store, and its worker goes on.
    runtime.shutdown_background();
    served
}

async fn serve(settings: Settings, inherited: &Inherited, back_off: Option<&mut BackOff>) -> Result<()> {
    let mut stop = StopSignals::listen()?;

    // Whatever can refuse to start comes before anything is written.
    let guards = Guards::new(&settings.http)?;
    let checkup = Checkup::new(&settings, state_dir::database_in(&settings.state_dir));
    let catalog = Arc::new(Catalog::new(settings.harnesses)?);
    let state = StateDir::lock(settings.state_dir)?;
    let database = Database::inspect(state.database())?;
    // The settings' address would be a way in that the units' owner never chose.
    anyhow::ensure!(
        inherited.has_http() || !settings.units.are_in_use(),
        "systemd passed no HTTP socket, as happens once its address has changed; run `systemctl stop \
         cli-bridge.service cli-bridge.socket`, then `systemctl start cli-bridge`"
    );
    let http_listeners = listeners::for_http(inherited, &settings.http).await?;
    let chosen_socket = settings.terminal.socket.clone();
    let socket = listeners::for_terminals(inherited, chosen_socket, settings.runtime_dir, state.path())?;
    let own_listener = [listeners::for_own_clients(state.path())?];
    let peers = Arc::new(Peers::new(inherited.netlink.as_ref().map(OwnedFd::try_clone).transpose()?));
    let callers = Arc::new(Callers {
        peers: Arc::clone(&peers),
        allowed: settings.http.allowed_users.clone(),
        terminal_socket: socket.path().to_owned(),
    });

    let store = database.open()?;
    let (workers, worker_socket) = (state.subdirectory("workers")?, settings.units.worker_socket.clone());
    let bridge_id = store.bridge_id().await?;
    let executor = Executor::new(workers, settings.workers, worker_socket, &catalog, &bridge_id);
    let probes = state.subdirectory(&format!("probes/{bridge_id}"))?;
    let readiness = Arc::new(Readiness::new(&catalog, &executor.pools, settings.health, probes));
    let sessions = Arc::new(Sessions {
        store: store.clone(),
        executor: Arc::new(executor),
        catalog: Arc::clone(&catalog),
        retention: settings.sessions.retention.limit(),
        workspaces: state.subdirectory("workspaces")?,
        max_output_bytes: settings.runs.max_output_bytes.get(),
    });
    let upstreams = Arc::new(Upstreams::new(settings.upstreams, settings.health));
    let runs = Arc::new(Runs::new(
        Arc::clone(&sessions),
        Arc::clone(&catalog),
        Arc::clone(&readiness),
        upstreams.client.clone(),
        settings.runs,
        settings.admission,
    ));
    let recovered = runs.recover().await.context("cannot take up the unfinished runs")?;
    runs.keep_sweeping();
    tokio::spawn(keep_health_current(Arc::clone(&readiness), Arc::clone(&upstreams), settings.health));
    let cad =
        Renderer::new(settings.cad, settings.cli_env.get("PATH").cloned(), state.subdirectory("renders")?);
    let places = Places { tmux_unit: settings.units.tmux_socket, ..terminal_places(&state)? };
    let terminals =
        open_terminals(places, store.clone(), settings.terminal, settings.cli_env, Arc::clone(&catalog))
            .await?;

    banner::listening(&http_listeners, socket.path(), state.path(), recovered);
    banner::upstreams(&upstreams);
    let address = http_listeners.iter().find_map(http::Listener::tcp_address);
    tokio::spawn(banner::harnesses(Arc::clone(&readiness), address, guards.has_bearer()));
    if let Some(back_off) = back_off {
        back_off.note_ready();
    }
    notify::ready(Arc::clone(&runs), Arc::clone(&terminals), store);
    let stalled = settings.http.stalled_client.get();
    let api = Arc::new(Api {
        runs: Arc::clone(&runs),
        sessions,
        catalog,
        readiness,
        upstreams,
        cad,
        terminals: Arc::clone(&terminals),
        checkup,
        callers,
        state_dir: state.path().to_owned(),
        database: state.database(),
        started_at: now(),
        settings: settings.http,
    });
    let http_server = http::Server::new(http::router(Arc::clone(&api), guards), Arc::clone(&peers), stalled);
    let own_server = http::Server::new(http::router(api, Guards::none()), peers, stalled);
    let terminal_server = socket::Server::new(terminals, stalled);
    tokio::select! {
        () = http_server.serve(&http_listeners) => {}
        () = own_server.serve(&own_listener) => {}
        () = terminal_server.serve(&socket) => {}
        () = stop.received() => {}
    }
    notify::stopping();
    drop((http_listeners, own_listener, socket));
    tokio::join!(
        http_server.close(runs.finish_relays()),
        own_server.close(runs.finish_relays()),
        terminal_server.close()
    );
    banner::stopping(runs.close());
    state.hold_until_exit();
    Ok(())
}

/// A monitor with no credential starts no probe, and would otherwise never see that a backend has recovered.
async fn keep_health_current(readiness: Arc<Readiness>, upstreams: Arc<Upstreams>, settings: config::Health) {
    loop {
        tokio::time::sleep(settings.cache.get().max(Duration::from_secs(1))).await;
        tokio::join!(readiness.retry_failed(), upstreams.listings(false));
    }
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

fn terminal_places(state: &StateDir) -> Result<Places> {
    let (panes, workspaces) = (state.subdirectory("terminals")?, state.subdirectory("workspaces")?);
    Ok(Places { panes, workspaces, tmux_unit: None, is_temporary: false })
}

async fn open_terminals(
    places: Places,
    store: Store,
    settings: config::Terminal,
    env: config::Env,
    catalog: Arc<Catalog>,
) -> Result<Arc<Terminals>> {
    let retention = settings.event_retention.get();
    let recovered = Terminals::recover(Events::open(store).await?, places, settings, env, catalog).await;
    let terminals = recovered.context("cannot take up the terminals")?;
    let swept = Arc::clone(&terminals);
    tokio::spawn(async move { swept.events.keep_sweeping(retention).await });
    Ok(terminals)
}

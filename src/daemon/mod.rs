//! The daemon's start-up and shutdown, in the order in which they happen. `services` builds and connects its parts.

mod back_off;
mod banner;
mod inherited;
mod listeners;
pub mod logging;
mod notify;
mod offline;
mod restore;
mod services;
mod signals;
mod state_dir;
mod stdio;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

pub use listeners::{check_address, http_addresses};
pub use offline::{OfflineKeys, check, probe_harnesses, restore_database, run_checks};
pub use restore::restore_backup;

use crate::config::{Flags, Settings};
use crate::harness::{Catalog, KINDS};
use crate::http::{self, AccessPolicy, LocalAccounts};
use crate::os::net::{Jails, Peers};
use crate::store::Database;
use crate::terminal::socket;
use crate::{os, worker};
use back_off::BackOff;
use inherited::Inherited;
use listeners::Listeners;
use state_dir::StateDir;

/// Serves until SIGTERM or Ctrl-C.
pub fn run(flags: &Flags) -> Result<()> {
    os::forbid_inspection().context("cannot protect the daemon's memory")?;
    // Several `--stdio` processes may share a runtime directory, so they keep no record of their starts there.
    let mut back_off = if flags.stdio { None } else { BackOff::wait() };
    let mut inherited = Inherited::default();
    let served =
        inherited.take_from_environment().and_then(|()| load_and_serve(flags, &inherited, back_off.as_mut()));
    let error = served.as_ref().err().map(|error| format!("{error:#}"));
    if let Some(message) = &error {
        notify::failed(message);
        inherited.reject_waiting_clients();
    }
    if let Some(back_off) = back_off {
        back_off.end(error);
    }
    served
}

fn load_and_serve(flags: &Flags, inherited: &Inherited, back_off: Option<&mut BackOff>) -> Result<()> {
    let addresses = inherited.http_tcp.iter().map(|listener| listener.local_addr());
    let mut settings = Settings::load_for_the_daemon(flags, &KINDS, addresses.collect::<io::Result<_>>()?)?;
    for dir in settings.workspaces.iter().filter(|_| settings.units.are_in_use()) {
        if let Err(why) = os::check_dir(dir, os::DirAccess::Write) {
            settings.warnings.push(format!("workspaces: {why}"));
        }
    }
    let is_public = |file: &&Path| file.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o004 != 0);
    for file in settings.key_files().filter(is_public) {
        tracing::warn!("every user may read the key in {}; `chmod o-r` stops that", file.display());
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

async fn serve(mut settings: Settings, inherited: &Inherited, back_off: Option<&mut BackOff>) -> Result<()> {
    let stop = signals::listen()?;

    // Everything that can refuse to start comes before the database is written.
    let access_policy = AccessPolicy::new(&settings.http)?;
    let catalog = Catalog::new(settings.harnesses.clone())?.with_aliases(settings.aliases.clone());
    let state = StateDir::lock(settings.state_dir.clone())?;
    let database = Database::inspect(state.database())?;
    let listeners = Listeners::open(inherited, &settings).await?;
    let access_policy = access_policy.with_exposure(listeners.are_exposed());
    settings.private_paths.extend(listeners.paths());
    let jails = Jails::new(state.subdirectory("workers")?, worker::JAIL_DIR);
    let peers = Arc::new(Peers::new(inherited.netlink.as_ref().map(OwnedFd::try_clone).transpose()?, jails));
    let accounts = LocalAccounts {
        peers: Arc::clone(&peers),
        allowed: settings.http.allowed_users.clone(),
        terminal_socket: listeners.terminal.path().to_owned(),
    };

    let store = database.open()?;
    let (api, recovered_runs) = services::start(
        settings,
        catalog,
        &state,
        store.clone(),
        accounts,
        listeners.tcp_addresses().collect(),
    )
    .await?;

    banner::started(&listeners, &api, &state.path, recovered_runs, access_policy.has_bearer());
    if let Some(back_off) = back_off {
        back_off.record_ready();
    }
    notify::ready(Arc::clone(&api), store);

    let stalled = api.settings.stalled_client.get();
    let server =
        |policy| http::Server::new(http::router(Arc::clone(&api), policy), Arc::clone(&peers), stalled);
    let (http_server, command_line_server) =
        (server(access_policy), server(AccessPolicy::for_state_socket()));
    let terminal_server = socket::Server::new(Arc::clone(&api.terminals), stalled);
    tokio::select! {
        () = http_server.serve(&listeners.http) => {}
        () = command_line_server.serve(&listeners.command_line) => {}
        () = terminal_server.serve(&listeners.terminal) => {}
        () = stop => {}
    }

    notify::stopping();
    drop(listeners);
    tokio::join!(
        http_server.close(api.runs.finish_upstream_calls()),
        command_line_server.close(api.runs.finish_upstream_calls()),
        terminal_server.close()
    );
    banner::stopping(api.runs.close());
    state.hold_until_exit();
    Ok(())
}

//! Where the two protocols are served: on inherited sockets, or else where the settings say.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, UnixListener};

use super::Inherited;
use crate::{config, http, process, socket};

const SOCKET_NAME: &str = "terminal.sock";
/// As systemd has it. A burst overflows tokio's 128, and a client that is turned away tries again only after a second.
const BACKLOG: i32 = 4096;

pub async fn for_http(inherited: &Inherited, settings: &config::Http) -> Result<Vec<http::Listener>> {
    let mut listeners = Vec::new();
    for listener in &inherited.http_tcp {
        check_exposure(listener.local_addr()?, settings)?;
        listeners.push(http::Listener::Tcp(TcpListener::from_std(listener.try_clone()?)?));
    }
    for listener in &inherited.http_unix {
        listeners.push(http::Listener::Unix(UnixListener::from_std(listener.try_clone()?)?));
    }
    if listeners.is_empty() {
        listeners.push(http::Listener::Tcp(bind_http(settings).await?));
    }
    Ok(listeners)
}

/// It is left in place when the daemon stops, since only the holder of the state directory ever binds it.
pub fn for_own_clients(state_dir: &Path) -> Result<http::Listener> {
    let path = state_dir.join(config::OWN_SOCKET);
    let listener =
        process::bind_private(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
    Ok(http::Listener::Unix(listener))
}

pub fn for_terminals(
    inherited: &Inherited,
    chosen: Option<PathBuf>,
    runtime_dir: Option<PathBuf>,
    state_dir: &Path,
) -> Result<socket::Listener> {
    if let Some(listener) = &inherited.terminal {
        return Ok(socket::Listener::inherit(listener.try_clone()?)?);
    }
    if let (None, Some(dir)) = (&chosen, runtime_dir) {
        // A bridge with other state may have it, or it may be that of the user who ran `su`.
        match socket::Listener::bind(dir.join(SOCKET_NAME)) {
            Ok(listener) => return Ok(listener),
            Err(error) => tracing::warn!("cannot put the socket in {}: {error}", dir.display()),
        }
    }
    let path = chosen.unwrap_or_else(|| state_dir.join(SOCKET_NAME));
    socket::Listener::bind(path.clone())
        .with_context(|| format!("cannot listen on {} (--socket chooses another path)", path.display()))
}

pub fn resolve(settings: &config::Http) -> Result<Vec<SocketAddr>> {
    let host = settings.host.trim_matches(['[', ']']);
    let addresses = (host, settings.port).to_socket_addrs();
    Ok(addresses.with_context(|| format!("http.host: cannot resolve {host:?}"))?.collect())
}

/// The addresses, if the daemon would listen on them.
pub fn check_address(settings: &config::Http) -> Result<Vec<SocketAddr>> {
    let addresses = resolve(settings)?;
    addresses.iter().try_for_each(|address| check_exposure(*address, settings))?;
    Ok(addresses)
}

async fn bind_http(settings: &config::Http) -> Result<TcpListener> {
    let addresses = check_address(settings)?;
    let config::Http { host, port, .. } = settings;
    let bound = TcpListener::bind(&addresses[..]).await;
    let listener = bound.with_context(|| {
        format!("cannot listen on {host}:{port} (--host and --port choose another address)")
    })?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

fn check_exposure(address: SocketAddr, settings: &config::Http) -> Result<()> {
    ensure!(
        settings.bearer.is_some() || address.ip().to_canonical().is_loopback(),
        "{} is not a loopback address, and whoever can call the bridge can run commands as you. Set \
         BRIDGE_BEARER (`openssl rand -hex 32` makes a good one), or listen on 127.0.0.1",
        address.ip(),
    );
    Ok(())
}

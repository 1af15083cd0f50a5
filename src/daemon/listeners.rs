//! Opens the daemon's listening sockets: those inherited from systemd, or else where the settings say.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, UnixListener};

use super::inherited::Inherited;
use super::state_dir::database_in;
use crate::config::{self, Settings};
use crate::terminal::socket;
use crate::{http, os, store};

const SOCKET_NAME: &str = "terminal.sock";
/// The same as systemd's. A burst overflows tokio's 128, and a client that is dropped retries only after a second.
const BACKLOG: i32 = 4096;

pub struct Listeners {
    pub http: Vec<http::Listener>,
    /// The API in the state directory. The file stays when the daemon stops, since only the holder of that
    /// directory's lock ever binds it.
    pub command_line: [http::Listener; 1],
    pub terminal: socket::Listener,
}

impl Listeners {
    /// Whether other machines can reach the HTTP API.
    pub fn are_exposed(&self) -> bool {
        !self.tcp_addresses().all(is_loopback)
    }

    pub fn tcp_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.http.iter().filter_map(http::Listener::tcp_address)
    }

    /// The caller has locked the state directory.
    pub async fn open(inherited: &Inherited, settings: &Settings) -> Result<Self> {
        // Falling back on the settings' address would open a way in that the units' owner never chose.
        ensure!(
            !inherited.http_tcp.is_empty() || !inherited.http_unix.is_empty() || !settings.units.are_in_use(),
            "systemd passed no HTTP socket, as happens once its address has changed; run `systemctl stop \
             cli-bridge.service cli-bridge.socket`, then `systemctl start cli-bridge`"
        );
        let (http, terminal) = (for_http(inherited, settings).await?, for_terminals(inherited, settings)?);
        let path = settings.state_dir.join(config::OWN_SOCKET);
        let private =
            os::bind_private(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok(Self { http, command_line: [http::Listener::Unix(private)], terminal })
    }

    /// The files of the Unix sockets.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.http.iter().filter_map(http::Listener::path).chain([self.terminal.path().to_owned()])
    }
}

async fn for_http(inherited: &Inherited, settings: &Settings) -> Result<Vec<http::Listener>> {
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

fn for_terminals(inherited: &Inherited, settings: &Settings) -> Result<socket::Listener> {
    if let Some(listener) = &inherited.terminal {
        return Ok(socket::Listener::inherit(listener.try_clone()?)?);
    }
    if let (None, Some(dir)) = (&settings.terminal.socket, &settings.runtime_dir) {
        // This fails if a bridge with other state has the socket, or if the directory is that of the user who ran `su`.
        match socket::Listener::bind(dir.join(SOCKET_NAME)) {
            Ok(listener) => return Ok(listener),
            Err(error) => tracing::warn!("cannot put the socket in {}: {error}", dir.display()),
        }
    }
    let path = settings.terminal.socket.clone().unwrap_or_else(|| settings.state_dir.join(SOCKET_NAME));
    socket::Listener::bind(path.clone())
        .with_context(|| format!("cannot listen on {} (--socket chooses another path)", path.display()))
}

pub fn http_addresses(settings: &config::Http) -> Result<Vec<SocketAddr>> {
    let host = settings.host.trim_matches(['[', ']']);
    let addresses = (host, settings.port).to_socket_addrs();
    Ok(addresses.with_context(|| format!("http.host: cannot resolve {host:?}"))?.collect())
}

/// Resolves the settings' address, and fails if the daemon would refuse to listen on it.
pub fn check_address(settings: &Settings) -> Result<Vec<SocketAddr>> {
    let addresses = http_addresses(&settings.http)?;
    addresses.iter().try_for_each(|address| check_exposure(*address, settings))?;
    Ok(addresses)
}

async fn bind_http(settings: &Settings) -> Result<TcpListener> {
    let addresses = check_address(settings)?;
    let config::Http { host, port, .. } = &settings.http;
    let bound = TcpListener::bind(&addresses[..]).await;
    let listener = bound.with_context(|| {
        format!("cannot listen on {host}:{port} (--host and --port choose another address)")
    })?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// A key that has been revoked still counts, so that revoking the last one cannot keep the daemon from starting.
/// Other machines then get a 401.
fn check_exposure(address: SocketAddr, settings: &Settings) -> Result<()> {
    ensure!(
        is_loopback(address)
            || settings.http.bearer.is_some()
            || !settings.keys.is_empty()
            || store::has_had_keys(&database_in(&settings.state_dir)),
        "{} is not a loopback address, and there is no key or bearer for other machines to send. Make a key with \
         `cli-bridge keys create NAME`, set BRIDGE_BEARER (`openssl rand -hex 32` makes a good one), or listen on \
         127.0.0.1",
        address.ip(),
    );
    Ok(())
}

//! Finds the daemon's address. `docs/command-line.md` gives the order in which addresses are tried.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use reqwest::Url;

use super::address::Address;
use super::socket_unit;
use crate::config::{OWN_SOCKET, Settings};

/// What `--url` takes.
#[derive(Clone)]
pub enum Target {
    Url(Url),
    Socket(PathBuf),
}

pub enum Connection {
    /// The socket in a state directory, which needs no bearer.
    StateSocket {
        /// The client reaches the socket through this, since a socket's address holds only 107 bytes.
        dir: File,
        socket: PathBuf,
    },
    /// A local address. The account that listens there is checked before each request, since that may change at any time.
    Checked(Address),
    /// An address that the user gave, or one on another machine.
    Unchecked(Target),
}

pub struct Location {
    pub connection: Connection,
    /// Whether a socket was there, but closed to this user.
    pub was_access_denied: bool,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        if text.starts_with('/') {
            return Ok(Self::Socket(text.into()));
        }
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        // People often give the base URL that an SDK takes, which ends in `/v1`.
        let url: Url = whole.trim().trim_end_matches('/').trim_end_matches("/v1").parse()?;
        ensure!(matches!(url.scheme(), "http" | "https"), "it must begin with http://, https:// or /");
        Ok(Self::Url(url))
    }
}

pub fn find(settings: &Settings) -> Result<Location> {
    let mut was_access_denied = false;
    let mut own_socket = || {
        settings.likely_state_dirs().find_map(|dir| {
            let connection = in_state_dir(dir);
            was_access_denied |=
                connection.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
            connection.ok()
        })
    };
    if let Some(connection) = own_socket() {
        return Ok(Location { connection, was_access_denied: false });
    }

    let of_units = socket_unit::addresses(settings);
    let of_settings = crate::daemon::http_addresses(&settings.http).unwrap_or_default();
    let of_settings = Vec::from_iter(of_settings.into_iter().flat_map(Address::for_connecting_to));
    let listening = of_units.iter().chain(&of_settings).find(|address| address.check_listener().is_ok());
    if settings.http.bearer.is_none()
        && listening.is_some_and(|address| address.start_service().is_ok())
        && let Some(connection) = own_socket()
    {
        return Ok(Location { connection, was_access_denied: false });
    }

    // If nothing listens, use the address where the daemon should be, so that the error names that address.
    let expected = || {
        let mut addresses = of_units.iter().chain(&of_settings);
        addresses.find(|address| address.is_on_this_machine()).or(of_units.first())
    };
    let connection = match listening.or_else(expected) {
        Some(address) => Connection::Checked(address.clone()),
        None => Connection::Unchecked(in_settings(settings)?),
    };
    Ok(Location { connection, was_access_denied })
}

/// A path that is short enough for a socket's address, as long as `dir` is open.
pub fn own_socket_in(dir: &File) -> String {
    format!("/proc/self/fd/{}/{OWN_SOCKET}", dir.as_raw_fd())
}

fn in_state_dir(path: &Path) -> io::Result<Connection> {
    let dir = File::open(path)?;
    UnixStream::connect(own_socket_in(&dir))?;
    Ok(Connection::StateSocket { dir, socket: path.join(OWN_SOCKET) })
}

/// For a host that is not this machine, or that cannot be resolved.
fn in_settings(settings: &Settings) -> Result<Target> {
    let (host, port) = (settings.http.host.trim_matches(['[', ']']), settings.http.port);
    let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
    Target::parse(&format!("http://{host}:{port}"))
}

//! Finding the daemon. `docs/command-line.md` gives the order.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use reqwest::Url;

use super::address::Address;
use super::daemon::CONNECT_TIME;
use super::socket_unit;
use crate::config::{OWN_SOCKET, Settings};

/// What `--url` takes.
#[derive(Clone)]
pub enum Target {
    Url(Url),
    Socket(PathBuf),
}

pub enum Route {
    /// The socket in a state directory, which needs no bearer.
    Own {
        /// The client reaches the socket through this, since a socket's address holds only 107 bytes.
        dir: File,
        socket: PathBuf,
    },
    /// Its listener is checked before each request, since it may change at any time.
    Checked(Address),
    /// The user has named it, or it is another machine's.
    Unchecked(Target),
}

pub struct Found {
    pub route: Route,
    /// Whether a socket was there, but closed to this user.
    pub was_shut_out: bool,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        if text.starts_with('/') {
            return Ok(Self::Socket(text.into()));
        }
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        // As an SDK is given it.
        let url: Url = whole.trim().trim_end_matches('/').trim_end_matches("/v1").parse()?;
        ensure!(matches!(url.scheme(), "http" | "https"), "it must begin with http://, https:// or /");
        Ok(Self::Url(url))
    }
}

pub fn find(settings: &Settings) -> Result<Found> {
    let mut was_shut_out = false;
    let mut own_socket = || {
        settings.likely_state_dirs().find_map(|dir| {
            let route = in_state_dir(dir);
            was_shut_out |= route.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
            route.ok()
        })
    };
    if let Some(route) = own_socket() {
        return Ok(Found { route, was_shut_out: false });
    }

    let of_units = socket_unit::addresses(settings);
    let of_settings = crate::daemon::http_addresses(&settings.http).unwrap_or_default();
    let of_settings = Vec::from_iter(of_settings.into_iter().flat_map(Address::ways_to));
    let held = of_units.iter().chain(&of_settings).find(|address| address.check_listener().is_ok());
    if settings.http.bearer.is_none()
        && held.is_some_and(|address| address.wake(CONNECT_TIME).is_ok())
        && let Some(route) = own_socket()
    {
        return Ok(Found { route, was_shut_out: false });
    }

    // Where it would be, so that the error says why it cannot be reached there.
    let expected = || {
        let mut places = of_units.iter().chain(&of_settings);
        places.find(|address| address.is_on_this_machine()).or(of_units.first())
    };
    let route = match held.or_else(expected) {
        Some(address) => Route::Checked(address.clone()),
        None => Route::Unchecked(in_settings(settings)?),
    };
    Ok(Found { route, was_shut_out })
}

/// A path that is short enough for a socket's address, as long as `dir` is open.
pub fn own_socket_in(dir: &File) -> String {
    format!("/proc/self/fd/{}/{OWN_SOCKET}", dir.as_raw_fd())
}

fn in_state_dir(path: &Path) -> io::Result<Route> {
    let dir = File::open(path)?;
    UnixStream::connect(own_socket_in(&dir))?;
    Ok(Route::Own { dir, socket: path.join(OWN_SOCKET) })
}

fn in_settings(settings: &Settings) -> Result<Target> {
    let host = match settings.http.host.trim_matches(['[', ']']) {
        "0.0.0.0" => "127.0.0.1".into(),
        "::" => "[::1]".into(),
        host if host.contains(':') => format!("[{host}]"),
        host => host.into(),
    };
    Target::parse(&format!("http://{host}:{}", settings.http.port))
}

//! The listening sockets that systemd passes. They stay open while the daemon restarts.

use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result, bail};
use listenfd::ListenFd;
use rustix::net::{AddressFamily, SocketType};

#[derive(Default)]
pub struct Inherited {
    pub http_tcp: Vec<TcpListener>,
    pub http_unix: Vec<UnixListener>,
    pub terminal: Option<UnixListener>,
    /// For `sock_diag`. Only a user service gets one.
    pub netlink: Option<OwnedFd>,
}

impl Inherited {
    /// Call before any thread starts, since it edits the environment. After an error, `self` still holds
    /// the other sockets.
    pub fn take_from_environment(&mut self) -> Result<()> {
        let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
        let mut descriptors = ListenFd::from_env();
        let names = names.split(':').chain(std::iter::repeat("")).take(descriptors.len());
        let results =
            Vec::from_iter(names.enumerate().map(|(index, name)| self.take(&mut descriptors, index, name)));
        results.into_iter().collect()
    }

    fn take(&mut self, descriptors: &mut ListenFd, index: usize, name: &str) -> Result<()> {
        let (family, kind) = (AddressFamily::NETLINK.as_raw().into(), SocketType::RAW.as_raw().cast_signed());
        if let Ok(Some(socket)) = descriptors.take_custom(index, family, kind, "netlink socket") {
            self.netlink = Some(socket);
            return Ok(());
        }
        if let Ok(Some(listener)) = descriptors.take_tcp_listener(index) {
            listener.set_nonblocking(true)?;
            self.http_tcp.push(listener);
            if name == "terminal" {
                bail!(
                    "the terminal protocol has no authentication, so its socket must be a file, not a port"
                );
            }
        } else {
            let listener = descriptors.take_unix_listener(index).ok().flatten();
            let listener =
                listener.with_context(|| format!("the inherited socket {name:?} is not a ListenStream="))?;
            listener.set_nonblocking(true)?;
            if name == "terminal" && self.terminal.is_none() {
                self.terminal = Some(listener);
                return Ok(());
            }
            self.http_unix.push(listener);
        }
        if name != "http" {
            bail!(
                "an inherited socket is named {name:?}; set FileDescriptorName= to `http`, or for one, `terminal`"
            );
        }
        Ok(())
    }

    /// For a daemon that cannot start. Clients in the sockets' backlog would otherwise wait for as long as it fails.
    pub fn reject_waiting_clients(&self) {
        fn drain<T>(accept: impl Fn() -> io::Result<T>) {
            while accept().is_ok() {}
        }

        self.http_tcp.iter().for_each(|listener| drain(|| listener.accept()));
        self.http_unix.iter().chain(&self.terminal).for_each(|listener| drain(|| listener.accept()));
    }
}

//! Stops and starts the service that a running daemon belongs to.

use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Result;

use super::systemctl;
use super::units::{DAEMON, Scope};

pub struct Service(Scope);

impl Service {
    /// The service whose daemon is at the other end. `None` if that daemon was started in another way.
    pub fn behind(connection: &UnixStream) -> Option<Self> {
        let daemon = rustix::net::sockopt::socket_peercred(connection).ok()?.pid;
        let groups = std::fs::read_to_string(format!("/proc/{daemon}/cgroup")).ok()?;
        let group = groups.lines().find(|line| Path::new(line).ends_with(DAEMON))?;
        // `systemctl --user` reaches only the caller's own services.
        let own_manager = format!("/user@{}.service/", rustix::process::geteuid().as_raw());
        match group.contains("/user@") {
            true => group.contains(&own_manager).then_some(Self(Scope::User)),
            false => Some(Self(Scope::System)),
        }
    }

    /// Ends every turn and terminal, and closes the sockets that would start the daemon again.
    pub fn stop(&self) -> Result<()> {
        systemctl::stop_all(self.0)
    }

    pub fn start(&self) -> Result<()> {
        systemctl::restart(self.0)
    }
}

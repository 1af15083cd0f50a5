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
        groups.lines().find(|group| Path::new(group).ends_with(DAEMON))?;
        let is_its_scope =
            |scope: &Scope| systemctl::daemon_pid(*scope).is_ok_and(|pid| pid == daemon.to_string());
        [Scope::System, Scope::User].into_iter().find(is_its_scope).map(Self)
    }

    /// Ends every turn and terminal, and closes the sockets that would start the daemon again.
    pub fn stop(&self) -> Result<()> {
        systemctl::stop_all(self.0)
    }

    pub fn start(&self) -> Result<()> {
        systemctl::restart(self.0)
    }
}

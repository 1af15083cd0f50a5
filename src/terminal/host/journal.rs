//! Numbers the host's reports, and keeps them in a spool until the daemon has stored them.

use std::path::PathBuf;

use super::dir::HostDir;
use crate::supervise::{DaemonLink, LinkEvent, Received, Spool};
use crate::terminal::link::{Command, Hello, Numbered, Report};

/// Below this size, starting a new spool is not worth it.
const MIN_BYTES_TO_DROP: u64 = 256 * 1024;

pub struct Journal {
    path: PathBuf,
    spool: Spool,
    last_report: u64,
    /// The last request that arrived, for the next greeting.
    pub last_request: u64,
    pub link: DaemonLink<HostDir>,
}

impl Journal {
    pub fn new(path: PathBuf, link: DaemonLink<HostDir>) -> Self {
        Self { spool: Spool::new(path.clone()), path, last_report: 0, last_request: 0, link }
    }

    pub fn push(&mut self, report: Report) {
        self.last_report += 1;
        self.spool.push(&Numbered(self.last_report, report));
    }

    pub fn flush(&mut self) {
        self.spool.flush_or_wait();
    }

    /// Also makes the reports survive a power cut, if no daemon is there to store them.
    pub fn flush_and_sync(&mut self) {
        self.flush();
        self.link.sync_if_closed(&self.spool);
    }

    /// Call only between turns, since a new daemon reads an open turn from its start.
    pub fn forget_up_to(&mut self, acknowledged: u64) {
        if acknowledged == self.last_report && self.spool.bytes() > MIN_BYTES_TO_DROP {
            std::mem::replace(&mut self.spool, Spool::new(self.path.clone())).close();
            self.link.send_spool(&self.spool);
        }
    }

    /// A daemon that connects is sent every report that the journal still has.
    pub fn on_link_event(&mut self, event: LinkEvent<Command>) -> Option<Received<Command>> {
        let received = self.link.handle(event, || {
            let host = rustix::process::getpid().as_raw_pid();
            let tmux_server = rustix::process::getppid().map_or(host, |pid| pid.as_raw_pid());
            Hello { last_request: self.last_request, last_report: self.last_report, host, tmux_server }
        });
        self.link.send_spool(&self.spool);
        received
    }
}

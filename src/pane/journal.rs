//! The host's reports, and the link that they are copied to.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use super::inputs::{self, Inputs};
use crate::turn::terminal::link::{self, Hello, Numbered, Report};
use crate::worker::Spool;

/// Below this, starting a new file is not worth it.
const SMALL_BYTES: u64 = 256 * 1024;

pub struct Journal {
    path: PathBuf,
    spool: Spool,
    last_report: u64,
    link: Option<Arc<UnixStream>>,
    /// The number of the newest link, which is the live one.
    pub links_opened: u64,
}

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self { spool: Spool::new(path.clone()), path, last_report: 0, link: None, links_opened: 0 }
    }

    pub fn push(&mut self, report: Report) {
        self.last_report += 1;
        self.spool.push(&Numbered(self.last_report, report));
    }

    pub fn flush(&mut self) {
        self.spool.flush_patiently();
    }

    /// Makes the reports survive a power cut, if no daemon is there to store them.
    pub fn sync_if_alone(&self) {
        if self.link.is_none()
            && let Err(error) = self.spool.sync()
        {
            tracing::error!("cannot sync the journal: {error}");
        }
    }

    /// Call only between turns, since a new daemon reads an open turn from its start.
    pub fn forget_up_to(&mut self, acknowledged: u64) {
        if acknowledged == self.last_report && self.spool.bytes() > SMALL_BYTES {
            std::mem::replace(&mut self.spool, Spool::new(self.path.clone())).close();
            self.copy_to_link();
        }
    }

    pub fn adopt(&mut self, link: UnixStream, last_request: u64, inputs: &Inputs) {
        self.unlink();
        self.links_opened += 1;
        let link = Arc::new(link);
        let (host, tmux_server) = (rustix::process::getpid().as_raw_pid(), rustix::process::getppid());
        let tmux_server = tmux_server.map_or(host, |pid| pid.as_raw_pid());
        let hello =
            Hello { version: link::VERSION, last_request, last_report: self.last_report, host, tmux_server };
        match inputs::greet(self.links_opened, Arc::clone(&link), &hello, inputs.clone()) {
            Ok(()) => self.link = Some(link),
            Err(error) => tracing::warn!("cannot greet the daemon: {error}"),
        }
        self.copy_to_link();
    }

    pub fn unlink(&mut self) {
        if let Some(link) = self.link.take() {
            let _ = link.shutdown(Shutdown::Both);
        }
    }

    fn copy_to_link(&mut self) {
        if let Some(Err(error)) = self.link.as_ref().map(|link| self.spool.copy_to(Arc::clone(link))) {
            tracing::error!("cannot send the journal to the daemon: {error}");
            self.unlink();
        }
    }
}

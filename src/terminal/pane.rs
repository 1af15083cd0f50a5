//! The daemon's handle on one pane's host.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use crate::pane::{Home, MARK, Settle};
use crate::process::link::{self, Link, MAX_WAITING_REPORTS, PATIENCE};
use crate::process::{self, blocking};
use crate::turn::terminal::link::{Command, Hello, Numbered, Request, VERSION};

pub struct Pane {
    home: Home,
    link: Link<Command, Numbered>,

    pub last_request: u64,
    /// The number of its last report when the link was opened.
    pub backlog: u64,
    /// Whether its reports now come from its journal file.
    is_salvaged: bool,
}

impl Pane {
    pub async fn open(dir: PathBuf, session: String, window: String, settle: Settle) -> io::Result<Self> {
        let home = Home(dir.clone());
        let start = async {
            let opening = home.clone();
            blocking(move || opening.open(&session, &window, &settle)).await?;
            while !tokio::fs::try_exists(home.callbacks()).await? {
                sleep(Duration::from_millis(2)).await;
            }
            Ok(())
        };
        let started =
            timeout(PATIENCE, start).await.unwrap_or(Err(io::Error::other("tmux did not start it")));
        let pane = Self::reconnect(dir).await;
        match started {
            Ok(()) => Ok(pane),
            Err(error) => {
                pane.retire().await;
                Err(error)
            }
        }
    }

    /// A host that turns out to be dead gives a handle whose link is closed.
    pub async fn reconnect(dir: PathBuf) -> Self {
        let mut pane =
            Self { home: Home(dir), link: Link::closed(), last_request: 0, backlog: 0, is_salvaged: false };
        if let Some(stream) = link::connect(pane.home.link()).await
            && let Err(error) = pane.greet(stream).await
            // Its journal says why it left.
            && error.kind() != io::ErrorKind::UnexpectedEof
        {
            tracing::warn!(dir = %pane.home.0.display(), "cannot take over a terminal: {error}");
        }
        pane
    }

    pub fn is_linked(&self) -> bool {
        !self.link.closed.is_cancelled()
    }

    /// A command to a dead host is lost, and the end of its reports says so.
    pub async fn request(&mut self, request: Request) -> u64 {
        self.last_request += 1;
        let command = Command::Request(self.last_request, request);
        let _ = self.link.commands.send_timeout(command, PATIENCE).await;
        self.last_request
    }

    pub async fn quit(&self) {
        let _ = self.link.commands.send_timeout(Command::Quit, PATIENCE).await;
    }

    pub fn acknowledge(&self, report: u64) {
        let _ = self.link.commands.try_send(Command::Acknowledge(report));
    }

    /// Waits for reports and takes all that have come. `false` when there will be no more. Cancel safe.
    pub async fn reports(&mut self, reports: &mut Vec<Numbered>) -> bool {
        self.link.reports.recv_many(reports, MAX_WAITING_REPORTS).await > 0
    }

    /// Kills what is left of it, and turns to its journal file. `false` if that was done before.
    pub async fn salvage(&mut self) -> bool {
        if std::mem::replace(&mut self.is_salvaged, true) {
            return false;
        }
        self.kill_remains().await;
        self.link = Link::from_spool(&self.home.journal()).await;
        true
    }

    /// Ends the host and all it started, and removes its files.
    pub async fn retire(mut self) {
        if !self.is_salvaged {
            self.quit().await;
            self.link.reports.close();
            let _ = timeout(PATIENCE, self.link.closed.cancelled()).await;
            self.kill_remains().await;
        }
        link::clear_away(&self.home.0, &self.home.log()).await;
    }

    async fn greet(&mut self, stream: UnixStream) -> io::Result<()> {
        let (link, hello): (_, Hello) = Link::greet(stream).await?;
        if hello.version > VERSION {
            return Err(io::Error::other("it is from a newer cli-bridge"));
        }
        self.link = Link { pid: hello.host, ..link };
        (self.last_request, self.backlog) = (hello.last_request, hello.last_report);
        Ok(())
    }

    async fn kill_remains(&self) {
        self.link.kill_other_end();
        let mark = self.home.0.display().to_string();
        let _ = tokio::task::spawn_blocking(move || process::kill_marked(MARK, &mark)).await;
    }
}

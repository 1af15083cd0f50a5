//! The daemon's handle on one worker.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream as StdStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::process::link::{self, Link, MAX_WAITING_REPORTS, PATIENCE};
use crate::process::{self, blocking};
use crate::worker::Home;
use crate::worker::link::{Command, Hello, Job, MARK, Report, Settle, Spare, VERSION};

pub struct Worker {
    home: Home,
    /// The key of the last run that it has.
    run: Option<String>,
    /// Whether its turns have left processes running, such as a development server.
    pub left_running: bool,
    /// Whether its CLI is waiting for the results of functions.
    pub awaits_results: bool,
    /// Whether a client gave its conversation a session id.
    pub has_named_session: bool,
    heeds_versions: bool,
    /// The name of the container that it is the tenant of.
    pub(super) container: Option<String>,
    link: Link<Command, Report>,
}

impl Worker {
    pub(super) async fn spawn(
        home: Home,
        orphan_time: Duration,
        unit_socket: Option<PathBuf>,
    ) -> io::Result<Self> {
        let mut worker = Self::unlinked(home.clone());
        let settle = Settle { dir: home.0.clone(), orphan_time };
        let name = worker.name();
        let start = async {
            let start = move || {
                process::make_private_dir(&home.0)?;
                unit_socket.map_or_else(|| start_process(&home, &name), |socket| start_unit(&socket))
            };
            let mut stream = link::adopt(blocking(start).await?)?;
            link::send(&mut stream, &settle).await?;
            worker.greet(stream).await
        };
        match start.await {
            Ok(()) => Ok(worker),
            Err(error) => {
                worker.retire().await;
                Err(error)
            }
        }
    }

    /// A worker that turns out to be dead gives a handle whose link is closed.
    pub(super) async fn reconnect(home: Home) -> Self {
        let mut worker = Self::unlinked(home);
        if let Some(stream) = link::connect(worker.home.socket()).await
            && let Err(error) = worker.greet(stream).await
        {
            tracing::warn!(worker = worker.name(), "cannot take over a worker: {error}");
        }
        worker
    }

    pub fn name(&self) -> String {
        self.home.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// One from an earlier release would fail to start an older CLI, and would start a plain chat as an agent with no
    /// tools. It stays only for what would be lost with it.
    pub(super) fn should_make_way_for(&self, job: &Job) -> bool {
        let goes_on = self.awaits_results && !job.results.is_empty();
        let is_needed = goes_on || self.left_running && !job.launch.is_plain_chat;
        job.launch.version.is_some() && !self.heeds_versions && !is_needed
    }

    pub fn is_linked(&self) -> bool {
        !self.link.closed.is_cancelled()
    }

    pub(super) fn link_closed(&self) -> CancellationToken {
        self.link.closed.clone()
    }

    pub fn has_run(&self, key: &str) -> bool {
        self.run.as_deref() == Some(key)
    }

    /// Whether it has yet to be given a run.
    pub fn is_unused(&self) -> bool {
        self.run.is_none()
    }

    pub(super) fn prepare(&self, mut spare: Spare) {
        spare.launch.env.insert(MARK.into(), self.name());
        self.command(Command::Prepare(Box::new(spare)));
    }

    pub fn start(&mut self, key: &str, mut job: Box<Job>) {
        job.launch.env.insert(MARK.into(), self.name());
        self.run = Some(key.into());
        self.container = job.container.as_ref().map(|container| container.name.clone());
        self.command(Command::Start { run: key.into(), job });
    }

    pub fn follow(&self, key: &str) {
        self.command(Command::Follow { run: key.into() });
    }

    pub fn cancel(&self, key: &str) {
        self.command(Command::Cancel { run: key.into() });
    }

    /// If its CLI waits for results: ends that turn, and returns once what it started is dead.
    pub async fn give_up_waiting(&mut self) {
        let Some(last) = self.run.clone().filter(|_| self.awaits_results) else { return };
        // A worker obeys in order, and tells its last run once on each link. So a report comes after the kill.
        self.relink().await;
        self.cancel(&last);
        self.follow(&last);
        let _ = timeout(PATIENCE, self.link.reports.recv()).await;
        self.relink().await;
    }

    /// Waits for reports and takes all that have come. `false` when there will be no more. Cancel safe.
    pub async fn reports(&mut self, reports: &mut Vec<Report>) -> bool {
        self.link.reports.recv_many(reports, MAX_WAITING_REPORTS).await > 0
    }

    /// Gives the worker up: kills what is left of it, and from here on reads reports from its spool file.
    pub async fn salvage(&mut self) {
        self.kill_remains().await;
        *self =
            Self { link: Link::from_spool(&self.home.spool()).await, ..Self::unlinked(self.home.clone()) };
    }

    /// Ends the worker and all it started, and removes its files.
    pub(super) async fn retire(mut self) {
        self.command(Command::Quit);
        self.link.reports.close();
        let _ = timeout(PATIENCE, self.link.closed.cancelled()).await;
        self.kill_remains().await;
        link::clear_away(&self.home.0, &self.home.log()).await;
    }

    fn unlinked(home: Home) -> Self {
        Self {
            home,
            run: None,
            left_running: false,
            awaits_results: false,
            has_named_session: false,
            heeds_versions: false,
            container: None,
            link: Link::closed(),
        }
    }

    /// Drops its unread reports, and learns its state afresh.
    async fn relink(&mut self) {
        *self =
            Self { has_named_session: self.has_named_session, ..Self::reconnect(self.home.clone()).await };
    }

    async fn greet(&mut self, stream: UnixStream) -> io::Result<()> {
        let (link, hello): (_, Hello) = Link::greet(stream).await?;
        if hello.version > VERSION {
            return Err(io::Error::other("it is from a newer cli-bridge"));
        }
        (self.link, self.run, self.left_running, self.container) =
            (Link { pid: hello.pid, ..link }, hello.run, hello.left_running, hello.container);
        (self.awaits_results, self.heeds_versions) = (hello.awaits_results, hello.heeds_versions);
        Ok(())
    }

    /// A command to a dead worker is lost, and the closed link says so.
    fn command(&self, command: Command) {
        let _ = self.link.commands.try_send(command);
    }

    async fn kill_remains(&self) {
        self.link.kill_other_end();
        let (home, name) = (self.home.clone(), self.name());
        let kill = move || {
            let left_in_good_order = !home.socket().exists() && home.spool().exists();
            if !left_in_good_order {
                process::kill_marked(MARK, &name);
            }
        };
        let _ = tokio::task::spawn_blocking(kill).await;
    }
}

/// The connection becomes the worker's standard input, and so its first link.
fn start_unit(socket: &Path) -> io::Result<StdStream> {
    let down = |error| {
        io::Error::other(format!("{}: {error}; is cli-bridge-worker.socket running?", socket.display()))
    };
    StdStream::connect(socket).map_err(down)
}

/// Returns the daemon's end of the first link.
fn start_process(home: &Home, name: &str) -> io::Result<StdStream> {
    // Not the daemon's own stderr: whoever reads that would wait for every worker to leave.
    let log = OpenOptions::new().create(true).append(true).mode(0o600).open(home.log())?;
    let (ours, theirs) = StdStream::pair()?;
    let mut command = tokio::process::Command::from(process::command(&process::own_command("worker")));
    // No other process may read a worker's environment, so it is found by its argument.
    command.arg(format!("{MARK}={name}"));
    command.env(MARK, name).current_dir("/").stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(log);
    let mut child = command.spawn()?;
    tokio::spawn(async move { child.wait().await });
    Ok(ours)
}

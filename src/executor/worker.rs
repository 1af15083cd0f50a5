//! The daemon's handle on one worker.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream as StdStream;
use std::process::Stdio;
use std::time::Duration;

use futures_util::StreamExt;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;

use super::blocking;
use crate::process;
use crate::worker::Home;
use crate::worker::link::{self, Command, Hello, Job, MARK, Report, Settle};

/// Also the most events in one commit.
const MAX_WAITING_REPORTS: usize = 4096;
/// For a worker to greet, or to end its CLI and leave. It needs far less unless it is stuck.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Worker {
    home: Home,
    /// The key of the last run that it has.
    run: Option<String>,
    /// Whether its turns have left processes running, such as a development server.
    pub left_running: bool,
    commands: mpsc::Sender<Command>,
    reports: mpsc::Receiver<Report>,
    link_closed: CancellationToken,
}

impl Worker {
    pub(super) async fn spawn(home: Home, orphan_time: Duration) -> io::Result<Self> {
        let mut worker = Self::unlinked(home.clone());
        let settle = Settle { dir: home.0.clone(), orphan_time };
        let name = worker.name();
        let start = async {
            let mut link = UnixStream::from_std(blocking(move || start_process(&home, &name)).await?)?;
            send(&mut link, &settle).await?;
            worker.greet(link).await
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
        loop {
            let home = worker.home.clone();
            let connect = move || home.with_socket_address(StdStream::connect).and_then(nonblocking);
            match blocking(connect).await.and_then(UnixStream::from_std) {
                Ok(link) => {
                    if let Err(error) = worker.greet(link).await {
                        tracing::warn!(worker = worker.name(), %error, "cannot take over a worker");
                    }
                    return worker;
                }
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
                {
                    return worker;
                }
                // Such as running out of descriptors, which says nothing about the worker.
                Err(error) => {
                    tracing::error!(worker = worker.name(), %error, "cannot reach a worker; retrying")
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub fn name(&self) -> String {
        self.home.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn is_linked(&self) -> bool {
        !self.link_closed.is_cancelled()
    }

    pub(super) fn link_closed(&self) -> CancellationToken {
        self.link_closed.clone()
    }

    pub fn has_run(&self, key: &str) -> bool {
        self.run.as_deref() == Some(key)
    }

    pub fn start(&mut self, key: &str, mut job: Box<Job>) {
        job.launch.env.insert(MARK.into(), self.name());
        self.run = Some(key.into());
        self.command(Command::Start { run: key.into(), job });
    }

    pub fn follow(&self, key: &str) {
        self.command(Command::Follow { run: key.into() });
    }

    pub fn cancel(&self, key: &str) {
        self.command(Command::Cancel { run: key.into() });
    }

    /// Waits for reports and takes all that have come. `false` when there will be no more. Cancel safe.
    pub async fn reports(&mut self, reports: &mut Vec<Report>) -> bool {
        self.reports.recv_many(reports, MAX_WAITING_REPORTS).await > 0
    }

    /// Gives the worker up: kills what is left of it, and from here on reads reports from its spool file.
    pub async fn salvage(&mut self) {
        self.kill_remains().await;
        *self = Self::unlinked(self.home.clone());
        loop {
            match tokio::fs::File::open(self.home.spool()).await {
                Ok(spool) => return self.reports = forward_reports(lines(spool), CancellationToken::new()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return,
                Err(error) => tracing::error!(worker = self.name(), %error, "cannot open a spool; retrying"),
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Ends the worker and all it started, and removes its files.
    pub(super) async fn retire(mut self) {
        self.command(Command::Quit);
        self.reports.close();
        let _ = timeout(PATIENCE, self.link_closed.cancelled()).await;
        self.kill_remains().await;
        if let Ok(log) = tokio::fs::read_to_string(self.home.log()).await
            && !log.is_empty()
        {
            tracing::warn!(worker = self.name(), log, "a worker had trouble");
        }
        if let Err(error) = tokio::fs::remove_dir_all(&self.home.0).await
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(worker = self.name(), %error, "cannot remove a worker's files");
        }
    }

    fn unlinked(home: Home) -> Self {
        let link_closed = CancellationToken::new();
        link_closed.cancel();
        Self {
            home,
            run: None,
            left_running: false,
            commands: mpsc::channel(1).0,
            reports: mpsc::channel(1).1,
            link_closed,
        }
    }

    async fn greet(&mut self, link: UnixStream) -> io::Result<()> {
        let (reader, mut writer) = link.into_split();
        let mut lines = lines(reader);
        let line =
            timeout(PATIENCE, lines.next()).await?.ok_or(io::Error::other("the worker exited at once"))?;
        let hello: Hello = serde_json::from_str(&line.map_err(io::Error::other)?)?;
        if hello.version > link::VERSION {
            return Err(io::Error::other("it is from a newer cli-bridge"));
        }
        // A run takes a start, a cancel and a quit at most before it hears back.
        let (commands, mut unsent) = mpsc::channel(8);
        tokio::spawn(async move {
            while let Some(command) = unsent.recv().await
                && send(&mut writer, &command).await.is_ok()
            {}
        });
        self.run = hello.run;
        self.left_running = hello.left_running;
        self.commands = commands;
        self.link_closed = CancellationToken::new();
        self.reports = forward_reports(lines, self.link_closed.clone());
        Ok(())
    }

    /// A command to a dead worker is lost, and the closed link says so.
    fn command(&self, command: Command) {
        let _ = self.commands.try_send(command);
    }

    async fn kill_remains(&self) {
        let (home, name) = (self.home.clone(), self.name());
        let kill = move || {
            let left_in_good_order = !home.socket().exists() && home.spool().exists();
            if !left_in_good_order {
                process::kill_all(|| process::marked(MARK, &name));
            }
        };
        let _ = tokio::task::spawn_blocking(kill).await;
    }
}

/// Returns the daemon's end of the first link.
fn start_process(home: &Home, name: &str) -> io::Result<StdStream> {
    process::make_private_dir(&home.0)?;
    // Not the daemon's own stderr: whoever reads that would wait for every worker to leave.
    let log = OpenOptions::new().create(true).append(true).mode(0o600).open(home.log())?;
    let (ours, theirs) = StdStream::pair()?;
    let mut command = tokio::process::Command::from(process::command(&process::own_command("worker")));
    command.env(MARK, name).current_dir("/").stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(log);
    let mut child = command.spawn()?;
    tokio::spawn(async move { child.wait().await });
    nonblocking(ours)
}

fn nonblocking(stream: StdStream) -> io::Result<StdStream> {
    stream.set_nonblocking(true).map(|()| stream)
}

async fn send(link: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    link::encode(message, &mut line)?;
    link.write_all(&line).await
}

fn lines<R: AsyncRead>(source: R) -> FramedRead<R, LinesCodec> {
    FramedRead::with_capacity(source, LinesCodec::new_with_max_length(link::MAX_LINE_BYTES), 64 * 1024)
}

/// Stops at the first line that is not a report, such as the one a killed worker was writing.
fn forward_reports(
    mut lines: FramedRead<impl AsyncRead + Unpin + Send + 'static, LinesCodec>,
    closed: CancellationToken,
) -> mpsc::Receiver<Report> {
    let (reports, receiver) = mpsc::channel(MAX_WAITING_REPORTS);
    tokio::spawn(async move {
        while let Some(Ok(line)) = lines.next().await
            && let Ok(report) = serde_json::from_str(&line)
        {
            let _ = reports.send(report).await;
        }
        closed.cancel();
    });
    receiver
}

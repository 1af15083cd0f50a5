//! The daemon's end of a link: starts or adopts one process, exchanges messages with it, and ends it.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream as StdStream;
use std::time::Duration;

use futures_util::StreamExt;
use rustix::process::{Pid, Signal};
use serde::de::IgnoredAny;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;

use super::link::{Greeting, MAX_LINE_BYTES, Supervised, encode};
use crate::os::{self, blocking};

/// How long a process may take to greet, or to end its CLI and exit. It needs far less unless it is stuck.
pub const LINK_TIMEOUT: Duration = Duration::from_secs(20);
/// Also the most reports in one commit.
const MAX_QUEUED_REPORTS: usize = 4096;
/// The daemon waits for an answer after a few commands at most.
const MAX_QUEUED_COMMANDS: usize = 8;
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Supervisor<P: Supervised> {
    pub dir: P,
    /// `None` if the process was dead when the daemon looked for it, or has been killed since.
    peer: Option<Peer<P>>,
    reports: mpsc::Receiver<P::Report>,
    link_closed: CancellationToken,
    /// Whether the daemon has killed what was left of the process.
    is_killed: bool,
}

/// A process that has greeted the daemon.
struct Peer<P: Supervised> {
    version: u32,
    capabilities: Vec<P::Capability>,
    pid: i32,
    commands: mpsc::Sender<P::Command>,
}

impl<P: Supervised> Supervisor<P> {
    /// Makes the directory, and awaits `launch`, which starts the process. `launch` either returns the first link, or
    /// returns `None` once the process listens. A failed start leaves nothing behind.
    pub async fn start(
        dir: P,
        launch: impl Future<Output = io::Result<Option<StdStream>>>,
    ) -> io::Result<(Self, P::Hello)> {
        let path = dir.path().to_owned();
        blocking(move || os::make_private_dir(&path)).await?;
        let (failed, error) = match launch.await {
            Ok(None) => return Ok(Self::adopt(dir).await),
            Ok(Some(stream)) => match Self::open_link(dir.clone(), stream).await {
                Ok(linked) => return Ok(linked),
                Err(error) => (Self::unlinked(dir), error),
            },
            // The process may have started all the same. `adopt` would wait for ever if descriptors have run out.
            Err(error) => {
                let linked = async { Self::open_link(dir.clone(), try_connect(&dir).await?).await }.await;
                (linked.map_or_else(|_| Self::unlinked(dir), |(linked, _)| linked), error)
            }
        };
        failed.retire().await;
        Err(error)
    }

    /// Links to the process in `dir`, which drops any earlier link. If the process is dead, the new link is closed.
    pub async fn adopt(dir: P) -> (Self, P::Hello) {
        if let Some(stream) = connect(&dir).await {
            match Self::open_link(dir.clone(), stream).await {
                Ok(linked) => return linked,
                // The process has just exited, and its spool says why.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                Err(error) => {
                    tracing::warn!(dir = %dir.path().display(), "cannot take over a {}: {error}", P::NAME)
                }
            }
        }
        (Self::unlinked(dir), P::Hello::default())
    }

    pub fn is_linked(&self) -> bool {
        !self.link_closed.is_cancelled()
    }

    /// A token that is cancelled when the link closes.
    pub fn link_closed(&self) -> CancellationToken {
        self.link_closed.clone()
    }

    /// The version of the link that the process speaks.
    pub fn version(&self) -> Option<u32> {
        self.peer.as_ref().map(|peer| peer.version)
    }

    pub fn has_capability(&self, capability: P::Capability) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.capabilities.contains(&capability))
    }

    /// Waits for room in the queue. A command to a dead process is lost, which shows as the end of its reports.
    pub async fn send(&self, command: P::Command) {
        if let Some(peer) = &self.peer {
            let _ = peer.commands.send_timeout(command, LINK_TIMEOUT).await;
        }
    }

    /// Like [`send`](Self::send), but drops the command if the process is stuck and the queue is full. Returns
    /// whether it was queued.
    pub fn try_send(&self, command: P::Command) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.commands.try_send(command).is_ok())
    }

    /// Waits for reports and takes all that have come. `false` when there will be no more. Cancel safe.
    pub async fn reports(&mut self, reports: &mut Vec<P::Report>) -> bool {
        self.reports.recv_many(reports, MAX_QUEUED_REPORTS).await > 0
    }

    /// Kills what is left of the process. Reports then come from the start of its spool. `false` if it was killed before.
    pub async fn kill_and_read_spool(&mut self) -> bool {
        if self.is_killed {
            return false;
        }
        self.kill().await;
        loop {
            match tokio::fs::File::open(self.dir.spool()).await {
                Ok(file) => {
                    self.reports = read_reports::<P>(lines(file), CancellationToken::new());
                    return true;
                }
                Err(error) if error.kind() == ErrorKind::NotFound => return true,
                Err(error) => {
                    tracing::error!(spool = %self.dir.spool().display(), "cannot open a spool; retrying: {error}")
                }
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Asks the process to exit, and then kills whatever is left of it.
    pub async fn stop(&mut self) {
        if !self.is_killed {
            self.send(P::QUIT).await;
            self.reports.close();
            let _ = timeout(LINK_TIMEOUT, self.link_closed.cancelled()).await;
            self.kill().await;
        }
    }

    /// Stops the process, copies its log to the daemon's, and removes its directory.
    pub async fn retire(mut self) {
        self.stop().await;
        let dir = self.dir.path();
        if let Ok(log) = tokio::fs::read_to_string(self.dir.log()).await
            && !log.is_empty()
        {
            tracing::warn!(dir = %dir.display(), "a {} logged: {log}", P::NAME);
        }
        let _ = tokio::fs::remove_file(self.dir.socket()).await;
        // A jail's `/tmp` is in there, with whatever modes the agent has set.
        let owned = dir.to_owned();
        if let Err(error) = crate::os::blocking(move || crate::os::remove_tree(&owned)).await
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!(dir = %dir.display(), "cannot remove a {}'s files: {error}", P::NAME);
        }
    }

    fn unlinked(dir: P) -> Self {
        let link_closed = CancellationToken::new();
        link_closed.cancel();
        Self { dir, peer: None, reports: mpsc::channel(1).1, link_closed, is_killed: false }
    }

    async fn open_link(dir: P, stream: StdStream) -> io::Result<(Self, P::Hello)> {
        stream.set_nonblocking(true)?;
        let (reader, mut writer) = UnixStream::from_std(stream)?.into_split();
        let mut lines = lines(reader);
        let first = timeout(LINK_TIMEOUT, lines.next()).await?.and_then(Result::ok);
        let first = first.ok_or(io::Error::new(ErrorKind::UnexpectedEof, "it exited at once"))?;
        let Greeting::<P> { version, capabilities, hello } = serde_json::from_str(&first)?;
        if version > P::VERSION {
            return Err(io::Error::other("it is from a newer cli-bridge"));
        }
        let (commands, mut queued) = mpsc::channel::<P::Command>(MAX_QUEUED_COMMANDS);
        tokio::spawn(async move {
            while let Some(command) = queued.recv().await {
                let mut line = Vec::new();
                encode(&command, &mut line)?;
                writer.write_all(&line).await?;
            }
            io::Result::Ok(())
        });
        let peer = Some(Peer { version, capabilities, pid: P::pid(&hello), commands });
        let link_closed = CancellationToken::new();
        let reports = read_reports::<P>(lines, link_closed.clone());
        Ok((Self { dir, peer, reports, link_closed, is_killed: false }, hello))
    }

    async fn kill(&mut self) {
        // Only an open link proves that the process id has not been reused.
        let peer = self.peer.as_ref().filter(|_| self.is_linked());
        os::signal(peer.and_then(|peer| Pid::from_raw(peer.pid.max(0))).as_slice(), Signal::KILL);
        let dir = self.dir.clone();
        let _ = tokio::task::spawn_blocking(move || dir.kill_leftovers()).await;
        *self = Self { is_killed: true, ..Self::unlinked(self.dir.clone()) };
    }
}

/// `None` if no process listens in `dir`.
async fn connect(dir: &impl Supervised) -> Option<StdStream> {
    loop {
        match try_connect(dir).await {
            Ok(stream) => return Some(stream),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                return None;
            }
            // Other errors, such as running out of descriptors, do not show that the process is dead.
            Err(error) => {
                tracing::error!(socket = %dir.socket().display(), "cannot connect; retrying: {error}")
            }
        }
        sleep(RETRY_DELAY).await;
    }
}

async fn try_connect(dir: &impl Supervised) -> io::Result<StdStream> {
    let socket = dir.socket();
    blocking(move || os::with_short_path(&socket, StdStream::connect)).await
}

fn lines<R: AsyncRead>(source: R) -> FramedRead<R, LinesCodec> {
    FramedRead::with_capacity(source, LinesCodec::new_with_max_length(MAX_LINE_BYTES), 64 * 1024)
}

/// Reads a link or a spool up to the first line that is not JSON, such as the one that a killed process was writing.
fn read_reports<P: Supervised>(
    mut lines: FramedRead<impl AsyncRead + Unpin + Send + 'static, LinesCodec>,
    ended: CancellationToken,
) -> mpsc::Receiver<P::Report> {
    let (reports, receiver) = mpsc::channel(MAX_QUEUED_REPORTS);
    tokio::spawn(async move {
        while let Some(Ok(line)) = lines.next().await {
            let report = match serde_json::from_str(&line) {
                Ok(report) => Some(report),
                Err(_) if serde_json::from_str::<IgnoredAny>(&line).is_err() => break,
                Err(_) => P::substitute_report(&line),
            };
            // Reading goes on when nobody wants the reports, to notice when the link closes.
            if let Some(report) = report {
                let _ = reports.send(report).await;
            }
        }
        ended.cancel();
    });
    receiver
}

//! The daemon's end of a link to a process that outlives it: one JSON object a line.

use std::io;
use std::os::unix::net::UnixStream as StdStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use rustix::process::{Pid, Signal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;

use super::blocking;

/// Room for the largest request or CLI line, with its escapes.
pub const MAX_LINE_BYTES: usize = 256 << 20;
/// Also the most reports in one commit.
pub const MAX_WAITING_REPORTS: usize = 4096;
/// For the other end to greet, or to end its CLI and leave. It needs far less unless it is stuck.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// Each end waits to hear back after a few commands at most.
const MAX_UNSENT_COMMANDS: usize = 8;
const RETRY_TIME: Duration = Duration::from_secs(1);

pub struct Link<Command, Report> {
    pub commands: mpsc::Sender<Command>,
    pub reports: mpsc::Receiver<Report>,
    pub closed: CancellationToken,
    /// The process at the other end, once it has said.
    pub pid: i32,
}

impl<Command: Serialize + Send + Sync + 'static, Report: DeserializeOwned + Send + 'static>
    Link<Command, Report>
{
    pub fn closed() -> Self {
        let closed = CancellationToken::new();
        closed.cancel();
        Self { commands: mpsc::channel(1).0, reports: mpsc::channel(1).1, closed, pid: 0 }
    }

    /// Also returns the other end's first line.
    pub async fn greet<Hello: DeserializeOwned>(stream: UnixStream) -> io::Result<(Self, Hello)> {
        let (reader, mut writer) = stream.into_split();
        let mut lines = lines(reader);
        let line = timeout(PATIENCE, lines.next()).await?.and_then(Result::ok);
        let hello = serde_json::from_str(
            &line.ok_or(io::Error::new(io::ErrorKind::UnexpectedEof, "it exited at once"))?,
        )?;
        let (commands, mut unsent) = mpsc::channel(MAX_UNSENT_COMMANDS);
        tokio::spawn(async move {
            while let Some(command) = unsent.recv().await
                && send(&mut writer, &command).await.is_ok()
            {}
        });
        let closed = CancellationToken::new();
        Ok((Self { commands, reports: forward(lines, closed.clone()), closed, pid: 0 }, hello))
    }

    /// For one that is stuck. Only an open link proves that the id is still its own.
    pub fn kill_other_end(&self) {
        if let Some(pid) = Pid::from_raw(self.pid.max(0)).filter(|_| !self.closed.is_cancelled()) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }

    /// A closed link whose reports are those that a dead process left in `spool`.
    pub async fn from_spool(spool: &Path) -> Self {
        loop {
            match tokio::fs::File::open(spool).await {
                Ok(file) => {
                    return Self {
                        reports: forward(lines(file), CancellationToken::new()),
                        ..Self::closed()
                    };
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Self::closed(),
                Err(error) => {
                    tracing::error!(spool = %spool.display(), "cannot open a spool; retrying: {error}")
                }
            }
            sleep(RETRY_TIME).await;
        }
    }
}

/// `None` if nothing listens there.
pub async fn connect(socket: PathBuf) -> Option<UnixStream> {
    loop {
        let path = socket.clone();
        match blocking(move || super::with_short_path(&path, StdStream::connect)).await.and_then(adopt) {
            Ok(stream) => return Some(stream),
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                return None;
            }
            // Such as running out of descriptors, which says nothing about the other end.
            Err(error) => tracing::error!(socket = %socket.display(), "cannot connect; retrying: {error}"),
        }
        sleep(RETRY_TIME).await;
    }
}

pub fn adopt(stream: StdStream) -> io::Result<UnixStream> {
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

pub async fn send(link: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    encode(message, &mut line)?;
    link.write_all(&line).await
}

/// Appends `message` and a newline.
pub fn encode(message: &impl Serialize, line: &mut Vec<u8>) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *line, message)?;
    line.push(b'\n');
    Ok(())
}

/// Removes the directory of a process that is gone, first passing on anything that it logged.
pub async fn clear_away(dir: &Path, log: &Path) {
    if let Ok(log) = tokio::fs::read_to_string(log).await
        && !log.is_empty()
    {
        tracing::warn!(dir = %dir.display(), "a helper process had trouble: {log}");
    }
    if let Err(error) = tokio::fs::remove_dir_all(dir).await
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(dir = %dir.display(), "cannot remove a helper's files: {error}");
    }
}

fn lines<R: AsyncRead>(source: R) -> FramedRead<R, LinesCodec> {
    FramedRead::with_capacity(source, LinesCodec::new_with_max_length(MAX_LINE_BYTES), 64 * 1024)
}

/// Stops at the first line that is not a report, such as the one a killed process was writing.
fn forward<Report: DeserializeOwned + Send + 'static>(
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

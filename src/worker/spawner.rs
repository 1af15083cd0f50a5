//! Starts new workers, as systemd units or as children of the daemon.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use super::link::{MARK, WorkerSetup};
use super::{Worker, WorkerDir};
use crate::model::new_key;
use crate::os;
use crate::supervise::{Supervised, Supervisor, link};

#[derive(Clone)]
pub struct WorkerSpawner {
    /// Holds one directory for each worker.
    pub dir: PathBuf,
    /// How long an idle worker waits for a daemon before it exits.
    pub orphan_time: Duration,
    /// Under systemd, connecting to this socket starts a worker in a unit of its own.
    pub unit_socket: Option<PathBuf>,
}

impl WorkerSpawner {
    pub async fn spawn(&self) -> io::Result<Worker> {
        let (dir, Self { orphan_time, unit_socket, .. }) = (self.dir_of(&new_key()), self.clone());
        let own_dir = dir.clone();
        let launch = os::blocking(move || {
            let mut stream =
                unit_socket.map_or_else(|| start_child(&own_dir), |socket| start_unit(&socket))?;
            let mut line = Vec::new();
            link::encode(&WorkerSetup { dir: own_dir.0, orphan_time }, &mut line)?;
            stream.write_all(&line).map(|()| Some(stream))
        });
        Supervisor::start(dir, launch).await.map(Worker::new)
    }

    pub fn dir_of(&self, name: &str) -> WorkerDir {
        WorkerDir(self.dir.join(name))
    }
}

/// systemd makes the connection the new worker's standard input, and so its first link.
fn start_unit(socket: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(socket).map_err(|error| {
        io::Error::other(format!("{}: {error}; is cli-bridge-worker.socket running?", socket.display()))
    })
}

/// Returns the daemon's end of the first link.
fn start_child(dir: &WorkerDir) -> io::Result<UnixStream> {
    let (name, (ours, theirs)) = (dir.name(), UnixStream::pair()?);
    let mut command = tokio::process::Command::from(os::command(&os::own_command("worker")));
    // No other process may read a worker's environment, so the mark is also an argument.
    command.arg(format!("{MARK}={name}")).env(MARK, name);
    // If the worker had the daemon's standard error, whoever reads that would wait for every worker to exit.
    command.current_dir("/").stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(dir.open_log()?);
    let mut child = command.spawn()?;
    tokio::spawn(async move { child.wait().await });
    Ok(ours)
}

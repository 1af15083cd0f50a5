//! Everything that can happen to a worker, and the threads that wait for it.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::link::Command;
use super::relay::Relay;
use crate::process::link::MAX_LINE_BYTES;

pub enum Input {
    /// A daemon connected.
    Linked(UnixStream),
    Command(Serial, Command),
    Unlinked(Serial),
    CliOutput(Serial, Vec<u8>),
    CliOutputClosed(Serial),
    CliLog(Serial, String),
    Relayed(Relay, Vec<u8>),
    ChildExited,
    Terminate,
}

/// Tells the current link or CLI from an earlier one whose last inputs are still on their way.
pub type Serial = u64;

pub type Inputs = SyncSender<Input>;

pub fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(job).map(drop)
}

pub fn watch_signals(inputs: Inputs) -> io::Result<()> {
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP])?;
    spawn(move || {
        let to_input = |signal| if signal == SIGCHLD { Input::ChildExited } else { Input::Terminate };
        let _ = signals.forever().try_for_each(|signal| inputs.send(to_input(signal)));
    })
}

pub fn watch_listener(listener: UnixListener, inputs: Inputs) -> io::Result<()> {
    spawn(move || {
        for link in listener.incoming() {
            match link {
                Ok(link) => drop(inputs.send(Input::Linked(link))),
                Err(error) => {
                    tracing::warn!("cannot accept a daemon: {error}");
                    thread::sleep(Duration::from_millis(100));
                }
            }
        }
    })
}

pub fn watch_link(serial: Serial, link: Arc<UnixStream>, inputs: Inputs) -> io::Result<()> {
    spawn(move || {
        let mut lines = BufReader::new(&*link);
        while let Ok(command) = receive(&mut lines) {
            let _ = inputs.send(Input::Command(serial, command));
        }
        let _ = inputs.send(Input::Unlinked(serial));
    })
}

pub fn watch_cli(serial: Serial, mut stdout: impl Read + Send + 'static, inputs: Inputs) -> io::Result<()> {
    spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = stdout.read(&mut buffer) {
            let _ = inputs.send(Input::CliOutput(serial, buffer[..count].to_vec()));
        }
        let _ = inputs.send(Input::CliOutputClosed(serial));
    })
}

/// Reads one message. A line that the daemon died while sending is an error, like a closed link.
pub fn receive<T: DeserializeOwned>(lines: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    lines.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

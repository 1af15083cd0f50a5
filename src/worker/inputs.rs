//! Everything that can happen to a worker, and the threads that wait for it.

use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::link::{Command, Hello};
use super::relay::Relay;
use crate::process::threads::{self, accept, spawn};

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

pub fn watch_signals(inputs: Inputs) -> io::Result<()> {
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP])?;
    spawn(move || {
        let to_input = |signal| if signal == SIGCHLD { Input::ChildExited } else { Input::Terminate };
        let _ = signals.forever().try_for_each(|signal| inputs.send(to_input(signal)));
    })
}

pub fn watch_listener(listener: UnixListener, inputs: Inputs) -> io::Result<()> {
    accept(listener, move |link| drop(inputs.send(Input::Linked(link))))
}

pub fn greet(serial: Serial, link: Arc<UnixStream>, hello: &Hello, inputs: Inputs) -> io::Result<()> {
    threads::greet(link, hello, move |command| {
        let _ = inputs.send(command.map_or(Input::Unlinked(serial), |it| Input::Command(serial, it)));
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

//! An MCP server for a CLI that can only start one as a command. The command copies between its standard streams
//! and the worker, whose driver is the real server.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use anyhow::{Context, Result};

use super::Home;
use super::inputs::{Input, Inputs};
use crate::harness::MAX_LINE_BYTES;
use crate::process;
use crate::process::threads::{accept, spawn};

const MAX_UNREAD_LINES: usize = 256;

/// Takes lines for the command that sent one.
#[derive(Clone)]
pub struct Relay(SyncSender<String>);

impl Relay {
    /// `false` if it has stopped reading.
    pub fn write(&self, line: String) -> bool {
        self.0.try_send(line).is_ok()
    }
}

/// Listens for as long as the worker lives.
pub fn listen(socket: &Path, inputs: Inputs) -> io::Result<()> {
    let _ = fs::remove_file(socket);
    let listener = process::with_short_path(socket, UnixListener::bind)?;
    accept(listener, move |link| drop(watch(link, inputs.clone())))
}

/// For a CLI that is about to start.
pub fn command(home: &Home) -> io::Result<Vec<String>> {
    let program = process::own_executable_on_disk(&home.0)?;
    Ok(vec![program, "function-relay".into(), home.relay().display().to_string()])
}

fn watch(link: UnixStream, inputs: Inputs) -> io::Result<()> {
    let (link, (lines, unwritten)) = (Arc::new(link), mpsc::sync_channel::<String>(MAX_UNREAD_LINES));
    let outgoing = Arc::clone(&link);
    spawn(move || {
        drop(unwritten.iter().try_for_each(|line| (&*outgoing).write_all((line + "\n").as_bytes())))
    })?;
    spawn(move || {
        let (mut incoming, mut line) = (BufReader::new(&*link), Vec::new());
        while incoming.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).is_ok()
            && line.ends_with(b"\n")
        {
            let _ = inputs.send(Input::Relayed(Relay(lines.clone()), std::mem::take(&mut line)));
        }
        let _ = link.shutdown(Shutdown::Both);
    })
}

/// The command's side.
pub fn run(socket: &Path) -> Result<()> {
    let link = process::with_short_path(socket, UnixStream::connect)
        .context("this subcommand is for a CLI to start")?;
    Ok(process::copy_standard_streams(link).map(drop)?)
}

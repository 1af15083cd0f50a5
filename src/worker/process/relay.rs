//! `cli-bridge function-relay`: the MCP server for a client's functions, for a CLI that can only start a server as a
//! command. It copies between its standard streams and the worker, whose driver is the real server.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result};

use super::inputs::{Input, Inputs};
use crate::harness::MAX_LINE_BYTES;
use crate::os;
use crate::supervise::threads::{accept, spawn, write_lines};
use crate::worker::WorkerDir;

/// Accepts relays for as long as the worker lives.
pub fn listen(socket: &Path, inputs: Inputs) -> io::Result<()> {
    let _ = fs::remove_file(socket);
    let listener = os::with_short_path(socket, UnixListener::bind)?;
    accept(listener, move |link| drop(serve(link, inputs.clone())))
}

/// The relay's command, for a CLI that is about to start.
pub fn command(dir: &WorkerDir) -> io::Result<Vec<String>> {
    let program = os::own_executable_on_disk(&dir.0)?;
    Ok(vec![program, "function-relay".into(), dir.relay().display().to_string()])
}

fn serve(link: UnixStream, inputs: Inputs) -> io::Result<()> {
    let lines = write_lines(link.try_clone()?)?;
    spawn(move || {
        let (mut incoming, mut line) = (BufReader::new(&link), Vec::new());
        while incoming.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).is_ok()
            && line.ends_with(b"\n")
        {
            let _ = inputs.send(Input::Relayed(lines.clone(), std::mem::take(&mut line)));
        }
        let _ = link.shutdown(Shutdown::Both);
    })
}

/// The relay process itself.
pub fn run(socket: &Path) -> Result<()> {
    let link =
        os::with_short_path(socket, UnixStream::connect).context("this subcommand is for a CLI to start")?;
    Ok(os::copy_standard_streams(link).map(drop)?)
}
